// What every entry point shares. None calls another, so a second libnccl in the process can never
// come between Tutti and itself.
#pragma once

#include <tutti.h>

#include <type_traits>

#include "api/foreign_caller.h"
#include "base/error.h"
#include "comm/failure.h"

// Goes before the definition of ncclX, and makes it weak with a strong twin pncclX, as NCCL does.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TUTTI_WITH_TWIN(name)                           \
  extern "C" __attribute__((weak)) decltype(name) name; \
  extern "C" __attribute__((alias(#name))) decltype(name) p##name;
// NOLINTEND(bugprone-macro-parentheses)

namespace tutti::api {

// Whether a call's error also fails the group that is open.
enum class Role { Query, Work };

// Logs the exception being handled, for ncclGetLastError, and gives its code.
ncclResult_t report_failure(const char* call, Role role) noexcept;
// For tuttiGetThreadError.
void remember_for_this_thread(const comm::Failure& failure) noexcept;

// `body` returns nothing, or a result.
template <typename Body>
ncclResult_t at_c_boundary(const char* call, Role role, const Body& body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (...) {
    return report_failure(call, role);
  }
}

template <typename T>
T& required(T* pointer, const char* argument) {
  if (pointer == nullptr) fail(ncclInvalidArgument, "{} is NULL", argument);
  return *pointer;
}

}  // namespace tutti::api

// The exception that setup code throws, and the C boundary turns into a result code.
#pragma once

#include <fmt/core.h>
#include <nccl.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace tutti {

class Error : public std::runtime_error {
 public:
  Error(ncclResult_t code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ncclResult_t code() const noexcept { return code_; }

 private:
  ncclResult_t code_;
};

// A message reads "rank 4: cause; remedy". The C boundary adds the call's name.
template <typename... Args>
[[noreturn]] void fail(ncclResult_t code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

// For callers that pass a failure on to other ranks: makes an Error of std::bad_alloc.
template <typename Body>
auto with_errors_only(Body&& body) try {
  return body();
} catch (const std::bad_alloc&) {
  throw Error(ncclSystemError, "out of host memory");
}

// Whether an errno value means that the process or the kernel has run out of something.
bool is_shortage(int error) noexcept;

// "action: cause", naming the limit where one was hit.
std::string describe_errno(std::string_view action, int error);
// Throws that for errno, as ncclSystemError.
[[noreturn]] void fail_with_errno(std::string_view action);

}  // namespace tutti

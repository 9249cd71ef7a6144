// Any libnccl, reached through dlopen and the public interface alone.
#pragma once

#include <nccl.h>

#include <string>

namespace tutti::cli::bench {

// clang-format off
#define TUTTI_REQUIRED_NCCL_CALLS(X) \
  X(ncclGetVersion) X(ncclGetErrorString) X(ncclGetUniqueId) X(ncclCommInitRank) \
  X(ncclCommDestroy) X(ncclCommGetAsyncError) X(ncclGroupStart) X(ncclGroupEnd) \
  X(ncclAllReduce) X(ncclAllGather) X(ncclReduceScatter) X(ncclBroadcast) X(ncclReduce) \
  X(ncclSend) X(ncclRecv)
// Null in releases that came before them.
#define TUTTI_OPTIONAL_NCCL_CALLS(X) \
  X(ncclGetLastError) X(ncclCommInitRankConfig) X(ncclAlltoAll) X(ncclGather) X(ncclScatter) \
  X(ncclRedOpCreatePreMulSum) X(ncclRedOpDestroy) X(ncclMemAlloc) X(ncclMemFree) \
  X(ncclCommRegister) X(ncclCommDeregister) X(ncclCommWindowRegister) X(ncclCommWindowDeregister) \
  X(ncclPutSignal) X(ncclWaitSignal)
// clang-format on

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define TUTTI_DECLARE_NCCL_CALL(name) decltype(&::name) name = nullptr;
  TUTTI_REQUIRED_NCCL_CALLS(TUTTI_DECLARE_NCCL_CALL)
  TUTTI_OPTIONAL_NCCL_CALLS(TUTTI_DECLARE_NCCL_CALL)
#undef TUTTI_DECLARE_NCCL_CALL

  std::string path;
  std::string name;  // "tutti", "nccl-2.32.3", or the file's stem.
  int nccl_version = 0;
  bool is_tutti = false;

  // Throws, with the library's own explanation, unless the call succeeded.
  void check(ncclResult_t result, const char* call) const {
    if (result != ncclSuccess) fail_with(result, call);
  }
  [[noreturn]] void fail_with(ncclResult_t result, const char* call) const;
};

// The path "tutti" means this program's own library. It stays loaded. Throws InputError.
Library load_library(const std::string& path);
// Another instance, which shares no state with the first.
Library load_copy(const Library& library);

}  // namespace tutti::cli::bench

// The HIP runtime, opened at run time, and what Tutti needs of it beyond runtime_functions.h.
// tests/amd/hip_header.cpp checks all of this against HIP's header.
#pragma once

#include <string>

#include "driver/runtime.h"

namespace tutti::driver::hip {

// RCCL trusts virtual memory management from this release on.
inline constexpr int kOldestVersion = 70'200'000;

inline constexpr int kCopyAnyKind = 4;
inline constexpr unsigned kCoherentHostMemory = 0x40000000;
inline constexpr int kCachedMemory = 1;
inline constexpr int kUncachedMemory = 0x40000000;

// Device attributes.
inline constexpr int kMultiprocessors = 63;
inline constexpr int kUsesHostPageTables = 66;
inline constexpr int kPciBus = 67;
inline constexpr int kPciDevice = 68;
inline constexpr int kPciDomain = 69;
inline constexpr int kHasVirtualMemory = 89;

struct AllocationProperties {
  int type = kCachedMemory;
  int handle_type = kAsDescriptor;
  int location = kDeviceLocation;
  int device = 0;
  void* windows_metadata = nullptr;
  uint8_t compression = 0;
  uint8_t is_for_rdma = 0;
  uint16_t usage = 0;
};

// clang-format off
#define TUTTI_HIP_FUNCTIONS(X) \
  X(hipGetDeviceCount, int*) \
  X(hipRuntimeGetVersion, int*) \
  X(hipGetLastError, void) \
  X(hipSetDevice, int) \
  X(hipDeviceGetAttribute, int*, int, int) \
  X(hipModuleLaunchKernel, \
    Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Stream, void**, void**) \
  X(hipHostMalloc, void**, size_t, unsigned) \
  X(hipMemcpyAsync, void*, const void*, size_t, int, Stream) \
  X(hipMemCreate, MemoryHandle*, size_t, const hip::AllocationProperties*, uint64_t) \
  X(hipStreamGetCaptureInfo_v2, \
    Stream, CaptureStatus*, unsigned long long*, GraphHandle*, const GraphNode**, size_t*) \
  X(hipStreamUpdateCaptureDependencies, Stream, GraphNode*, size_t, unsigned) \
  X(hipGraphAddDependencies, GraphHandle, const GraphNode*, const GraphNode*, size_t) \
  X(hipGraphRemoveDependencies, GraphHandle, const GraphNode*, const GraphNode*, size_t)
// clang-format on

// Under HIP's names. Those that HIP's release lacks are null.
struct Functions {
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are members' names.
#define TUTTI_DECLARE(name, ...) Result (*name)(__VA_ARGS__) = nullptr;
#define TUTTI_DECLARE_COMMON(ours, cuda, name, ...) TUTTI_DECLARE(name, __VA_ARGS__)
  TUTTI_HIP_FUNCTIONS(TUTTI_DECLARE)
  TUTTI_COMMON_FUNCTIONS(TUTTI_DECLARE_COMMON)
#undef TUTTI_DECLARE_COMMON
#undef TUTTI_DECLARE
  // NOLINTEND(bugprone-macro-parentheses)
};

// Whether the process has loaded HIP. Until then it has no GPU memory.
bool is_loaded() noexcept;
// Of the copy that the program has loaded, or else the system's. All are null without one.
const Functions& functions() noexcept;

// HIP keeps a call's error for the thread's next hipGetLastError, where the program would take it
// for that of its own kernel launch. So every result goes through this.
Result without_trace(Result result) noexcept;

// As driver::device_count.
int device_count();
// "7.2"
std::string release_of(int version);

}  // namespace tutti::driver::hip

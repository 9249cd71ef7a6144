// What Tutti needs of a GPU's runtime, whichever the vendor. nvidia.cpp and amd.cpp each fill the
// table, and neither links a vendor's library.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

#include "driver/runtime_functions.h"

// Handles are opaque. They have CUDA's types on both vendors, as nccl.h gives a stream that type.
// NOLINTBEGIN(readability-identifier-naming)
struct CUctx_st;
struct CUmod_st;
struct CUfunc_st;
struct CUstream_st;
struct CUevent_st;
struct CUgraph_st;
struct CUgraphNode_st;
struct CUgraphExec_st;
struct CUuserObject_st;
// NOLINTEND(readability-identifier-naming)

namespace tutti::driver {

using ContextHandle = CUctx_st*;
using Module = CUmod_st*;
using Function = CUfunc_st*;
using Stream = CUstream_st*;
using EventHandle = CUevent_st*;
using GraphHandle = CUgraph_st*;
using GraphNode = CUgraphNode_st*;
using Executable = CUgraphExec_st*;
using UserObject = CUuserObject_st*;
using MemoryHandle = unsigned long long;
using Uuid = std::array<char, 16>;

using Result = int;
inline constexpr Result kSuccess = 0;
inline constexpr Result kOutOfMemory = 2;
inline constexpr Result kDeinitialized = 4;
inline constexpr Result kNoDevice = 100;
inline constexpr Result kNotReady = 600;
inline constexpr Result kPeerAccessAlreadyEnabled = 704;
inline constexpr Result kNotSupported = 801;
inline constexpr Result kRefusedInCapture = 900;

inline constexpr unsigned kNonBlocking = 1;         // A stream that ignores the default stream.
inline constexpr unsigned kUntimed = 2;             // An event.
inline constexpr unsigned kWaitOutsideCapture = 1;  // For an event that no capture has recorded.
inline constexpr unsigned kPinForAllDevices = 3;
inline constexpr int kAsDescriptor = 1;
inline constexpr int kAsDmaBuffer = 1;
inline constexpr int kDeviceLocation = 1;
inline constexpr int kReadAndWrite = 3;
inline constexpr unsigned kHostMemoryType = 1;
inline constexpr unsigned kNoDestructorSync = 1;
inline constexpr unsigned kMoveToGraph = 1;
inline constexpr unsigned kAddDependencies = 0;

enum class CaptureMode : int { Relaxed = 2 };
enum class CaptureStatus : int { None, Active };
enum class PointerFact : int {
  MemoryType = 2,  // 0 for memory that the runtime does not know.
  IsManaged = 8,
  IsFromPlainMalloc = 10,
  RangeStart = 11,
  RangeBytes = 12
};

enum class Attribute {
  Multiprocessors,
  HasVirtualMemory,
  HasWideWaits,  // Streams can wait for 64-bit words.
  UsesHostPageTables,
  PciDomain,
  PciBus,
  PciDevice
};

// Who uses a piece of GPU memory besides its GPU's kernels.
enum class Sharing {
  None,
  Peers,    // They write flags and data there while a kernel polls.
  Network,  // So does a card.
  Program   // It holds the program's buffers, which a card may reach.
};

struct Grant {
  int location = kDeviceLocation;
  int device = 0;
  int access = kReadAndWrite;
};

struct KernelLaunch {
  Function kernel;
  uint32_t blocks, rows, threads, shared_bytes;
  Stream stream;
  void* argument;
  // These two only where has_launch_attributes allows.
  bool has_own_fences;  // Other kernels' fences do not wait for its writes.
  bool may_overlap;     // With the end of the kernel before it.
};

struct WordOperation {
  enum Kind : uint8_t { Write32, Write64, WaitUntilAtLeast64 };
  Kind kind;
  const void* word;
  uint64_t value;
};
inline constexpr size_t kMostWordOperations = 68;

struct Runtime {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define TUTTI_DECLARE(name, cuda, hip, ...) Result (*name)(__VA_ARGS__);
  TUTTI_COMMON_FUNCTIONS(TUTTI_DECLARE)
#undef TUTTI_DECLARE

  Result (*attribute)(int* value, Attribute, int device);
  Result (*open_device)(ContextHandle*, int device);
  Result (*current_context)(ContextHandle*);
  Result (*set_context)(ContextHandle);
  Result (*context_id)(ContextHandle, unsigned long long*);
  Result (*reserve_shared_memory)(Function, int bytes);
  bool (*has_launch_attributes)(Function);
  Result (*launch)(const KernelLaunch&);
  Result (*allocate_pinned)(void**, size_t);
  Result (*copy)(void* to, const void* from, size_t, Stream);
  Result (*create_memory)(MemoryHandle*, size_t, int device, Sharing);
  Result (*capture_info)(Stream, CaptureStatus*, unsigned long long* id, GraphHandle*,
                         const GraphNode** tail, size_t* count);
  Result (*add_capture_dependency)(Stream, GraphNode);
  Result (*add_edge)(GraphHandle, GraphNode from, GraphNode to);
  Result (*remove_edge)(GraphHandle, GraphNode from, GraphNode to);

  // On AMD these give kNotSupported, and the executor takes no path that needs them.
  Result (*enable_peer_access)(ContextHandle peer);
  Result (*retain_mapped)(MemoryHandle*, void** base, size_t* bytes, const void* address);
  Result (*wait_until_set)(Stream, const void* word);
  Result (*operate_on_words)(Stream, std::span<const WordOperation>);  // In order.
};

// That of vendor(), which it initializes on first use. Throws if there is no usable GPU.
const Runtime& runtime();
Runtime load_nvidia_runtime();
Runtime load_amd_runtime();

[[noreturn]] void fail_with_result(Result result, std::string_view action);

// Throws ncclUnhandledCudaError unless the call succeeded.
inline void check(Result result, std::string_view action) {
  if (result != kSuccess) fail_with_result(result, action);
}

// Null, or the handle that names the legacy default stream.
inline bool is_default_stream(Stream stream) noexcept { return uintptr_t(stream) <= 1; }

// A device's primary context, which is the one that programs use. It is never released.
ContextHandle primary_context(int device);

// Makes a context current for a scope.
class ContextScope {
 public:
  explicit ContextScope(ContextHandle context);
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope();

 private:
  ContextHandle previous_ = nullptr;
  bool changed_ = false;
};

}  // namespace tutti::driver

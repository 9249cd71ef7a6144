// The layouts of NCCL's profiler interface, versions 1 to 7, as far as Tutti fills them in.
#pragma once

#include <nccl.h>
#include <nccl_logger.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::profiler {

// An event's type, and its bit in a plugin's mask.
enum EventType : int {
  kGroup = 1 << 0,
  kColl = 1 << 1,
  kP2p = 1 << 2,
  kProxyOp = 1 << 3,
  kProxyStep = 1 << 4,
  kKernelChannel = 1 << 6,  // Version 3.
  kNetPlugin = 1 << 7,
  kGroupApi = 1 << 8,  // This and the rest came with version 5.
  kCollApi = 1 << 9,
  kP2pApi = 1 << 10,
  kKernelLaunch = 1 << 11,
};

enum EventState : int { kKernelChannelStop = 22, kGroupStartApiStop = 23, kGroupEndApiStart = 24 };

struct GroupApi {
  bool graph_captured;
  int depth;
};

struct CollApi {
  const char* function;
  size_t count;
  const char* type;
  int root;
  void* stream;
  bool graph_captured;
  uint64_t user_tag;
};

struct P2pApi {
  const char* function;
  size_t count;
  const char* type;
  void* stream;
  bool graph_captured;
  uint64_t user_tag;
};

// From version 4 on, later versions only append to these two.
struct Coll {
  uint64_t sequence_number;
  const char* function;
  const void* send;
  void* receive;
  size_t count;
  int root;
  const char* type;
  uint8_t channels;
  uint8_t warps;
  const char* algorithm;
  const char* protocol;
  void* parent_group;          // Version 5.
  const char* kernel_variant;  // This and the rest came with version 7.
  bool is_symmetric;
  uint64_t user_tag;
};

struct P2p {
  const char* function;
  const void* buffer;
  const char* type;
  size_t count;
  int peer;
  uint8_t channels;
  void* parent_group;  // Version 5.
  uint64_t user_tag;   // Version 7.
};

struct KernelChannel {
  uint8_t channel;
  uint64_t start_nanoseconds;  // Version 4.
};

// Before version 4, each event names its communicator.
struct Owner {
  const char* name;
  uint64_t id;
};

struct CollV1 {
  Owner owner;
  uint64_t sequence_number;
  uint8_t function;
  const void* send;
  void* receive;
  size_t count;
  int root;
  uint8_t type;
  uint32_t op;
  size_t traffic_bytes;
  uint8_t channels, warps, algorithm, protocol;
};

struct CollV2 {
  Owner owner;
  uint64_t sequence_number;
  const char* function;
  const void* send;
  void* receive;
  size_t count;
  int root;
  const char* type;
  size_t traffic_bytes;
  uint8_t channels, warps;
  const char* algorithm;
  const char* protocol;
};

// These two go on as in version 4.
struct CollV3 {
  Owner owner;
  Coll coll;
};
struct P2pV2 {
  Owner owner;
  P2p p2p;
};

struct P2pV1 {
  Owner owner;
  uint8_t function;
  const void* buffer;
  uint8_t type;
  size_t count;
  int peer;
};

struct Event {
  uint64_t type;  // One byte before version 5, which is the same on a little-endian machine.
  void* parent;
  int rank;
  union {
    std::array<uint64_t, 20> room{};  // A plugin may copy the whole of its version's struct.
    GroupApi group_api;
    CollApi coll_api;
    P2pApi p2p_api;
    void* launch_stream;
    Coll coll;
    P2p p2p;
    KernelChannel kernel_channel;
    CollV1 coll_v1;
    CollV2 coll_v2;
    CollV3 coll_v3;
    P2pV1 p2p_v1;
    P2pV2 p2p_v2;
  };
};

// ncclProfiler_vN_t.
struct Functions {
  const char* name;
  union {
    ncclResult_t (*v1)(void** context, int* mask);
    ncclResult_t (*v4)(void** context, int* mask, const char* name, uint64_t id, int hosts,
                       int ranks, int rank, ncclDebugLogger_t logger);
    ncclResult_t (*v5)(void** context, uint64_t id, int* mask, const char* name, int hosts,
                       int ranks, int rank, ncclDebugLogger_t logger);
  } init;
  ncclResult_t (*start_event)(void* context, void** handle, Event* event);
  ncclResult_t (*stop_event)(void* handle);
  // The only argument that Tutti passes is a kernel's stop time.
  ncclResult_t (*record_state)(void* handle, EventState state, uint64_t* argument);
  ncclResult_t (*finalize)(void* context);
};

}  // namespace tutti::profiler

// Streams, events and graphs.
#pragma once

#include <list>
#include <set>
#include <thread>

#include "virtual_gpu/driver/api.h"

namespace vgpu {

using Nodes = std::vector<CUgraphNode>;

struct Capture {
  uint64_t id;
  CUstreamCaptureMode mode;
  std::thread::id thread;
  CUgraph graph;
  std::vector<CUstream> streams;  // The first one began it.
  bool is_spoiled = false;
};

// A graph, its executables and their launches keep these, which are user objects and allocations.
using Keepsakes = std::vector<std::shared_ptr<void>>;

}  // namespace vgpu

// NOLINTBEGIN(readability-identifier-naming): cuda.h fixes these names.
struct CUstream_st {
  CUcontext context;
  uint64_t id;
  bool is_blocking;
  vgpu::Tasks tail = {};  // What its next task waits for.
  std::list<std::shared_ptr<vgpu::Task>> queue = {};
  std::shared_ptr<vgpu::Capture> capture = {};
  vgpu::Nodes captured_tail = {};
};

struct CUevent_st : std::enable_shared_from_this<CUevent_st> {
  CUcontext context;
  std::shared_ptr<CUevent_st> until_destroyed;  // Graphs may keep it longer.
  bool is_timed;
  vgpu::Tasks tasks;
  std::shared_ptr<vgpu::Clock::time_point> time;
  std::weak_ptr<vgpu::Capture> capture;  // If its last record was in one.
  vgpu::Nodes nodes;
};

struct CUgraphNode_st {
  CUgraphNodeType type;
  CUcontext context;
  vgpu::Work work = {};
  std::shared_ptr<CUevent_st> event = {};
  vgpu::Nodes after = {};
};

struct CUgraph_st {
  std::list<CUgraphNode_st> nodes;
  vgpu::Keepsakes keepsakes;
};
// NOLINTEND(readability-identifier-naming)

namespace vgpu {

// Turns the handles of the default streams into streams of the current context.
CUstream resolve(CUstream stream);
// Gives the stream some work, or its capture a node. A full queue blocks the caller, as in CUDA.
void enqueue(CUstream stream, CUgraphNodeType type, const Work& work, Lock& lock);
Tasks tasks_before_next(CUstream stream);
void wait_for_stream(CUstream stream, Lock& lock);
void wait_for_room(CUstream stream, Lock& lock);

void capture_node(CUstream stream, CUgraphNode_st node);
void join_capture(CUstream stream, const std::shared_ptr<Capture>& capture, const Nodes& nodes);
[[noreturn]] void spoil(Capture& capture, CUresult result, const char* misuse);
// For the calls that CUDA takes as unsafe, by the rules of cuThreadExchangeStreamCaptureMode.
void refuse_during_capture();

}  // namespace vgpu

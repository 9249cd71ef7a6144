// Stream capture and graphs.
#include <map>

#include "virtual_gpu/driver/streams.h"

#if CUDA_VERSION >= 13000
#define VGPU_EDGE_DATA(parameter) parameter,
#else
#define VGPU_EDGE_DATA(parameter)
#endif

struct CUgraphExec_st {
  struct Step {
    CUgraphNode_st node;
    std::vector<size_t> after;  // Earlier steps.
  };
  std::vector<Step> steps;
  std::shared_ptr<vgpu::Keepsakes> keepsakes;
  vgpu::Tasks last_launch;
};

struct CUuserObject_st {
  std::shared_ptr<void> object;
  unsigned references;  // Those of the program.
};

namespace vgpu {
namespace {

auto& open_captures = *new std::set<Capture*>;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void add_nodes(Nodes& nodes, std::span<const CUgraphNode> more) {
  for (CUgraphNode node : more) {
    if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
  }
}

void collect_ancestors(const Nodes& nodes, std::set<CUgraphNode>& found) {
  for (Nodes left = nodes; !left.empty();) {
    CUgraphNode node = left.back();
    left.pop_back();
    if (found.insert(node).second) left.insert(left.end(), node->after.begin(), node->after.end());
  }
}

bool has_joined_all(const Capture& capture) {
  std::set<CUgraphNode> joined;
  collect_ancestors(capture.streams[0]->captured_tail, joined);
  return std::ranges::all_of(capture.streams, [&](CUstream stream) {
    return std::ranges::all_of(stream->captured_tail,
                               [&](CUgraphNode node) { return joined.contains(node); });
  });
}

size_t add_step(CUgraphExec_st& executable, CUgraphNode node,
                std::map<CUgraphNode, size_t>& steps) {
  constexpr size_t kBeingAdded = SIZE_MAX;
  if (const auto [known, is_new] = steps.try_emplace(node, kBeingAdded); !is_new) {
    require(known->second != kBeingAdded, CUDA_ERROR_INVALID_VALUE, "the graph has a cycle");
    return known->second;
  }
  std::vector<size_t> after;
  for (CUgraphNode earlier : node->after) after.push_back(add_step(executable, earlier, steps));
  executable.steps.push_back({*node, after});
  return steps[node] = executable.steps.size() - 1;
}

CUresult add_event_node(CUgraphNode* node, CUgraph graph, std::span<const CUgraphNode> after,
                        CUgraphNodeType type, CUevent event) {
  return answer([&] {
    *node = &graph->nodes.emplace_back(type, event->context, Work{}, event->shared_from_this(),
                                       Nodes(after.begin(), after.end()));
  });
}

void release(CUuserObject object, unsigned count) {
  if ((object->references -= count) == 0) delete object;
}

CUstreamCaptureStatus status_of(CUstream stream) {
  if (stream == stream->context->legacy_stream) tasks_before_next(stream);
  if (!stream->capture) return CU_STREAM_CAPTURE_STATUS_NONE;
  return stream->capture->is_spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

}  // namespace

void spoil(Capture& capture, CUresult result, const char* misuse) {
  capture.is_spoiled = true;
  throw Refusal{result, misuse};
}

void refuse_during_capture() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  for (Capture* capture : open_captures) {
    if (capture->thread == std::this_thread::get_id()
            ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
            : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == capture->mode) {
      spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "it is unsafe during a capture");
    }
  }
}

void capture_node(CUstream stream, CUgraphNode_st node) {
  require(!stream->capture->is_spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  node.after = stream->captured_tail;
  stream->captured_tail = {&stream->capture->graph->nodes.emplace_back(std::move(node))};
}

void join_capture(CUstream stream, const std::shared_ptr<Capture>& capture, const Nodes& nodes) {
  if (stream == stream->context->legacy_stream) {
    spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot be captured");
  }
  if (!stream->capture) (stream->capture = capture)->streams.push_back(stream);
  if (stream->capture != capture) {
    spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event is from another capture");
  }
  add_nodes(stream->captured_tail, nodes);
}

}  // namespace vgpu

using namespace vgpu;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, thread_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  return answer([&] {
    static uint64_t ids = 0;
    require(!(stream = resolve(stream))->capture, CUDA_ERROR_ILLEGAL_STATE);
    require(stream != stream->context->legacy_stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    stream->capture = std::make_shared<Capture>(++ids, mode, std::this_thread::get_id(),
                                                new CUgraph_st, std::vector{stream});
    open_captures.insert(stream->capture.get());
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return answer([&] {
    const std::shared_ptr<Capture> capture = (stream = resolve(stream))->capture;
    require(capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    require(capture->streams[0] == stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture->thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    std::unique_ptr<CUgraph_st> captured(capture->graph);
    const bool is_joined = has_joined_all(*capture);
    for (CUstream member : capture->streams) {
      member->capture.reset();
      member->captured_tail.clear();
    }
    open_captures.erase(capture.get());
    *graph = nullptr;
    require(!capture->is_spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    require(is_joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream has not joined the first");
    *graph = captured.release();
  });
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return answer([&] { *status = status_of(resolve(stream)); });
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** nodes,
                                VGPU_EDGE_DATA(const CUgraphEdgeData** /*edges*/) size_t* count) {
  return answer([&] {
    if ((*status = status_of(stream = resolve(stream))) != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    if (id != nullptr) *id = stream->capture->id;
    if (graph != nullptr) *graph = stream->capture->graph;
    if (nodes != nullptr) *nodes = stream->captured_tail.data();
    if (count != nullptr) *count = stream->captured_tail.size();
  });
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode* nodes,
                                           VGPU_EDGE_DATA(const CUgraphEdgeData* /*edges*/)
                                               size_t count,
                                           unsigned flags) {
  return answer([&] {
    require((stream = resolve(stream))->capture != nullptr, CUDA_ERROR_ILLEGAL_STATE);
    const Nodes given(nodes, nodes + count);
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES) stream->captured_tail.clear();
    add_nodes(stream->captured_tail, given);
  });
}

CUresult cuGraphAddEventRecordNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                                   size_t count, CUevent event) {
  return add_event_node(node, graph, {after, count}, CU_GRAPH_NODE_TYPE_EVENT_RECORD, event);
}

CUresult cuGraphAddEventWaitNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after,
                                 size_t count, CUevent event) {
  return add_event_node(node, graph, {after, count}, CU_GRAPH_NODE_TYPE_WAIT_EVENT, event);
}

CUresult cuGraphAddDependencies(CUgraph /*graph*/, const CUgraphNode* from, const CUgraphNode* to,
                                VGPU_EDGE_DATA(const CUgraphEdgeData* /*edges*/) size_t count) {
  return answer([&] {
    for (size_t i = 0; i < count; ++i) {
      require(std::ranges::count(to[i]->after, from[i]) == 0, CUDA_ERROR_INVALID_VALUE,
              "the graph has this edge already");
      to[i]->after.push_back(from[i]);
    }
  });
}

CUresult cuGraphRemoveDependencies(CUgraph /*graph*/, const CUgraphNode* from,
                                   const CUgraphNode* to,
                                   VGPU_EDGE_DATA(const CUgraphEdgeData* /*edges*/) size_t count) {
  return answer([&] {
    for (size_t i = 0; i < count; ++i) {
      require(std::erase(to[i]->after, from[i]) == 1, CUDA_ERROR_INVALID_VALUE,
              "the graph has no such edge");
    }
  });
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, size_t* count) {
  return answer([&] {
    *count = nodes == nullptr ? graph->nodes.size() : std::min(*count, graph->nodes.size());
    auto node = graph->nodes.begin();
    for (size_t i = 0; nodes != nullptr && i < *count; ++i) nodes[i] = &*node++;
  });
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType* type) {
  return answer([&] { *type = node->type; });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return answer([&] { delete graph; });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long /*flags*/) {
  return answer([&] {
    auto made = std::make_unique<CUgraphExec_st>();
    made->keepsakes = std::make_shared<Keepsakes>(graph->keepsakes);
    std::map<CUgraphNode, size_t> steps;
    for (CUgraphNode_st& node : graph->nodes) add_step(*made, &node, steps);
    *executable = made.release();
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  return answer([&] { delete executable; });
}

CUresult cuGraphUpload(CUgraphExec /*executable*/, CUstream stream) {
  return answer([&] { healthy(resolve(stream)->context); });
}

// A launch follows the stream's earlier work and the executable's previous launch.
CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return answer([&](Lock& lock) {
    require(!(stream = resolve(stream))->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    wait_for_room(stream, lock);
    Tasks before = tasks_before_next(stream);
    before.insert(before.end(), executable->last_launch.begin(), executable->last_launch.end());
    const Tasks start{submit(stream->context->gpu, {}, before)};
    Tasks tasks;
    for (const auto& [node, earlier] : executable->steps) {
      Tasks after = earlier.empty() ? start : Tasks{};
      for (const size_t step : earlier) after.push_back(tasks[step]);
      if (node.type == CU_GRAPH_NODE_TYPE_WAIT_EVENT) {
        after.insert(after.end(), node.event->tasks.begin(), node.event->tasks.end());
      }
      // Host code learns of a graph's memory as the graph is launched.
      const bool allocates = node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
      if (allocates) node.work.on_host();
      tasks.push_back(submit(node.context->gpu, allocates ? Work{} : node.work, after));
      if (node.type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
        node.event->tasks = {tasks.back()};
        node.event->capture.reset();
      }
    }
    tasks.push_back(start[0]);
    stream->tail = executable->last_launch = {submit(stream->context->gpu, {}, tasks)};
    stream->tail[0]->keepsake = executable->keepsakes;
    stream->queue.push_back(stream->tail[0]);
  });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* data, CUhostFn destroy, unsigned references,
                            unsigned /*flags*/) {
  return answer([&] { *object = new CUuserObject_st{{data, destroy}, references}; });
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count) {
  return answer([&] { release(object, count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count,
                                 unsigned flags) {
  return answer([&] {
    graph->keepsakes.push_back(object->object);
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) release(object, count);
  });
}

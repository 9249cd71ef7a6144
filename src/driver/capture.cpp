#include "driver/capture.h"

#include "base/error.h"

namespace tutti::driver {

Capture capture_of(Stream stream) {
  CaptureStatus status = CaptureStatus::None;
  check(runtime().capture_status(stream, &status), "inspecting the stream");
  if (status == CaptureStatus::None) return {};
  if (status != CaptureStatus::Active) {
    fail(ncclInvalidUsage, "an earlier error has invalidated this stream's graph capture");
  }
  unsigned long long id = 0;
  GraphHandle graph = nullptr;
  const GraphNode* nodes = nullptr;
  size_t count = 0;
  check(runtime().capture_info(stream, &status, &id, &graph, &nodes, &count),
        "inspecting the stream's capture");
  return {id, graph, {nodes, count}};
}

void add_capture_dependency(Stream stream, GraphNode node) {
  check(runtime().add_capture_dependency(stream, node), "ordering captured calls");
}

void add_edge(GraphHandle graph, GraphNode from, GraphNode to) {
  check(runtime().add_edge(graph, from, to), "adding an edge to the captured graph");
}

void remove_edge(GraphHandle graph, GraphNode from, GraphNode to) {
  check(runtime().remove_edge(graph, from, to), "removing an edge from the captured graph");
}

}  // namespace tutti::driver

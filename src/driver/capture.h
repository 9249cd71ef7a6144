// Editing a graph while a stream is being captured into it.
#pragma once

#include <cstdint>
#include <span>

#include "driver/runtime.h"

namespace tutti::driver {

struct Capture {
  uint64_t id = 0;
  GraphHandle graph = nullptr;      // Null where the stream is not being captured.
  std::span<const GraphNode> tail;  // What its next work will follow. Valid until then.

  explicit operator bool() const noexcept { return graph != nullptr; }
};

Capture capture_of(Stream stream);
void add_capture_dependency(Stream stream, GraphNode node);
void add_edge(GraphHandle graph, GraphNode from, GraphNode to);
void remove_edge(GraphHandle graph, GraphNode from, GraphNode to);

}  // namespace tutti::driver

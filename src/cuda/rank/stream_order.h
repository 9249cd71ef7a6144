// Keeps one rank's operations in issue order, across streams and graph replays.
//
// One event marks the end of the latest operation. A captured graph waits for that event before its
// first call and records it after its last, so replays take their turn like eager calls.
#pragma once

#include <atomic>
#include <vector>

#include "driver/capture.h"
#include "driver/handles.h"

namespace tutti::cuda {

// It must outlive the graphs that it has seen: see used_by_graphs.
class StreamOrder {
 public:
  // Without `orders_replays`, graphs get no event nodes, and the program orders them itself.
  explicit StreamOrder(bool orders_replays);

  // The stream's next work comes after the latest operation.
  void follow(driver::Stream stream, const driver::Capture& capture);
  // What the stream holds now is the latest operation. The last follow() was for that stream.
  void mark(driver::Stream stream, const driver::Capture& capture);
  // The next work of `to` comes after what `from` holds now.
  void link(driver::Stream from, driver::Stream to);

  // Whether the latest operation has ended. Any thread may ask.
  driver::Result query() const noexcept;
  bool used_by_graphs() const noexcept { return graphs_ != 0; }
  // Whether query() counts replays as operations.
  bool sees_replays() const noexcept { return orders_replays_; }

 private:
  struct CapturedCalls {
    uint64_t capture_id = 0;
    driver::Stream stream = nullptr;  // The one that holds the latest call.
    driver::GraphNode latest = nullptr;
    driver::GraphNode record = nullptr;
  };

  CapturedCalls* find(const driver::Capture& capture);
  void enter_graph(driver::Stream stream, const driver::Capture& capture);

  bool orders_replays_;
  driver::Event latest_ = driver::create_event();
  driver::Event link_ = driver::create_event();
  unsigned long long latest_stream_ = 0, following_stream_ = 0;
  bool has_marked_ = false;
  std::vector<CapturedCalls> captures_;
  std::atomic<int> graphs_ = 0;
};

}  // namespace tutti::cuda

#include "cuda/rank/stream_order.h"

namespace tutti::cuda {
namespace {

// Older captures are forgotten. One that is still open then gets a second pair of event nodes.
constexpr size_t kRememberedCaptures = 16;

// Handles are reused, and the default stream's means another stream on each thread.
unsigned long long stream_id(driver::Stream stream) {
  unsigned long long id = 0;
  driver::check(driver::runtime().stream_id(stream, &id), "identifying the stream");
  return id;
}

}  // namespace

StreamOrder::StreamOrder(bool orders_replays) : orders_replays_(orders_replays) {}

void StreamOrder::follow(driver::Stream stream, const driver::Capture& capture) {
  if (!capture) {
    const bool replays_may_intervene = orders_replays_ && !captures_.empty();
    following_stream_ = stream_id(stream);
    if (!replays_may_intervene && (!has_marked_ || following_stream_ == latest_stream_)) return;
    driver::check(driver::runtime().wait_for_event(stream, latest_.get(), 0),
                  "ordering the stream after the communicator's previous call");
  } else if (const CapturedCalls* calls = find(capture); calls == nullptr) {
    enter_graph(stream, capture);
  } else if (calls->stream != stream && calls->latest != nullptr) {
    driver::add_capture_dependency(stream, calls->latest);
  }
}

void StreamOrder::mark(driver::Stream stream, const driver::Capture& capture) {
  if (!capture) {
    driver::check(driver::runtime().record_event(latest_.get(), stream), "recording an event");
    latest_stream_ = following_stream_;
    has_marked_ = true;
    return;
  }
  // The graph's one record node moves along, off the stream's own path. A node after each call
  // would cost more than a small call does.
  CapturedCalls& calls = *find(capture);
  const driver::Capture now = driver::capture_of(stream);
  if (now.tail.size() != 1 || now.tail[0] == calls.latest) return;  // Nothing was launched.
  driver::GraphNode latest = now.tail[0];
  if (calls.record != nullptr) {
    driver::remove_edge(now.graph, calls.latest, calls.record);
    driver::add_edge(now.graph, latest, calls.record);
  } else if (orders_replays_) {
    driver::check(
        driver::runtime().add_record_node(&calls.record, now.graph, &latest, 1, latest_.get()),
        "adding an event to the captured graph");
  }
  calls.stream = stream;
  calls.latest = latest;
}

void StreamOrder::link(driver::Stream from, driver::Stream to) {
  if (from == to) return;
  driver::check(driver::runtime().record_event(link_.get(), from), "recording an event");
  driver::check(driver::runtime().wait_for_event(to, link_.get(), 0), "joining a group's streams");
}

driver::Result StreamOrder::query() const noexcept {
  const driver::RelaxedCapture relaxed;
  return driver::runtime().query_event(latest_.get());
}

StreamOrder::CapturedCalls* StreamOrder::find(const driver::Capture& capture) {
  for (CapturedCalls& calls : captures_) {
    if (calls.capture_id == capture.id) return &calls;
  }
  return nullptr;
}

void StreamOrder::enter_graph(driver::Stream stream, const driver::Capture& capture) {
  const auto release = [](void* graphs) { --*static_cast<std::atomic<int>*>(graphs); };
  driver::UserObject hold = nullptr;
  driver::check(
      driver::runtime().create_user_object(&hold, &graphs_, release, 1, driver::kNoDestructorSync),
      "tying the communicator to the captured graph");
  ++graphs_;
  driver::check(driver::runtime().retain_user_object(capture.graph, hold, 1, driver::kMoveToGraph),
                "tying the communicator to the captured graph");
  if (orders_replays_) {
    driver::check(
        driver::runtime().wait_for_event(stream, latest_.get(), driver::kWaitOutsideCapture),
        "ordering the captured graph after the communicator's previous call");
  }
  if (captures_.size() == kRememberedCaptures) captures_.erase(captures_.begin());
  captures_.push_back({.capture_id = capture.id});
}

}  // namespace tutti::cuda

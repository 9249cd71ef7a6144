#include "host/messages/put_inbox.h"

#include "base/error.h"
#include "control/session/attendance.h"
#include "host/messages/message_table.h"

namespace tutti::host {

void PutInbox::add_window(uint32_t number, std::span<std::byte> memory) {
  windows_.emplace(number, memory);
  last_window_ = number;
}

Message* PutInbox::find_writer(uint32_t window) const noexcept {
  for (const auto& [peer, puts] : queues_) {
    Message* const receive =
        puts.front().frame.window == window ? table_.find(puts.front().receive) : nullptr;
    if (receive != nullptr && !receive->has_ended) return receive;
  }
  return nullptr;
}

std::optional<uint32_t> PutInbox::window_awaited_by(int peer) const noexcept {
  const auto found = queues_.find(peer);
  if (found == queues_.end() || may_begin(found->second.front().frame)) return std::nullopt;
  return found->second.front().frame.window;
}

void PutInbox::on_put(int peer, const Frame& frame, const std::byte* payload) {
  Put put{frame, {}};
  if (has_puts_from(peer) || !may_begin(frame)) {
    put.payload.assign(payload, payload + frame.payload_bytes);
  } else {
    put.receive = begin(peer, frame, payload);
    if (finish(peer, put)) return;
  }
  queues_[peer].push_back(std::move(put));
}

// A program may deregister a window without waiting for the puts to it. They are dropped, and only
// a wait for their signals is an error.
uint64_t PutInbox::begin(int peer, const Frame& frame, const std::byte* payload) {
  if (frame.bytes == 0) return table_.take_put(peer, frame, payload, nullptr);
  const auto found = windows_.find(frame.window);
  if (found == windows_.end()) {
    Signals& signals = signals_[{peer, frame.signal}];
    if (!signals.first_lost) {
      signals.first_lost = signals.arrived;
      signals.lost_window = frame.window;
    }
    return table_.take_put(peer, frame, payload, nullptr);
  }
  const std::span<std::byte> window = found->second;
  const auto offset = uint64_t(frame.tag);
  if (offset > window.size() || frame.bytes > window.size() - offset) {
    throw FaultError(Fault{
        ncclInvalidUsage, -1,
        fmt::format(
            "rank {} put {} bytes at offset {}, outside window {} of rank {}, which has {} bytes; "
            "register windows of one size, in one order, on all ranks",
            peer, frame.bytes, offset, frame.window, rank_, window.size())});
  }
  return table_.take_put(peer, frame, payload, window.data() + offset);
}

bool PutInbox::finish(int peer, const Put& put) {
  const Message& receive = *table_.find(put.receive);
  if (!receive.has_ended) return false;
  if (receive.fault) throw FaultError(*receive.fault);
  ++signals_[{peer, put.frame.signal}].arrived;
  table_.erase(put.receive);
  return true;
}

bool PutInbox::advance() {
  bool moved = false;
  for (auto at = queues_.begin(); at != queues_.end();) {
    auto& [peer, puts] = *at;
    for (; !puts.empty() && may_begin(puts.front().frame); puts.pop_front()) {
      Put& put = puts.front();
      moved |= put.receive == 0;
      if (put.receive == 0) put.receive = begin(peer, put.frame, put.payload.data());
      if (!finish(peer, put)) break;
      moved = true;
    }
    at = puts.empty() ? queues_.erase(at) : std::next(at);
  }
  return moved;
}

bool PutInbox::take_signals(int peer, int32_t signal, uint64_t count) {
  Signals& signals = signals_[{peer, signal}];
  if (signals.arrived - signals.taken < count) return false;
  if (signals.first_lost && *signals.first_lost < signals.taken + count) {
    throw FaultError(Fault{
        ncclInvalidUsage, -1,
        fmt::format(
            "rank {} waited for a put from rank {} that came after it had deregistered window {}; "
            "wait for a window's puts before deregistering it",
            rank_, peer, signals.lost_window)});
  }
  signals.taken += count;
  return true;
}

}  // namespace tutti::host

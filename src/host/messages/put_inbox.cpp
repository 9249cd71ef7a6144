#include "host/messages/put_inbox.h"

#include "base/error.h"
#include "control/session/attendance.h"
#include "host/messages/message_table.h"

namespace tutti::host {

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
  } else if (frame.kind == FrameKind::Whole && frame.payload_bytes == frame.bytes) {
    table_.take_whole_put(peer, frame, payload, place_of(peer, frame));
    ledger.add_signal(peer, frame.signal);
    return;
  } else {
    put.receive = begin(peer, frame, payload);
    if (finish(peer, put)) return;
  }
  queues_[peer].push_back(std::move(put));
}

std::byte* PutInbox::place_of(int peer, const Frame& frame) {
  return ledger.place_of(peer, {{uint64_t(frame.tag)}, frame.window, frame.signal}, frame.bytes);
}

uint64_t PutInbox::begin(int peer, const Frame& frame, const std::byte* payload) {
  return table_.take_put(peer, frame, payload, place_of(peer, frame));
}

bool PutInbox::finish(int peer, const Put& put) {
  const Message& receive = *table_.find(put.receive);
  if (!receive.has_ended) return false;
  if (receive.fault) throw FaultError(*receive.fault);
  ledger.add_signal(peer, put.frame.signal);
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

}  // namespace tutti::host

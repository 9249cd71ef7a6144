#include "transport/verbs/notes.h"

#include "base/error.h"

namespace tutti::verbs {
namespace {

constexpr size_t kMostNoteBytes = size_t{1} << 20;

Payload payload_of(Note& note) noexcept {
  return {reinterpret_cast<std::byte*>(&note), sizeof note};
}

}  // namespace

void Notes::post(int peer, Note note, NoteBody body, std::optional<uint8_t> ticket) {
  note.body_bytes = uint32_t(body.size());
  {
    const std::lock_guard guard(mutex_);
    outbox_.push_back({peer, note, std::move(body), ticket});
  }
  wake();
}

bool Notes::exchange(const Handlers& handlers) {
  std::vector<Outgoing> posted;
  {
    const std::lock_guard guard(mutex_);
    posted.swap(outbox_);
  }
  for (Outgoing& each : posted) {
    const Route route{each.peer, kNoteLane};
    Outgoing& kept = peers_[each.peer].leaving.emplace_back(std::move(each));
    kept.number = sockets_->send(route, {}, payload_of(kept.note));
    if (kept.body.empty()) continue;
    kept.number = sockets_->send(route, {}, {kept.body.data(), kept.body.size()});
  }
  bool moved = sockets_->progress() || !posted.empty();
  for (auto& [peer, state] : peers_) {
    const uint64_t sent = sockets_->sent({peer, kNoteLane});
    for (; !state.leaving.empty() && state.leaving.front().number <= sent; moved = true) {
      const Outgoing& first = state.leaving.front();
      if (first.ticket) handlers.sent(peer, first.note, *first.ticket);
      state.leaving.pop_front();
    }
    moved |= listen(peer, state, handlers);
  }
  return moved;
}

bool Notes::listen(int peer, Correspondent& state, const Handlers& handlers) {
  const Route route{peer, kNoteLane};
  if (state.awaited == 0) state.awaited = sockets_->receive(route, {}, payload_of(state.note));
  bool moved = false;
  for (; sockets_->received(route) >= state.awaited; moved = true) {
    const size_t bytes = state.note.body_bytes;
    if (bytes > kMostNoteBytes) fail(ncclRemoteError, "rank {} sent a note that is too long", peer);
    state.awaits_body = !state.awaits_body && bytes != 0;
    if (state.awaits_body) {
      state.body.resize(std::max(state.body.size(), bytes));
      state.awaited = sockets_->receive(route, {}, {state.body.data(), bytes});
    } else {
      handlers.arrived(peer, state.note, {state.body.data(), bytes});
      state.awaited = sockets_->receive(route, {}, payload_of(state.note));
    }
  }
  return moved;
}

bool Notes::has_unsent(int peer) const noexcept {
  const auto found = peers_.find(peer);
  return found != peers_.end() && !found->second.leaving.empty();
}

}  // namespace tutti::verbs

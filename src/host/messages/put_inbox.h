// The puts that are coming in. Each peer's land one at a time, so they never overtake each other.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "control/session/put_ledger.h"
#include "host/messages/frame.h"

namespace tutti::host {

class MessageTable;
struct Message;

class PutInbox {
 public:
  PutInbox(MessageTable& table, int rank) noexcept : ledger(rank), table_(table) {}

  // A put that is still writing to the window, or null.
  Message* find_writer(uint32_t window) const noexcept;

  void on_put(int peer, const Frame& frame, const std::byte* payload);
  // Says whether anything moved.
  bool advance();

  bool has_puts_from(int peer) const noexcept { return queues_.contains(peer); }
  // The window that the peer's next put waits for.
  std::optional<uint32_t> window_awaited_by(int peer) const noexcept;

  PutLedger ledger;

 private:
  struct Put {
    Frame frame;
    std::vector<std::byte> payload;  // Of a short one that could not land at once.
    uint64_t receive = 0;            // Once it has begun.
  };

  bool may_begin(const Frame& frame) const noexcept { return ledger.has_had_window(frame.window); }
  std::byte* place_of(int peer, const Frame& frame);
  uint64_t begin(int peer, const Frame& frame, const std::byte* payload);
  bool finish(int peer, const Put& put);

  MessageTable& table_;
  std::map<int, std::deque<Put>> queues_;  // By peer. None is empty.
};

}  // namespace tutti::host

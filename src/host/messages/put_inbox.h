// The target's side of one-sided calls: its windows, the puts that are coming in, and the signals
// that they leave. Each peer's puts land one at a time, so they never overtake each other.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "host/messages/frame.h"

namespace tutti::host {

class MessageTable;
struct Message;

class PutInbox {
 public:
  PutInbox(MessageTable& table, int rank) noexcept : table_(table), rank_(rank) {}

  // Numbers ascend. A put that comes before its window waits for it.
  void add_window(uint32_t number, std::span<std::byte> memory);
  void remove_window(uint32_t number) noexcept { windows_.erase(number); }
  // A put that is still writing to the window, or null.
  Message* find_writer(uint32_t window) const noexcept;

  void on_put(int peer, const Frame& frame, const std::byte* payload);
  // Says whether anything moved.
  bool advance();

  // Takes so many signals if they have come. Throws if one of them stands for data that was lost.
  bool take_signals(int peer, int32_t signal, uint64_t count);
  bool has_puts_from(int peer) const noexcept { return queues_.contains(peer); }
  // The window that the peer's next put waits for.
  std::optional<uint32_t> window_awaited_by(int peer) const noexcept;

 private:
  struct Put {
    Frame frame;
    std::vector<std::byte> payload;  // Of a short one that could not land at once.
    uint64_t receive = 0;            // Once it has begun.
  };
  struct Signals {
    uint64_t arrived = 0;
    uint64_t taken = 0;
    std::optional<uint64_t> first_lost;  // How many came before it.
    uint32_t lost_window = 0;
  };

  bool may_begin(const Frame& frame) const noexcept { return frame.window <= last_window_; }
  uint64_t begin(int peer, const Frame& frame, const std::byte* payload);
  bool finish(int peer, const Put& put);

  MessageTable& table_;
  const int rank_;
  std::map<uint32_t, std::span<std::byte>> windows_;
  uint32_t last_window_ = 0;
  std::map<int, std::deque<Put>> queues_;  // By peer. None is empty.
  std::map<std::pair<int, int32_t>, Signals> signals_;
};

}  // namespace tutti::host

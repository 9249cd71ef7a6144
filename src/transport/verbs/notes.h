// What ranks tell each other over their proven TCP connections: how to connect their queue pairs,
// where to resume, and the writes themselves while no rail works.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <span>

#include "transport/network.h"

namespace tutti::verbs {

struct Note {
  enum class Kind : uint8_t { Hello, Offer, Connect, Ready, Write, Goodbye };

  Kind kind = Kind::Hello;
  uint8_t lane = 0;
  bool has_signal = false;
  uint8_t padding = 0;
  uint32_t epoch = 0;
  uint32_t signal = 0;
  uint32_t body_bytes = 0;
  uint64_t number = 0;  // A Write's address, or how many messages a Goodbye's sender has received.
};

using NoteBody = std::vector<std::byte>;

class Notes {
 public:
  struct Handlers {
    std::function<void(int peer, const Note&, std::span<std::byte> body)> arrived;
    std::function<void(int peer, const Note&, uint8_t ticket)> sent;
  };

  explicit Notes(std::unique_ptr<Network> sockets) : sockets_(std::move(sockets)) {}
  Notes(const Notes&) = delete;

  // Any thread may call these. A peer is listened to from the first note that is posted to it.
  void post(int peer, Note note, NoteBody body = {}, std::optional<uint8_t> ticket = {});
  void wake() noexcept { sockets_->wake(); }

  // One thread at a time may call these. The first says whether anything moved, and throws.
  bool exchange(const Handlers& handlers);
  bool has_unsent(int peer) const noexcept;
  void sleep(std::chrono::microseconds at_most) noexcept { sockets_->sleep(at_most); }
  void stop() noexcept { sockets_->stop(); }

 private:
  struct Outgoing {
    int peer;
    Note note;
    NoteBody body;
    std::optional<uint8_t> ticket;
    uint64_t number = 0;
  };

  struct Correspondent {
    std::deque<Outgoing> leaving;
    Note note;
    NoteBody body;
    bool awaits_body = false;
    uint64_t awaited = 0;
  };

  bool listen(int peer, Correspondent& state, const Handlers& handlers);

  std::mutex mutex_;
  std::vector<Outgoing> outbox_;  // Needs the mutex.
  std::map<int, Correspondent> peers_;
  const std::unique_ptr<Network> sockets_;  // Goes first, as it uses the buffers above.
};

}  // namespace tutti::verbs

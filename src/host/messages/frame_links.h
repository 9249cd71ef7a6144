// Carries frames in order: through a ring for each pair of ranks within an island, and over the
// control plane's connections between islands. One thread at a time may use it.
#pragma once

#include <deque>
#include <map>

#include "host/messages/frame.h"
#include "host/rank/context.h"

namespace tutti::host {

// Wakes the threads of one rank that wait for frames. Any thread of its island may ring it.
class Doorbell {
 public:
  explicit Doorbell(RankState& state) noexcept : state_(state) {}

  // The fence pairs with that of sleep_unless(): one side always sees the other.
  void ring() const noexcept {
    full_fence();
    if (state_.frame_sleepers.load(std::memory_order_relaxed) != 0) wake_sleepers();
  }
  // For a thread that holds the mutex under which the rank's threads announce their sleep.
  void ring_own() const noexcept {
    if (state_.frame_sleepers.load(std::memory_order_relaxed) != 0) wake_sleepers();
  }
  template <typename Look>
  void sleep_unless(Look has_news, std::chrono::nanoseconds limit) const {
    const uint32_t rings = state_.doorbell.load();
    state_.frame_sleepers.fetch_add(1);
    full_fence();
    if (!has_news()) sleep(rings, limit);
    state_.frame_sleepers.fetch_sub(1);
  }

 private:
  void wake_sleepers() const noexcept;
  void sleep(uint32_t rings, std::chrono::nanoseconds limit) const noexcept;

  RankState& state_;
};

// Peers have their numbers in the whole communicator.
class FrameLinks {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_frame(int peer, const Frame& frame, const std::byte* payload) = 0;
    // All of that rank's frames have come before this.
    virtual void on_departure(int peer) = 0;
    // The payload of a Whole or Data frame is no longer needed.
    virtual void on_written(const Frame& frame) = 0;
  };

  FrameLinks(Context& context, Listener& listener);
  FrameLinks(const FrameLinks&) = delete;
  ~FrameLinks();

  Doorbell doorbell() const noexcept { return Doorbell(context_.segment.state(context_.rank)); }
  // Of a Whole frame. Data of any length is cut into such pieces.
  size_t most_payload_bytes(int peer) const noexcept;

  // Queues the frame where the ring is full.
  void send(int peer, const Frame& frame, const std::byte* payload = nullptr);
  // Takes in what has come, and writes what is queued. Says whether anything moved.
  bool advance();
  // A hint that advance() would take something in. Any thread may ask, at any time.
  bool has_news() const noexcept;
  // Makes the next advance() learn of departures.
  void look_for_departures() noexcept { has_remote_news_.store(true); }
  bool has_queued_frames() const noexcept { return !queued_.empty(); }
  void drop_queued_frames() noexcept { queued_.clear(); }

 private:
  struct Queued {
    Frame frame;
    const std::byte* payload;
  };

  bool write(int peer, Queued& queued);
  bool write_piece(int local, const Frame& frame, const std::byte* payload) noexcept;
  bool has_unread_frames(int local) const noexcept;
  void read_ring(int local);

  Context& context_;
  Listener& listener_;
  const size_t ring_bytes_;
  std::map<int, std::deque<Queued>> queued_;
  uint64_t pieces_written_ = 0;
  std::atomic<bool> has_remote_news_{true};
};

}  // namespace tutti::host

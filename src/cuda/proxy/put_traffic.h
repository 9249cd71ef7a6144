// Does the one-sided calls whose peers are outside the LSA team, one after another. No function
// waits. A put's data reaches its target's window when the target waits for its signal or a later.
#pragma once

#include <array>
#include <atomic>
#include <mutex>

#include "control/session/put_ledger.h"
#include "cuda/proxy/put_pieces.h"
#include "cuda/proxy/relay_lanes.h"

namespace tutti::cuda {

class PutTraffic {
 public:
  PutTraffic(Session& whole, Network& network, RelayLanes lanes) noexcept
      : whole_(whole), network_(network), lanes_(lanes), held_(network), ledger_(whole.rank()) {}

  // Any thread may call these four. The proxy calls the rest.
  RelayPage* page_for_gpu() const noexcept { return lanes_.page_for_gpu(); }
  void add_window(uint32_t number, std::span<std::byte> memory);
  // A wait that is still running may count on the window, so a later put to it is then a fault.
  void remove_window(uint32_t number, bool are_calls_running);
  void note_frames() noexcept { has_frames_ = true; }

  // The call of a kernel that has started since the last time, if there is one.
  const RelayedCall* take_call() noexcept;
  bool has_finished() const noexcept { return !is_active_; }
  bool has_unsent_messages() const noexcept;

  // Says whether anything happened. Throws.
  bool advance();
  void describe_wait(RemoteWait& wait, std::chrono::nanoseconds silence);

 private:
  struct Outgoing {
    PutPiece piece;
    std::byte* bytes;
    int peer;
    uint64_t send;  // The network's number for it, until that has been seen to end.
  };

  PutPiece piece_of_put(uint64_t index) const noexcept;
  bool copy_out();
  bool post();
  bool land();
  bool is_leaving(const Outgoing& slot) const noexcept {
    return slot.send != 0 && network_.sent({slot.peer, kMessageLane}) < slot.send;
  }

  Session& whole_;
  Network& network_;
  RelayLanes lanes_;
  HeldPieces held_;
  std::mutex mutex_;  // Guards the next two.
  PutLedger ledger_;
  std::set<uint32_t> removed_early_;
  std::atomic<bool> has_frames_ = true;
  std::array<Outgoing, kMostRelayLanes> outgoing_{};

  RelayedCall call_{};
  uint64_t calls_ = 0;
  bool is_active_ = false;
  bool is_complete_ = false;          // But for the copies that are under way.
  uint64_t copied_ = 0, posted_ = 0;  // Pieces of a put.
};

}  // namespace tutti::cuda

// A group's Sends and Recvs within an island. They all progress together, in order for each peer
// and direction.
//
// Both sides post a notice and compare stamps, so neither finishes unmatched. A tiny message is in
// the Send's notice. Otherwise that holds an offer, and the data is read in place or goes by slots.
#pragma once

#include <vector>

#include "host/peer_memory.h"
#include "host/progress.h"
#include "host/slot_links.h"

namespace tutti::host {

// Sorts the peers that a group's transfers wait for, and tells the session about the first
// transfer.
void report_transfer_wait(Session& session, const Call& first, uint64_t number,
                          std::chrono::steady_clock::time_point since, std::vector<int>& absent);

class Transfers {
 public:
  Transfers(Context& context, PeerMemory& peer_memory);

  // The call must outlast the group. Throws only before it has taken the call.
  [[gnu::noinline]] void add(const Call& call, int peer);
  bool finished() const noexcept { return transfers_.empty(); }
  // Done once all have finished.
  [[gnu::noinline]] Progress advance();
  // Drops the unfinished ones, and spoils their outputs.
  void abandon() noexcept;

  void report_wait(std::chrono::steady_clock::time_point since);
  bool staging_is_unused() noexcept { return links_.drained(); }

 private:
  static constexpr size_t kNone = SIZE_MAX;

  struct Transfer {
    const Call* call;
    int peer;             // Numbered within the island.
    size_t next = kNone;  // For the same peer and direction.
    uint64_t number = 0;  // 0 until its notice is posted.
    bool matched = false;
    size_t moved_bytes = 0;
    Offer offer;
  };
  struct Direction {
    uint64_t posted = 0;
    size_t last = kNone;
  };

  Direction& direction_of(const Transfer& transfer) noexcept {
    const bool sends = transfer.call->kind == Collective::Send;
    return directions_[2 * size_t(transfer.peer) + (sends ? 0 : 1)];
  }
  Notice& notice_of(const Transfer& transfer, Collective side) const noexcept;
  void post(Transfer& transfer);
  bool match(Transfer& transfer) noexcept;
  Progress advance_send(Transfer& transfer) noexcept;
  Progress advance_receive(Transfer& transfer);
  bool receive_slice(Transfer& transfer);
  Progress advance(Transfer& transfer);

  Context& context_;
  PeerMemory& peer_memory_;
  SlotLinks links_;
  std::vector<Direction> directions_;
  std::vector<Transfer> transfers_;
  std::vector<size_t> active_;  // The first unfinished transfer of each direction.
  std::vector<int> absent_;
};

}  // namespace tutti::host

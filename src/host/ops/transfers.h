// A group's Sends and Recvs within an island. They all progress together, in order for each peer
// and direction.
//
// A Send posts a notice, and the Recv compares stamps. A short message lies in the notice or after
// it. Otherwise the notice holds an offer, and the data is read in place or goes by slots. A short
// Send finishes before its Recv has come; a mismatch then reaches it through the session.
#pragma once

#include <vector>

#include "host/links/slot_links.h"
#include "host/progress.h"
#include "host/rank/peer_memory.h"

namespace tutti::host {

// Sorts the peers that a group's transfers wait for, and tells the session about the first
// transfer.
void report_transfer_wait(Session& session, const Call& first, uint64_t number,
                          std::chrono::steady_clock::time_point since, std::vector<int>& absent);

class Transfers {
 public:
  Transfers(Context& context, PeerMemory& peer_memory);

  // The call must outlast the group. A short Send may be over at once.
  [[gnu::noinline]] void add(const Call& call, int peer);
  // Short cuts for a message that travels with its notice, on one island. If false, add() the call.
  bool send_at_once(const Call& call) noexcept;
  bool receive_at_once(const Call& call) noexcept;
  bool finished() const noexcept { return transfers_.empty(); }
  // Done once all have finished.
  [[gnu::noinline]] Progress advance();
  // Drops the unfinished ones, and spoils their outputs.
  void abandon() noexcept;

  // Whether the peers have matched every Send.
  bool settled() noexcept;
  void report_unmatched_send(std::chrono::steady_clock::time_point since);

  void report_wait(std::chrono::steady_clock::time_point since);
  bool staging_is_unused() noexcept { return settled() && links_.drained(); }

 private:
  static constexpr size_t kNone = SIZE_MAX;

  struct Transfer {
    const Call* call;
    int peer;  // Numbered within the island.
    uint64_t number;
    size_t next = kNone;   // For the same peer and direction.
    bool is_open = false;  // Its notice is posted, or matched.
    size_t moved_bytes = 0;
    Offer offer = {};
  };
  struct Direction {
    uint64_t count = 0;
    uint64_t taken = 0;  // Of the Sends, when this rank last looked.
    size_t last = kNone;
  };

  Direction& direction_of(Collective kind, int peer) noexcept {
    return directions_[2 * size_t(peer) + (kind == Collective::Send ? 0 : 1)];
  }
  Direction& direction_of(const Transfer& transfer) noexcept {
    return direction_of(transfer.call->kind, transfer.peer);
  }
  bool is_letter(size_t bytes) const noexcept { return bytes <= letter_bytes_; }
  static std::byte* letter_in(Notice& notice, size_t bytes) noexcept {
    return bytes <= Notice::kInlineBytes ? notice.payload.data() : payload_after(notice);
  }
  size_t slice_bytes_of(const Call& call) const noexcept {
    return even_slice_bytes(call.segment_bytes(), context_.terms.geometry.slot_bytes);
  }
  bool was_taken(int peer, uint64_t number) noexcept;
  void note_taken(int peer, uint64_t number) noexcept;
  bool has_free_notice(int peer, uint64_t number) noexcept {
    return number <= kSendDepth || was_taken(peer, number - kSendDepth);
  }
  void publish(Notice& notice, const Call& call, int peer, uint64_t number) noexcept;
  [[gnu::noinline]] Offer offer_for(const Transfer& transfer);
  bool post(Transfer& transfer);
  [[gnu::noinline]] void post_long_sends();
  bool match(Transfer& transfer) noexcept;
  Progress advance_send(Transfer& transfer);
  Progress advance_receive(Transfer& transfer);
  [[gnu::noinline]] bool receive_slice(Transfer& transfer);

  Context& context_;
  PeerMemory& peer_memory_;
  SlotLinks links_;
  size_t letter_bytes_;
  std::vector<Direction> directions_;
  std::vector<Transfer> transfers_;
  std::vector<size_t> active_;  // The first unfinished transfer of each direction.
  std::vector<int> absent_;
  // In this group. A long message is one that may be worth reading through the kernel.
  bool has_long_send_to_post_ = false;
  bool has_long_receive_ = false;
};

}  // namespace tutti::host

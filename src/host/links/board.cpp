#include "host/links/board.h"

#include <algorithm>

namespace tutti::host {

void Board::post(Stamp stamp, size_t payload_bytes, bool prefetches_payload) noexcept {
  const bool in_step = is_in_step();
  const auto publish = [&](Notice& mine) {
    mine.stamp.store(stamp, std::memory_order_release);
    // Pairs with has_posted's acquire: the stamp and the payload are written.
    mine.number.store(posted_, std::memory_order_release);
  };
  Notice& mine = notice(context_.rank, ++posted_);
  // A payload that lies elsewhere leaves room to say where.
  if (payload_bytes > Notice::kInlineBytes) mine.payload[0] = std::byte{in_step};
  publish(mine);
  context_.bells.owe_everyone_if_last(posted_);
  // A look at the peers' notices that overtakes this store makes the call slower.
  if (posted_ == last_exchange_) full_fence();
  if (posted_ == on_trays_) return publish(pinned_notice(context_.rank, posted_));

  // The next call is probably like this one. Its lines are still in the caches of their last
  // readers, and taking them now overlaps with the wait for this call.
  prefetch_to_write(&pinned_notice(context_.rank, posted_ + (in_step ? 1 : kPrefetchCalls)));
  if (payload_bytes <= Notice::kInlineBytes || !prefetches_payload) return;
  prefetch_to_write(payload_at(context_.rank, posted_ + 1, payload_bytes, in_step),
                    std::min(payload_bytes, kPrefetchBytes));
}

bool Board::agreed_shortly() noexcept {
  if (posted_ != on_trays_) return context_.shortly([&] { return agreed(); });
  const Notice& theirs = notice(1 - context_.rank, posted_);
  if (!context_.shortly([&] { return theirs.number.load(std::memory_order_acquire) == posted_; }) ||
      !stamps_agree(theirs.stamp.load(std::memory_order_relaxed),
                    pinned_notice(context_.rank, posted_).stamp.load(std::memory_order_relaxed))) {
    return agreed();
  }
  note_verified(posted_);
  return true;
}

bool Board::agreed_shortly_with(int peer) noexcept {
  if (context_.ranks == 2) return agreed_shortly();
  awaited_peer_ = peer;
  if (!context_.shortly([&] { return has_posted(peer, posted_); })) return false;
  uint64_t& matched = matched_[size_t(peer)];
  if (!matches(peer, std::max(matched, verified_) + 1, posted_)) return false;
  matched = posted_;
  awaited_peer_.reset();
  return true;
}

// Both ranks have posted the call.
std::optional<Mismatch> Board::compare(int peer, uint64_t call) const noexcept {
  const Stamp mine = pinned_notice(context_.rank, call).stamp.load(std::memory_order_acquire);
  const Stamp theirs = pinned_notice(peer, call).stamp.load(std::memory_order_acquire);
  if (stamps_agree(mine, theirs)) return std::nullopt;
  // One of them may be a later call's, but only if its rank had found that all agree on this one.
  if (own_.verified.load(std::memory_order_relaxed) >= call ||
      context_.segment.state(peer).verified.load(std::memory_order_relaxed) >= call) {
    return std::nullopt;
  }
  return Mismatch{call, context_.rank, mine, peer, theirs};
}

// Raises a mismatch.
bool Board::matches(int peer, uint64_t first, uint64_t last) const noexcept {
  for (uint64_t call = first; call <= last; ++call) {
    if (compare(peer, call)) [[unlikely]] {
      look_for_mismatch();  // Another rank may differ in an earlier call.
      return false;
    }
  }
  return true;
}

uint64_t Board::verified_by_anyone() const noexcept {
  uint64_t verified = 0;
  for (int rank = 0; rank < context_.ranks; ++rank) {
    verified =
        std::max(verified, context_.segment.state(rank).verified.load(std::memory_order_relaxed));
  }
  return verified;
}

bool Board::verify(uint64_t last) noexcept {
  if (awaited_ != last) {
    awaited_ = last;
    arrived_ = 0;
  }
  for (; arrived_ < context_.ranks; ++arrived_) {
    if (!has_posted(arrived_, last)) return false;
  }
  // After running ahead, one rank's comparison spares the others a cache miss per call and peer.
  const uint64_t known = last - verified_ > kPrefetchCalls ? verified_by_anyone() : verified_;
  for (int peer = 0; peer < context_.ranks; ++peer) {
    if (peer != context_.rank && !matches(peer, known + 1, last)) return false;
  }
  note_verified(last);
  return true;
}

void Board::note_verified(uint64_t call) noexcept {
  verified_ = call;
  own_.verified.store(call, std::memory_order_relaxed);  // The next stamp's release publishes it.
}

void Board::look_for_mismatch() const noexcept {
  if (context_.session.failed()) return;
  const uint64_t first = own_.verified.load(std::memory_order_relaxed) + 1;
  for (uint64_t call = first; call < first + kBoardDepth; ++call) {
    if (!has_posted(context_.rank, call)) return;
    for (int peer = 0; peer < context_.ranks; ++peer) {
      if (!has_posted(peer, call)) continue;
      if (const auto mismatch = compare(peer, call)) return context_.session.raise(*mismatch);
    }
  }
}

std::optional<Board::Missing> Board::find_absent(std::vector<int>& absent) const {
  const uint64_t last = awaited_peer_ ? posted_ : awaited_;
  for (uint64_t call = verified_ + 1; call <= last; ++call) {
    if (awaited_peer_ && has_posted(*awaited_peer_, call)) continue;
    for (int peer = 0; peer < context_.ranks; ++peer) {
      if (!has_posted(peer, call)) absent.push_back(peer);
    }
    if (!absent.empty()) return Missing{call, pinned_notice(context_.rank, call).stamp.load()};
  }
  return std::nullopt;
}

}  // namespace tutti::host

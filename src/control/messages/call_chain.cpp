#include "control/messages/call_chain.h"

#include <algorithm>

#include "control/messages/wording.h"

namespace tutti {
namespace {

Stamp stamp_between(std::span<const uint64_t> links, size_t place) noexcept {
  return Stamp{links[place] ^ CallChain::scramble(links[place - 1])};
}

}  // namespace

Excerpt CallChain::excerpt(int rank, uint64_t first, uint64_t last) const {
  // The next append may already have overwritten the oldest link.
  const auto oldest_held = [this] { return std::max(length() + 2, kCapacity) - kCapacity; };
  last = std::min(last, length());
  Excerpt excerpt{rank, std::max(first, oldest_held()), {}};
  for (uint64_t number = excerpt.first; number <= last; ++number) {
    excerpt.links.push_back(links_[number % kCapacity].load(std::memory_order_acquire));
  }
  const uint64_t oldest = std::max(excerpt.first, oldest_held());
  const uint64_t lost = std::min<uint64_t>(oldest - excerpt.first, excerpt.links.size());
  excerpt.links.erase(excerpt.links.begin(), excerpt.links.begin() + ptrdiff_t(lost));
  excerpt.first = oldest;
  return excerpt;
}

Comparison compare(const CallChain& own, int own_rank, const Excerpt& theirs) {
  if (theirs.links.empty() || theirs.first > own.length()) return {};
  const Excerpt ours = own.excerpt(own_rank, theirs.first, theirs.first + theirs.links.size() - 1);
  if (ours.links.empty()) return {};
  const auto other = std::span(theirs.links).subspan(ours.first - theirs.first, ours.links.size());
  if (ours.links.back() == other.back())
    return {ours.first + other.size() - 1, std::nullopt, false};

  for (size_t place = 1; place < other.size(); ++place) {
    Mismatch mismatch{ours.first + place, own_rank, stamp_between(ours.links, place), theirs.rank,
                      stamp_between(other, place)};
    if (stamps_agree(mismatch.stamp, mismatch.other_stamp)) continue;
    if (mismatch.rank > mismatch.other_rank) {  // Both ends then word it alike.
      std::swap(mismatch.rank, mismatch.other_rank);
      std::swap(mismatch.stamp, mismatch.other_stamp);
    }
    return {0, mismatch_fault(mismatch), ours.links.front() == other.front()};
  }
  return {0, forgotten_mismatch_fault(ours.first, own_rank, theirs.rank), false};
}

}  // namespace tutti

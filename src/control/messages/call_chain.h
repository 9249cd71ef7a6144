// A rank's collectives as a hash chain, in shared memory. Two ranks whose links are equal after
// call n made the same n calls, however long ago. Two links in a row give back a call's stamp.
//
// The chain leaves out the type of a copy, since plain bytes on one rank agree with any type on
// another. Ranks that differ only in that type exchange data, whose stamps show the difference.
#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "control/session.h"

namespace tutti {

struct Excerpt {
  int rank = 0;
  uint64_t first = 0;  // links[0] follows this many calls.
  std::vector<uint64_t> links;
};

// Only one thread at a time appends.
class CallChain {
 public:
  // Pages are touched only as the chain grows.
  static constexpr uint64_t kCapacity = 1 << 16;

  static constexpr uint64_t scramble(uint64_t link) noexcept {
    link = (link ^ link >> 32) * 0xbf58476d1ce4e5b9 + 1;
    return link ^ link >> 29;
  }

  void append(Stamp stamp) noexcept {
    const uint64_t length = length_.load(std::memory_order_relaxed);
    const uint64_t last = links_[length % kCapacity].load(std::memory_order_relaxed);
    // Both pair with excerpt(): who sees either also sees all that was stored before it.
    links_[(length + 1) % kCapacity].store(scramble(last) ^ uint64_t(as_plain_bytes(stamp)),
                                           std::memory_order_release);
    length_.store(length + 1, std::memory_order_release);
  }
  uint64_t length() const noexcept { return length_.load(std::memory_order_acquire); }
  // The links from `first` to `last`, as far as they exist and are still held.
  Excerpt excerpt(int rank, uint64_t first, uint64_t last) const;

 private:
  std::atomic<uint64_t> length_;
  std::array<std::atomic<uint64_t>, kCapacity> links_;
};

struct Comparison {
  uint64_t agreed = 0;  // So many calls are known to be the same.
  std::optional<Fault> fault;
  bool names_first_difference = false;
};

// Judges the calls that both cover.
Comparison compare(const CallChain& own, int own_rank, const Excerpt& theirs);

}  // namespace tutti

#include "cuda/submit/ballot.h"

#include <atomic>
#include <thread>

namespace tutti::cuda {
namespace {

// Call numbers wrap.
struct Box {
  static constexpr int kBits = 28;
  static constexpr uint32_t kMask = (1U << kBits) - 1;

  uint32_t closed;  // All calls up to this one are decided.
  uint32_t
      agreed;  // The latest that all voted for. It stays until all have seen it and voted again.
  uint32_t votes;  // For the first undecided call.

  static Box of(uint64_t word) noexcept {
    return {uint32_t(word) & kMask, uint32_t(word >> kBits) & kMask, uint32_t(word >> 2 * kBits)};
  }
  uint64_t word() const noexcept {
    return (closed & kMask) | uint64_t{agreed & kMask} << kBits | uint64_t{votes} << 2 * kBits;
  }
  bool has_decided(uint32_t call) const noexcept { return ((closed - call) & kMask) <= kMask / 2; }
};

}  // namespace

void Ballot::close(uint32_t call) noexcept {
  const std::atomic_ref box(box_);
  for (uint64_t seen = box.load(); !Box::of(seen).has_decided(call);) {
    if (box.compare_exchange_weak(seen, Box{call, Box::of(seen).agreed, 0}.word())) return;
  }
}

bool Ballot::vote(std::chrono::microseconds patience) noexcept {
  const uint32_t call = ++call_ & Box::kMask;
  if (call == last_agreed_) {  // After a wrap, the old answer would be taken for a new one.
    close(call);
    return false;
  }
  const std::atomic_ref box(box_);
  for (uint64_t seen = box.load(); !Box::of(seen).has_decided(call);) {
    Box next = Box::of(seen);
    if (++next.votes == ranks_) next = {call, call, 0};
    if (box.compare_exchange_weak(seen, next.word())) break;
  }
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!Box::of(box.load()).has_decided(call) && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
  }
  close(call);
  if (Box::of(box.load()).agreed != call) return false;
  last_agreed_ = call;
  return true;
}

}  // namespace tutti::cuda

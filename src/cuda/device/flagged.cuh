// The LL and LL128 protocols: messages that carry their own flags, and so need no fence. The whole
// block packs or unpacks one message. Its reader clears the flags, so no old one can be taken for
// new.
#pragma once

#include "cuda/device/rank.cuh"

namespace tutti::cuda {

// Eight threads store 128 bytes at once: fifteen words of data, and a flag.
class WideLines {
 public:
  static constexpr uint32_t kThreads = 8;
  static constexpr uint32_t kWords = 2 * kThreads - 1;

  __device__ explicit WideLines(size_t bytes) : words_(uint32_t(divide_up(bytes, 8))) {}

  // Whole warps take each turn.
  __device__ uint32_t units() const { return uint32_t(divide_up(words_, kWords)) * kThreads; }
  __device__ uint32_t padded_units() const { return uint32_t(round_up(units(), 32)); }
  __device__ static bool holds_flag(uint32_t unit) { return unit % kThreads == kThreads - 1; }
  __device__ static uint32_t first_word(uint32_t unit) { return 2 * unit - unit / kThreads; }
  __device__ bool has_first(uint32_t unit) const { return first_word(unit) < words_; }
  __device__ bool has_second(uint32_t unit) const {
    return !holds_flag(unit) && first_word(unit) + 1 < words_;
  }

 private:
  uint32_t words_;
};

// Slots and their plain twins are whole numbers of words long.
static __device__ __noinline__ void pack_message(Protocol protocol, const uint64_t* plain,
                                                 Line* slot, size_t bytes) {
  if (protocol == Protocol::LL) {
    for (uint32_t word = threadIdx.x; word < divide_up(bytes, 8); word += kBlockThreads) {
      store_line(slot + word, Line::of(load_relaxed(plain[word]), 1));
    }
    return;
  }
  const WideLines lines(bytes);
  for (uint32_t unit = threadIdx.x; unit < lines.padded_units(); unit += kBlockThreads) {
    const uint64_t* words = plain + WideLines::first_word(unit);
    const uint64_t first = lines.has_first(unit) ? load_relaxed(words[0]) : 0;
    const uint64_t second = lines.has_second(unit) ? load_relaxed(words[1]) : 1;
    __syncwarp();  // A line's threads must store in one instruction.
    if (unit < lines.units()) store_words(slot + unit, {first, second});
  }
}

// False if this thread has given up waiting, which a long wait asks `gives_up` about.
template <typename GivesUp>
__device__ __noinline__ bool unpack_message(Protocol protocol, Line* slot, uint64_t* plain,
                                            size_t bytes, const GivesUp& gives_up) {
  if (protocol == Protocol::LL) {
    for (uint32_t word = threadIdx.x; word < divide_up(bytes, 8); word += kBlockThreads) {
      Line line{};
      for (uint32_t polls = 1; !(line = load_line(slot + word)).has(1); ++polls) {
        if (polls % kPollsPerCheck == 0 && gives_up()) return false;
      }
      plain[word] = line.value();
      store_line(slot + word, {});
    }
    return true;
  }
  const WideLines lines(bytes);
  for (uint32_t unit = threadIdx.x; unit < lines.padded_units(); unit += kBlockThreads) {
    const bool is_active = unit < lines.units();
    Words words{};
    for (uint32_t polls = 1;; ++polls) {
      __syncwarp();
      if (is_active) words = load_words(slot + unit);
      if (!any_in_warp(is_active && WideLines::holds_flag(unit) && words.second == 0)) break;
      if (polls % kPollsPerCheck == 0 && any_in_warp(gives_up())) return false;
    }
    if (!is_active) continue;
    if (lines.has_first(unit)) plain[WideLines::first_word(unit)] = words.first;
    if (lines.has_second(unit)) plain[WideLines::first_word(unit) + 1] = words.second;
    store_line(slot + unit, {});
  }
  return true;
}

}  // namespace tutti::cuda

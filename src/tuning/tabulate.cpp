#include "tuning/tabulate.h"

#include <algorithm>
#include <bit>
#include <cstdint>

namespace tutti {

std::vector<size_t> size_grid(size_t least, size_t most, size_t per_octave) {
  std::vector<size_t> sizes;
  for (size_t size = least; size <= most;
       size += std::max(std::bit_floor(size) / per_octave, size_t{1})) {
    sizes.push_back(size);
  }
  return sizes;
}

SizeRanges tabulate_at(std::span<const size_t> sizes, const Decide& decide, size_t refinement) {
  SizeRanges ranges;
  const auto add = [&](size_t size, const Choice& choice) {
    if (!ranges.empty() && ranges.back().choice == choice) ranges.pop_back();
    ranges.push_back({size, choice});
  };
  for (const size_t size : sizes) {
    const Choice choice = decide(size);
    if (!ranges.empty() && ranges.back().choice.algorithm != choice.algorithm) {
      const size_t low = ranges.back().up_to_bytes;
      const size_t step = (size - low) / refinement;
      for (size_t i = 1; i < refinement && step > 0; ++i)
        add(low + i * step, decide(low + i * step));
    }
    add(size, choice);
  }
  ranges.back().up_to_bytes = SIZE_MAX;
  return ranges;
}

SizeRanges tabulate_exactly(std::span<const size_t> sizes, const Decide& decide) {
  SizeRanges ranges;
  size_t low = sizes[0];
  Choice current = decide(low);
  for (const size_t size : sizes) {
    while (low < size && decide(size) != current) {
      size_t high = size;
      while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        (decide(middle) == current ? low : high) = middle;
      }
      if (ranges.size() == kMostSizeRanges) return {};
      ranges.push_back({low, current});
      current = decide(high);
      low = high;
    }
    low = size;
  }
  ranges.push_back({SIZE_MAX, current});
  return ranges;
}

}  // namespace tutti

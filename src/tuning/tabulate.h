// Turns a function of the size into ranges.
#pragma once

#include <functional>
#include <span>

#include "tuning/choice.h"

namespace tutti {

using Decide = std::function<Choice(size_t segment_bytes)>;

// A function that changes more often than this follows something other than the size.
inline constexpr size_t kMostSizeRanges = 256;

// `per_octave` evenly spaced sizes from each power of two to the next, from `least` to `most`.
std::vector<size_t> size_grid(size_t least, size_t most, size_t per_octave);

// Both take ascending sizes. Each size decides for those between it and the one before. Where
// the algorithm changes, that step is cut into `refinement` smaller ones.
SizeRanges tabulate_at(std::span<const size_t> sizes, const Decide& decide, size_t refinement = 1);
// Finds each change between two sizes to the byte. Gives nothing past kMostSizeRanges.
SizeRanges tabulate_exactly(std::span<const size_t> sizes, const Decide& decide);

}  // namespace tutti

// What each collective means, for the checker. It shares nothing with pattern.h or the algorithms,
// so that a mistake there cannot hide itself.
#pragma once

#include "schedule/checker.h"

namespace tutti::check {

// One rank's buffers, counted in segments and laid out in one span of memory.
struct Buffers {
  int input_segments = 0;
  int output_segments = 0;
  int input_start = 0;
  int output_start = 0;
};

Buffers buffers_of(const Claim& claim, int rank, bool in_place);

inline constexpr int kEveryRank = -1;

// An input segment of one rank, or the reduction of that segment over kEveryRank.
struct Origin {
  int rank;
  int segment;
};

Origin origin_of_output(const Claim& claim, int rank, int segment);

// A rank's input, or the combination of its operands in order with one rounding.
struct Expression {
  int rank = -1;
  std::vector<Expression> operands = {};
};

// What a reduction must compute if it keeps the order.
Expression ordered_reduction(const Layout& layout);

}  // namespace tutti::check

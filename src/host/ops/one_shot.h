// Small collectives, whose data fits on the board: givers post their input, and each getter copies
// or reduces what it needs from the posts.
#pragma once

#include <vector>

#include "host/links/board.h"
#include "host/links/stager.h"
#include "host/ops/average.h"

namespace tutti::host {

class OneShot {
 public:
  // What follows from a call. Working it out only once matters to the smallest.
  struct Shape {
    Shape(const Call& call, Collective kind, int ranks) noexcept;

    Pattern pattern;
    bool scales;
    size_t segment_bytes;
    size_t input_bytes;
    size_t payload_bytes;  // What each giver posts.
  };

  OneShot(Context& context, Board& board)
      : context_(context),
        board_(board),
        stager_(context.reducer),
        averager_(context.ranks),
        sources_(size_t(context.ranks)) {}

  // The board must have room. Returns true if the call needs nothing from other ranks, and so is
  // finished.
  bool give(const Call& call, const Shape& shape, Stamp stamp) noexcept;
  // False until the givers have posted.
  bool get(const Call& call, const Shape& shape) noexcept;

 private:
  void stage(const std::byte* source, std::byte* target, size_t bytes) noexcept;
  void write_payload(const Call& call, const Shape& shape) noexcept;
  const std::byte* segment_from(int giver, const Shape& shape) const noexcept;

  Context& context_;
  Board& board_;
  Stager stager_;
  Averager averager_;
  std::vector<const std::byte*> sources_;
};

}  // namespace tutti::host

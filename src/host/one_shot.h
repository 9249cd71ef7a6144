// Small collectives, whose data fits on the board: givers post their input, and each getter copies
// or reduces what it needs from the posts.
#pragma once

#include <vector>

#include "host/board.h"

namespace tutti::host {

class OneShot {
 public:
  OneShot(Context& context, Board& board)
      : context_(context), board_(board), sources_(size_t(context.ranks)) {}

  // What each giver posts.
  size_t payload_bytes(const Call& call) const noexcept;
  // The board must have room. Returns true if the call needs nothing from other ranks, and so is
  // finished.
  bool give(const Call& call) noexcept;
  // False until the givers have posted.
  bool get(const Call& call) noexcept;

 private:
  void write_payload(const Call& call, const Pattern& pattern, size_t bytes) const noexcept;
  const std::byte* segment_from(int giver, const Call& call) const noexcept;

  Context& context_;
  Board& board_;
  std::vector<const std::byte*> sources_;
};

}  // namespace tutti::host

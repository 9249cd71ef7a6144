// Collectives on registered buffers between processes that share a GPU. Rank 0 has every buffer
// mapped, so its kernel does the work of all, and the GPU never switches context.
#pragma once

#include <functional>

#include "cuda/memory/regions.h"
#include "cuda/rank/context.h"
#include "cuda/submit/ballot.h"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {

class Delegation {
 public:
  Delegation(const View& view, Board& board, int rank, const OwnRegions& regions)
      : view_(view),
        rank_(rank),
        board_(board),
        regions_(regions),
        ballot_(board.ballot, view.geometry.ranks) {}

  // Whether rank 0 reaches this rank's buffers.
  bool is_possible(const Call& call) const noexcept;

  // Every collective goes to one of these, in order. The first waits briefly for the other ranks'
  // calls, and gives false, with nothing launched, unless it is possible on all of them.
  bool launch(const Context& context, const Call& call, driver::Stream stream, bool captured);
  void decline() noexcept { ballot_.decline(); }

  // After a fault, fills the outputs of the calls at which this rank's stream waits with NaN, and
  // lets it go on. It takes no longer than `patience`, and then no call waits any more.
  void release_stream(const Context& context, const std::function<bool()>& has_ended,
                      std::chrono::milliseconds patience) const noexcept;

 private:
  void enqueue_mandate(const Call& call, driver::Stream stream) const;
  void launch_for_all(const Context& context, const Call& call, driver::Stream stream) const;

  View view_;
  int rank_;
  Board& board_;
  const OwnRegions& regions_;
  Ballot ballot_;
};

}  // namespace tutti::cuda

// One thread of a world, and the ranks that it drives.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

#include "support/board.h"
#include "support/buffer.h"
#include "support/placement.h"
#include "support/random.h"
#include "support/rank.h"

namespace tutti::test {

class Communicator;
class Worker;

// A buffer for each of a worker's ranks. All workers make, grow and destroy theirs together.
class Arena {
 public:
  Arena(Worker& worker, Memory memory) : worker_(worker), memory_(memory) {}
  ~Arena();
  void reserve(size_t bytes);
  Buffer& of(const Rank& rank) { return buffers_[rank.number() % buffers_.size()]; }

 private:
  Worker& worker_;
  Memory memory_;
  std::deque<Buffer> buffers_;
};

// Every worker runs the same code. "Together" marks what all that live must call in the same order.
class Worker {
 public:
  Worker(Board& board, const Placement& placement, int index);
  ~Worker();

  Board& board() const { return board_; }
  const Placement& placement() const { return placement_; }
  tuttiKind_t kind() const { return placement_.kind; }
  int world_size() const { return placement_.ranks(); }
  int index() const { return index_; }
  bool leads_process() const { return index_ % placement_.threads_per_process == 0; }

  std::deque<Rank>& ranks() { return ranks_; }
  Rank& first_rank() { return ranks_.front(); }
  bool drives(int rank) const { return rank / placement_.ranks_per_thread == index_; }
  int pid_of(int rank) const { return seat_of(rank).pid; }
  std::string host_of(int rank) const { return seat_of(rank).host.data(); }
  // The lowest `most` ranks that have not been killed.
  std::vector<int> living_ranks(size_t most = SIZE_MAX) const;
  // Kills this process, after noting the time on the board. Any of its threads may call this.
  [[noreturn]] void die() const;

  // Together. Neither uses the library.
  void barrier();
  template <typename T>
  T broadcast(T value, int from_rank) {
    static_assert(sizeof(T) <= sizeof(Board::mailbox));
    if (drives(from_rank)) std::memcpy(board_.mailbox.data(), &value, sizeof(T));
    barrier();
    std::memcpy(&value, board_.mailbox.data(), sizeof(T));
    barrier();
    return value;
  }

  // Together. A communicator of all ranks, which later tests of this world use too.
  Communicator& everyone();
  void drop_everyone();
  // Pageable memory in a host world, and device memory in a GPU world.
  Arena& arena() { return arena_; }

  // Equal on all workers, as long as they draw from it together.
  Random& random() { return random_; }
  // The placement's share of `usual`, at least `least`.
  size_t scaled(size_t usual, size_t least = 2) const {
    const auto share = size_t(std::ceil(double(usual) * std::min(1.0, placement_.share)));
    return std::min(usual, std::max(least, share));
  }
  // Together. The placement's share of the cases, or `part` of that share, in their order.
  template <typename Case>
  std::vector<Case> sample(const std::vector<Case>& cases, double part = 1) {
    size_t wanted = scaled(size_t(std::ceil(double(cases.size()) * part)));
    std::vector<Case> kept;
    for (size_t i = 0; i < cases.size(); ++i) {
      if (random_.below(cases.size() - i) < wanted - kept.size()) kept.push_back(cases[i]);
    }
    return kept;
  }

 private:
  Seat& seat_of(int rank) const { return board_.seats[rank / placement_.ranks_per_thread]; }

  Board& board_;
  const Placement& placement_;
  int index_;
  Random random_;
  std::deque<Rank> ranks_;
  Arena arena_;
  std::unique_ptr<Communicator> everyone_;
};

}  // namespace tutti::test

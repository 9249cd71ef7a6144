// Messages between the ranks of an island. A message stays in its sender's staging memory, from
// which the receiver's kernel reads it, or else goes to a flagged slot of the receiver's. Only
// notices pass through the memory here.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "control/session.h"
#include "transport/network.h"
#include "transport/shared_memory.h"

namespace tutti::cuda {

// Routes name ranks of the island. Messages are numbered from 1 on each.
class NearLinks {
 public:
  struct Notice {
    Label label;
    size_t offset;  // In the sender's staging memory.
  };

  // All ranks of the island construct theirs together.
  explicit NearLinks(Session& island);

  static constexpr uint64_t kDepth = 8;

  bool has_room(Route route, uint64_t depth) const noexcept;
  // Reserves the next number. Notices must be posted in that order.
  uint64_t reserve(Route route) noexcept { return ++reserved_[index_of(route)]; }
  uint64_t post(Route route, const Notice& notice) noexcept;
  uint64_t consumed(Route route) const noexcept;
  // A flagged message's notice goes ahead of it. This follows every message, for stall reports.
  void note_written(Route route) noexcept;

  uint64_t expect(Route route) noexcept { return ++expected_[index_of(route)]; }
  std::optional<Notice> peek(Route route, uint64_t number) const noexcept;
  bool is_written(Route route, uint64_t number) const noexcept;
  void release(Route route, uint64_t number) noexcept;

  // How many collectives a rank's kernels have started.
  std::atomic<uint64_t>& collectives_of(int rank) const noexcept;

 private:
  struct Queue;
  struct Counter;

  static size_t index_of(Route route) noexcept {
    return size_t(route.peer) * kLaneCount + size_t(route.lane);
  }
  Queue& queue(int sender, Route to) const noexcept;

  int rank_;
  size_t ranks_;
  std::shared_ptr<Mapping> memory_;
  std::vector<uint64_t> reserved_, expected_;
};

}  // namespace tutti::cuda

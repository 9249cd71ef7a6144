// A communicator's memory, mapped once per process and shared by the ranks there.
#pragma once

#include <bit>
#include <memory>
#include <vector>

#include "control/session.h"
#include "cuda/rank/placement.h"
#include "driver/handles.h"
#include "protocol/gpu_launch.h"
#include "transport/shared_memory.h"

namespace tutti::cuda {

struct PinnedMemory {
  Mapping mapping;
  driver::Pin pin;
};

// Whether `mine` is true on every rank.
bool all_agree(Session& session, bool mine);

// All ranks call the functions that take a session together. A process's lowest rank does its work.
class Arena {
 public:
  // Maps the mailboxes, as far as the placement asks and the driver allows.
  static std::shared_ptr<Arena> open(Session& session, std::span<const PeerInfo> peers,
                                     const Placement& placement);
  Arena(std::span<const PeerInfo> peers, int rank, const Placement& placement);

  // The ranks whose mailboxes this rank's GPU has mapped, and where.
  RankSet mapped_for(int rank) const noexcept;
  std::byte* gpu_mailbox(int rank) const noexcept;

  // Makes the rest of the memory, for a placement that may have lost some direct peers.
  void settle(Session& session, const Placement& placement);
  // Replaces any that it has allocated before.
  void allocate_states(Session& session, size_t plan_bytes);

  View view(int rank) const;  // For the current context.
  const Geometry& geometry() const noexcept { return geometry_; }
  Board& board() const noexcept { return *reinterpret_cast<Board*>(host_memory_->pin.get()); }
  // Null if no rank stages on its GPU.
  std::byte* gpu_staging() const noexcept { return staging_.range.get(); }
  const std::shared_ptr<PinnedMemory>& host_memory() const noexcept { return host_memory_; }
  bool has_several_ranks() const noexcept { return std::popcount(local_ranks_) > 1; }
  RankSet ranks_in_context_of(int rank) const noexcept { return ranks_of_context(peers_, rank); }

  // Every rank's kernels must have ended. Addresses stay reserved, so captured graphs work again
  // after resume.
  void suspend(Session& session);
  void resume(Session& session);

 private:
  // One piece of memory per rank, side by side.
  struct Stripes {
    size_t stride = 0;
    driver::AddressRange range;
    std::vector<driver::DeviceMapping> mappings;
    RankSet refused = 0;  // The owners whose piece no other GPU of this process could map.
  };

  bool leads(const Session& session) const noexcept;
  std::vector<int> devices_reaching(int owner) const;
  void share_host_memory(Session& session);
  void share(Session& session, Stripes& stripes, size_t stride);
  void map(Stripes& stripes, int owner, const driver::PhysicalMemory* memory, const Fd& descriptor);
  void share_staging(Session& session, const Placement& placement);

  std::vector<PeerInfo> peers_;
  Placement placement_;
  Geometry geometry_;
  RankSet local_ranks_;
  // The Board, then mailboxes and staging if some pair of ranks meets there.
  std::shared_ptr<PinnedMemory> host_memory_ = std::make_shared<PinnedMemory>();
  Stripes states_, mailboxes_, staging_;
};

}  // namespace tutti::cuda

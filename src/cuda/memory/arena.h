// A communicator's memory, mapped once per process and shared by the ranks there.
#pragma once

#include <bit>
#include <map>
#include <memory>
#include <vector>

#include "control/session.h"
#include "cuda/setup/placement.h"
#include "cuda/submit/crew.h"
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
  // Null if some process could not map a peer's GPU memory.
  static std::shared_ptr<Arena> open(Session& session, std::span<const Site> sites,
                                     const Placement& placement);
  Arena(std::span<const Site> sites, int rank, const Placement& placement);

  View view() const;  // For the current context.
  Board& board() const noexcept { return *reinterpret_cast<Board*>(host_memory_->pin.get()); }
  // The CPU's address, where mailboxes are in host memory.
  std::byte* host_mailbox(int rank) const noexcept;
  // Null if no rank stages on its GPU.
  std::byte* gpu_staging() const noexcept { return staging_.range.get(); }
  const std::shared_ptr<PinnedMemory>& host_memory() const noexcept { return host_memory_; }
  bool has_several_ranks() const noexcept { return std::popcount(local_ranks_) > 1; }
  Crew& crew_of(int rank) { return crews_.at(sites_[rank].context_id); }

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
  };

  bool leads(const Session& session) const noexcept;
  bool has_host_mailboxes() const noexcept { return mailboxes_.stride == 0; }
  std::vector<int> devices_reaching(int owner) const;
  bool connect(Session& session);
  void share_host_memory(Session& session);
  void allocate_states();
  bool share(Session& session, Stripes& stripes);

  std::vector<Site> sites_;
  Placement placement_;
  Geometry geometry_;
  RankSet local_ranks_;
  std::map<uint64_t, Crew> crews_;
  // The Board, then mailboxes and staging if they are not on the GPUs.
  std::shared_ptr<PinnedMemory> host_memory_ = std::make_shared<PinnedMemory>();
  Stripes states_, mailboxes_, staging_;
};

}  // namespace tutti::cuda

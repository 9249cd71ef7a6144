#include "cuda/memory/arena.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "base/weak_map.h"
#include "cuda/rank/geometry.h"

namespace tutti::cuda {
namespace {

constexpr size_t kBoardBytes = round_up(sizeof(Board), size_t{64} << 10);

}  // namespace

bool all_agree(Session& session, bool mine) {
  const std::vector<char> votes = session.all_gather(char(mine));
  return std::find(votes.begin(), votes.end(), 0) == votes.end();
}

std::shared_ptr<Arena> Arena::open(Session& session, std::span<const PeerInfo> peers,
                                   const Placement& placement) {
  static auto& mutex = *new std::mutex;
  static auto& arenas = *new WeakMap<uint64_t, Arena>;
  const int leader = std::countr_zero(ranks_of_process(peers, session.rank()));
  std::shared_ptr<Arena> arena;
  {
    const std::lock_guard lock(mutex);
    arena = arenas.find_or_make(peers[leader].serial, [&] {
      return std::make_shared<Arena>(peers, session.rank(), placement);
    });
  }
  arena->share(session, arena->mailboxes_, arena->geometry_.mailbox_bytes);
  session.barrier();
  return arena;
}

Arena::Arena(std::span<const PeerInfo> peers, int rank, const Placement& placement)
    : peers_(peers.begin(), peers.end()),
      placement_(placement),
      geometry_(lay_out_memory(placement)),
      local_ranks_(ranks_of_process(peers, rank)) {}

RankSet Arena::mapped_for(int rank) const noexcept {
  return (placement_.direct_peers[rank] & ~mailboxes_.refused) | ranks_of_context(peers_, rank);
}

std::byte* Arena::gpu_mailbox(int rank) const noexcept {
  return mailboxes_.range.get() + size_t(rank) * geometry_.mailbox_bytes;
}

// Those of this process.
std::vector<int> Arena::devices_reaching(int owner) const {
  const RankSet ranks = local_ranks_ & (placement_.direct_peers[owner] | only(owner));
  std::vector<int> devices;
  for (int rank = 0; rank < geometry_.ranks; ++rank) {
    const int device = peers_[rank].device;
    if (contains(ranks, rank) && std::count(devices.begin(), devices.end(), device) == 0) {
      devices.push_back(device);
    }
  }
  return devices;
}

bool Arena::leads(const Session& session) const noexcept {
  return session.rank() == std::countr_zero(local_ranks_);
}

void Arena::settle(Session& session, const Placement& placement) {
  if (leads(session)) placement_.direct_peers = placement.direct_peers;
  share_staging(session, placement);
  share_host_memory(session);
}

void Arena::share_staging(Session& session, const Placement& placement) {
  if (placement.uses_gpu_staging()) share(session, staging_, geometry_.staging_bytes);
  if (!all_agree(session, !leads(session) || staging_.refused == 0)) {
    fail(ncclUnhandledCudaError,
         "rank {}: a GPU could not map its peers' staging memory; NCCL_DEBUG=INFO shows why",
         session.rank());
  }
}

void Arena::share_host_memory(Session& session) {
  size_t bytes = kBoardBytes;
  if (placement_.uses_host_memory()) {
    bytes += (size_t{geometry_.mailbox_bytes} + geometry_.staging_bytes) * geometry_.ranks;
  }
  Fd memory;
  if (session.rank() == 0) memory = create_shared_memory("tutti-gpu", bytes);
  if (!placement_.one_process) memory = session.broadcast_descriptor(0, memory.get());
  if (!leads(session)) return;
  host_memory_->mapping = map_shared_memory(memory, bytes);
  host_memory_->pin = driver::pin(host_memory_->mapping.get(), bytes);
}

void Arena::allocate_states(Session& session, size_t plan_bytes) {
  const std::vector<size_t> sizes = session.all_gather(plan_bytes);
  if (leads(session)) {
    const size_t stride = round_up(
        geometry_.plans_at + *std::max_element(sizes.begin(), sizes.end()), driver::kPageBytes);
    states_.mappings.clear();
    states_.stride = stride;
    states_.range = driver::reserve_addresses(stride * geometry_.ranks);
    for (int rank = 0; rank < geometry_.ranks; ++rank) {
      if (!contains(local_ranks_, rank)) continue;
      const int device = peers_[rank].device;
      states_.mappings.push_back(
          driver::map_memory(driver::PhysicalMemory::create(device, stride, driver::Sharing::None),
                             states_.range.get() + rank * stride, {&device, 1}));
    }
  }
  session.barrier();
}

void Arena::share(Session& session, Stripes& stripes, size_t stride) {
  if (leads(session) && !stripes.range) {
    stripes.stride = stride;
    stripes.range = driver::reserve_addresses(stride * geometry_.ranks);
  }
  for (int owner = 0; owner < geometry_.ranks; ++owner) {
    std::optional<driver::PhysicalMemory> memory;
    if (leads(session) && contains(local_ranks_, owner)) {
      memory.emplace(driver::PhysicalMemory::create(peers_[owner].device, stride));
    }
    Fd descriptor;
    if (!placement_.one_process) {
      if (memory) descriptor = memory->export_descriptor();
      const int sender = std::countr_zero(ranks_of_process(peers_, owner));
      descriptor = session.broadcast_descriptor(sender, descriptor.get());
    }
    if (leads(session)) map(stripes, owner, memory ? &*memory : nullptr, descriptor);
  }
}

// `memory` is null for an owner in another process.
void Arena::map(Stripes& stripes, int owner, const driver::PhysicalMemory* memory,
                const Fd& descriptor) {
  const std::vector<int> devices = devices_reaching(owner);
  if (devices.empty()) return;
  std::byte* const address = stripes.range.get() + owner * stripes.stride;
  try {
    std::optional<driver::PhysicalMemory> imported;
    if (memory == nullptr)
      imported.emplace(driver::PhysicalMemory::import_from(descriptor, stripes.stride));
    stripes.mappings.push_back(
        driver::map_memory(imported ? *imported : *memory, address, devices));
  } catch (const Error& error) {
    log::info(log::Subsystem::Init, "The GPU memory of this host's rank {} cannot be mapped: {}",
              owner, error.what());
    stripes.refused |= only(owner);
    if (memory == nullptr) return;
    stripes.mappings.push_back(driver::map_memory(*memory, address, {&peers_[owner].device, 1}));
  }
}

View Arena::view(int rank) const {
  std::byte* const host_memory = driver::device_address(host_memory_->pin.get());
  View view{
      .states = states_.range.get(),
      .mailboxes = mailboxes_.range.get(),
      .staging = staging_.range.get(),
      .host_mailboxes = host_memory + kBoardBytes,
      .host_staging = host_memory + kBoardBytes + size_t{geometry_.mailbox_bytes} * geometry_.ranks,
      .board = reinterpret_cast<Board*>(host_memory),
      .indirect_peers = all_ranks(geometry_.ranks) & ~placement_.direct_peers[rank],
      .geometry = geometry_,
      .whole_ranks = placement_.whole_ranks,
      .system_scope = placement_.system_scope,
      .gated = placement_.gated,
      .spans_hosts = placement_.spans_hosts()};
  view.geometry.state_bytes = uint32_t(states_.stride);
  return view;
}

void Arena::suspend(Session& session) {
  if (leads(session)) staging_.mappings.clear();
  session.barrier();
}

void Arena::resume(Session& session) { share_staging(session, placement_); }

}  // namespace tutti::cuda

#include "cuda/memory/arena.h"

#include <algorithm>
#include <bit>
#include <mutex>

#include "base/error.h"
#include "base/log.h"

namespace tutti::cuda {
namespace {

constexpr size_t kBoardBytes = round_up(sizeof(Board), size_t{64} << 10);

}  // namespace

bool all_agree(Session& session, bool mine) {
  const std::vector<char> votes = session.all_gather(char(mine));
  return std::find(votes.begin(), votes.end(), 0) == votes.end();
}

std::shared_ptr<Arena> Arena::open(Session& session, std::span<const Site> sites,
                                   const Placement& placement) {
  static auto& mutex = *new std::mutex;
  static auto& arenas = *new std::map<uint64_t, std::weak_ptr<Arena>>;
  const int leader = std::countr_zero(ranks_of_process(sites, session.rank()));
  std::shared_ptr<Arena> arena;
  {
    const std::lock_guard lock(mutex);
    std::erase_if(arenas, [](const auto& entry) { return entry.second.expired(); });
    std::weak_ptr<Arena>& entry = arenas[sites[leader].serial];
    arena = entry.lock();
    if (!arena) entry = arena = std::make_shared<Arena>(sites, session.rank(), placement);
  }
  return arena->connect(session) ? arena : nullptr;
}

Arena::Arena(std::span<const Site> sites, int rank, const Placement& placement)
    : sites_(sites.begin(), sites.end()),
      placement_(placement),
      geometry_(lay_out_memory(int(sites.size()), placement)),
      local_ranks_(ranks_of_process(sites, rank)) {
  for (int peer = 0; peer < geometry_.ranks; ++peer) {
    if (!contains(local_ranks_, peer)) continue;
    const Site& site = sites[peer];
    crews_.try_emplace(site.context_id, ranks_of_context(sites, peer), geometry_, placement);
  }
  states_.stride = kStateBytes;
  if (!placement.in_host_memory && placement.relayed_ranks == 0) {
    mailboxes_.stride = geometry_.mailbox_bytes;
  }
  if (!placement.in_host_memory || !placement.direct_pairs.empty()) {
    staging_.stride = geometry_.staging_bytes;
  }
}

// Those of this process.
std::vector<int> Arena::devices_reaching(int owner) const {
  const RankSet ranks = placement_.direct_pairs.empty()
                            ? local_ranks_
                            : local_ranks_ & placement_.direct_pairs[owner];
  std::vector<int> devices;
  for (int rank = 0; rank < geometry_.ranks; ++rank) {
    const int device = sites_[rank].device;
    if (contains(ranks, rank) && std::count(devices.begin(), devices.end(), device) == 0) {
      devices.push_back(device);
    }
  }
  return devices;
}

std::byte* Arena::host_mailbox(int rank) const noexcept {
  return host_memory_->pin.get() + kBoardBytes + size_t(rank) * geometry_.mailbox_bytes;
}

bool Arena::leads(const Session& session) const noexcept {
  return session.rank() == std::countr_zero(local_ranks_);
}

bool Arena::connect(Session& session) {
  const bool mailboxes_mapped = share(session, mailboxes_);
  const bool staging_mapped = share(session, staging_);
  if (!all_agree(session, mailboxes_mapped && staging_mapped)) return false;
  share_host_memory(session);
  if (leads(session)) allocate_states();
  session.barrier();
  return true;
}

void Arena::share_host_memory(Session& session) {
  size_t bytes = kBoardBytes;
  if (has_host_mailboxes()) bytes += size_t{geometry_.mailbox_bytes} * geometry_.ranks;
  if (placement_.in_host_memory) bytes += size_t{geometry_.staging_bytes} * geometry_.ranks;
  Fd memory;
  if (session.rank() == 0) memory = create_shared_memory("tutti-gpu", bytes);
  if (!placement_.one_process) memory = session.broadcast_descriptor(0, memory.get());
  if (!leads(session)) return;
  host_memory_->mapping = map_shared_memory(memory, bytes);
  host_memory_->pin = driver::pin(host_memory_->mapping.get(), bytes);
}

void Arena::allocate_states() {
  states_.range = driver::reserve_addresses(kStateBytes * geometry_.ranks);
  for (int rank = 0; rank < geometry_.ranks; ++rank) {
    if (!contains(local_ranks_, rank)) continue;
    const int device = sites_[rank].device;
    states_.mappings.push_back(
        driver::map_memory(driver::PhysicalMemory::create(device, kStateBytes),
                           states_.range.get() + rank * kStateBytes, {&device, 1}));
  }
}

bool Arena::share(Session& session, Stripes& stripes) {
  if (stripes.stride == 0) return true;
  if (leads(session) && !stripes.range) {
    stripes.range = driver::reserve_addresses(stripes.stride * geometry_.ranks);
  }
  bool mapped = true;
  for (int owner = 0; owner < geometry_.ranks; ++owner) {
    std::optional<driver::PhysicalMemory> memory;
    if (leads(session) && contains(local_ranks_, owner)) {
      memory.emplace(driver::PhysicalMemory::create(sites_[owner].device, stripes.stride));
    }
    Fd descriptor;
    if (!placement_.one_process) {
      if (memory) descriptor = memory->export_descriptor();
      const int sender = std::countr_zero(ranks_of_process(sites_, owner));
      descriptor = session.broadcast_descriptor(sender, descriptor.get());
    }
    const std::vector<int> devices = devices_reaching(owner);
    if (!leads(session) || !mapped || devices.empty()) continue;
    try {
      if (!memory) memory.emplace(driver::PhysicalMemory::import_from(descriptor, stripes.stride));
      std::byte* address = stripes.range.get() + owner * stripes.stride;
      stripes.mappings.push_back(driver::map_memory(*memory, address, devices));
    } catch (const Error& error) {
      log::info(log::Subsystem::Init, "Rank {} cannot map the GPU memory of rank {}: {}",
                session.rank(), owner, error.what());
      mapped = false;
    }
  }
  return mapped;
}

View Arena::view() const {
  std::byte* host_memory = driver::device_address(host_memory_->pin.get());
  View view{.states = states_.range.get(),
            .mailboxes = mailboxes_.range.get(),
            .staging = staging_.range.get(),
            .board = reinterpret_cast<Board*>(host_memory),
            .geometry = geometry_,
            .system_scope = placement_.system_scope,
            .gated = placement_.gated,
            .relayed = placement_.relayed_ranks > 0,
            .has_direct_pairs = !placement_.direct_pairs.empty()};
  if (has_host_mailboxes()) view.mailboxes = host_memory + kBoardBytes;
  if (placement_.in_host_memory) {
    view.staging = view.mailboxes + size_t{geometry_.mailbox_bytes} * geometry_.ranks;
  }
  return view;
}

void Arena::suspend(Session& session) {
  if (leads(session)) staging_.mappings.clear();
  session.barrier();
}

void Arena::resume(Session& session) {
  if (!all_agree(session, share(session, staging_))) {
    fail(ncclUnhandledCudaError, "rank {}: the staging memory could not be mapped again",
         session.rank());
  }
}

}  // namespace tutti::cuda

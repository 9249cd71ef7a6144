#include "cuda/memory/regions.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "cuda/memory/allocations.h"

namespace tutti::cuda {
namespace {

struct RegionRequest {
  uint64_t base;
  uint64_t bytes;  // 0 asks to unmap.
};

std::optional<uint64_t> ask_peer(Session& session, int peer, RegionRequest request, int fd) {
  try {
    return session.request(peer, std::as_bytes(std::span(&request, 1)), fd);
  } catch (const Error& error) {
    log::info(log::Subsystem::Reg, "Rank {} did not take a registration: {}", peer, error.what());
    return std::nullopt;
  }
}

}  // namespace

uint64_t BorrowedRegions::serve(const Context& context, int from,
                                std::span<const std::byte> message, const Fd& fd) {
  RegionRequest request{};
  if (message.size() != sizeof request) fail(ncclInternalError, "a malformed registration request");
  std::memcpy(&request, message.data(), sizeof request);
  const driver::ContextScope scope(context.handle());
  const driver::RelaxedCapture relaxed;
  const std::lock_guard lock(mutex_);
  const std::pair key{from, request.base};
  mappings_.erase(key);
  if (request.bytes == 0) return 0;
  const int device = context.device();
  const auto entry = mappings_.try_emplace(
      key, driver::PhysicalMemory::import_from(fd, request.bytes), std::span(&device, 1));
  return uintptr_t(entry.first->second.range.get());
}

void OwnRegions::add(const void* buffer, size_t bytes) {
  const auto stage_it = [&](const char* reason) {
    log::info(log::Subsystem::Reg, "Rank {}: buffer {} stays staged, as {}", session_.rank(),
              buffer, reason);
  };
  if (const int16_t index = find(buffer, bytes); index >= 0) {
    ++entries_[index].registrations;
    return;
  }
  auto memory = find_allocation(buffer, bytes);
  if (!memory) return stage_it("only memory from ncclMemAlloc can be mapped by other processes");
  const auto index = size_t(
      std::find_if(entries_.begin(), entries_.end(), [](const Entry& e) { return !e.memory; }) -
      entries_.begin());
  if (index == kMaxRegions) return stage_it("the table of registered allocations is full");

  Region region{uintptr_t(memory->range.get()), memory->physical.bytes(), {}};
  if (!map_everywhere(*memory, region)) {
    unmap_everywhere(*memory);
    return stage_it("a peer could not map it");
  }
  publish(index, region);
  entries_.resize(std::max(entries_.size(), index + 1));
  by_base_[memory->range.get()] = int16_t(index);
  entries_[index] = {std::move(memory), 1, region.base_for[0]};
  log::info(log::Subsystem::Reg, "Rank {}: buffer {} is mapped by all peers, for zero-copy",
            session_.rank(), buffer);
}

void OwnRegions::add_for_graphs(const void* buffer, size_t bytes) {
  if (!find_allocation(buffer, bytes)) return;
  add(buffer, bytes);
  if (const int16_t index = find(buffer, bytes); index >= 0) entries_[index].serves_graphs = true;
  remove(buffer, bytes);
}

void OwnRegions::remove(const void* buffer, size_t bytes) {
  const int16_t index = find(buffer, bytes);
  if (index >= 0 && entries_[index].registrations > 0) --entries_[index].registrations;
}

void OwnRegions::unmap_unused() {
  for (size_t index = 0; index < entries_.size(); ++index) {
    Entry& entry = entries_[index];
    if (!entry.memory || entry.registrations > 0) continue;
    if (entry.serves_graphs && find_allocation(entry.memory->range.get(), 1)) continue;
    publish(index, {});
    unmap_everywhere(*entry.memory);
    log::info(log::Subsystem::Reg, "Rank {}: buffer {} is no longer mapped by its peers",
              session_.rank(), static_cast<const void*>(entry.memory->range.get()));
    by_base_.erase(entry.memory->range.get());
    entry = {};
  }
}

int16_t OwnRegions::find(const void* buffer, size_t bytes) const noexcept {
  const auto* start = static_cast<const std::byte*>(buffer);
  const auto entry = by_base_.lower_bound(start);
  if (entry == by_base_.end()) return kUnreachable;
  const size_t end = size_t(start - entry->first) + bytes;
  return end <= entries_[entry->second].memory->physical.bytes() ? entry->second : kUnreachable;
}

uint64_t OwnRegions::address_for_first_rank(const void* buffer) const noexcept {
  if (buffer == nullptr) return 0;
  const auto* start = static_cast<const std::byte*>(buffer);
  const auto entry = by_base_.lower_bound(start);
  return entries_[entry->second].base_for_first_rank + uint64_t(start - entry->first);
}

std::byte* OwnRegions::own_address(const void* first_ranks) const noexcept {
  for (const Entry& entry : entries_) {
    const uint64_t offset = uintptr_t(first_ranks) - entry.base_for_first_rank;
    if (entry.memory && offset < entry.memory->physical.bytes())
      return entry.memory->range.get() + offset;
  }
  return nullptr;
}

bool OwnRegions::map_everywhere(const driver::MappedMemory& memory, Region& region) {
  const Fd descriptor = memory.physical.export_descriptor();
  const uint64_t process = session_.member(session_.rank()).process_key;
  for (int peer = 0; peer < session_.size(); ++peer) {
    // Within the process, ncclMemAlloc has given access to every GPU that can have it.
    region.base_for[peer] =
        session_.member(peer).process_key == process
            ? region.base
            : ask_peer(session_, peer, {region.base, region.bytes}, descriptor.get()).value_or(0);
    if (region.base_for[peer] == 0) return false;
  }
  return true;
}

void OwnRegions::unmap_everywhere(const driver::MappedMemory& memory) {
  const uint64_t process = session_.member(session_.rank()).process_key;
  for (int peer = 0; peer < session_.size(); ++peer) {
    if (session_.member(peer).process_key == process) continue;
    ask_peer(session_, peer, {uintptr_t(memory.range.get()), 0}, -1);
  }
}

void OwnRegions::publish(size_t index, const Region& region) const {
  context_.upload(table_ + index, std::as_bytes(std::span(&region, 1)));
  context_.finish();
}

}  // namespace tutti::cuda

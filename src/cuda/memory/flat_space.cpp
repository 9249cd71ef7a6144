#include "cuda/memory/flat_space.h"

#include <algorithm>

#include "base/error.h"

namespace tutti::cuda {
namespace {

constexpr size_t kHandleBytes = sizeof(ncclWindow_vidmem);
constexpr size_t kEntriesPerTable = std::size(ncclDevCommWindowTable{}.entries);
constexpr size_t kTables = FlatSpace::kMostWindows / kEntriesPerTable;
constexpr size_t kTablesAt = FlatSpace::kMostWindows * kHandleBytes;
static_assert(kTablesAt + kTables * sizeof(ncclDevCommWindowTable) <= driver::kPageBytes);

driver::MappedMemory allocate_page(int device) {
  return {driver::PhysicalMemory::create(device, driver::kPageBytes), {&device, 1}};
}

}  // namespace

FlatSpace::FlatSpace(const Context& context, int slots, size_t slot_bytes)
    : context_(context),
      stride_(round_up(slot_bytes, kStrideUnit)),
      range_(driver::reserve_addresses(stride_ * size_t(slots))),
      directory_(allocate_page(context.device())) {
  for (size_t number = kMostWindows; number > 0; --number) free_numbers_.push_back(number - 1);
  std::vector<ncclDevCommWindowTable> tables(kTables);
  for (size_t index = 1; index < kTables; ++index) tables[index - 1].next = table() + index;
  context.upload(table(), std::as_bytes(std::span(tables)));
  context.finish();
}

std::byte* FlatSpace::address(int slot, size_t offset) const noexcept {
  return range_.get() + size_t(slot) * stride_ + offset;
}

ncclDevCommWindowTable* FlatSpace::table() const noexcept {
  return reinterpret_cast<ncclDevCommWindowTable*>(directory_.range.get() + kTablesAt);
}

ncclWindow_t FlatSpace::handle_of(size_t number) const noexcept {
  return reinterpret_cast<ncclWindow_t>(directory_.range.get() + number * kHandleBytes);
}

size_t FlatSpace::number_of(ncclWindow_t handle) const noexcept {
  return size_t(reinterpret_cast<std::byte*>(handle) - directory_.range.get()) / kHandleBytes;
}

std::shared_ptr<FlatSpace::Stretch> FlatSpace::find(
    std::span<const driver::PhysicalMemory> allocations, size_t lead) const {
  constexpr auto kHandle = &driver::PhysicalMemory::handle;
  for (const auto& [offset, weak] : by_offset_) {
    std::shared_ptr<Stretch> stretch = weak.lock();
    if (stretch && stretch->lead == lead &&
        std::ranges::equal(stretch->allocations, allocations, {}, kHandle, kHandle)) {
      return stretch;
    }
  }
  return nullptr;
}

size_t FlatSpace::find_room(size_t least, size_t bytes) const noexcept {
  for (const auto& [offset, weak] : by_offset_) {
    if (offset >= least + bytes) break;
    if (const auto stretch = weak.lock()) least = std::max(least, offset + stretch->bytes);
  }
  return least;
}

ncclWindow_t FlatSpace::add(std::shared_ptr<Stretch> stretch, const ncclWindow_vidmem& contents,
                            const void* own_base, size_t own_bytes) {
  if (free_numbers_.empty()) {
    fail(ncclInvalidUsage, "it has {} windows, the limit of a communicator", kMostWindows);
  }
  const size_t number = free_numbers_.back();
  ncclWindow_t handle = handle_of(number);
  context_.upload(handle, std::as_bytes(std::span(&contents, 1)));
  list(number, own_base, own_bytes);
  std::erase_if(by_offset_, [](const auto& entry) { return entry.second.expired(); });
  by_offset_[stretch->offset] = stretch;
  windows_.emplace(handle, std::move(stretch));
  free_numbers_.pop_back();
  return handle;
}

void FlatSpace::remove(ncclWindow_t handle) {
  windows_.erase(handle);
  free_numbers_.push_back(number_of(handle));
}

void FlatSpace::list(size_t number, const void* base, size_t bytes) const {
  auto* const place = &table()[number / kEntriesPerTable].entries[number % kEntriesPerTable];
  const std::remove_pointer_t<decltype(place)> entry{uintptr_t(base), bytes, handle_of(number)};
  context_.upload(place, std::as_bytes(std::span(&entry, 1)));
  context_.finish();
}

}  // namespace tutti::cuda

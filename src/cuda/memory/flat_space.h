// One rank's view of its LSA team's windows: a range of addresses with a slot for each rank, in
// which a window has the same offset in every slot.
#pragma once

#include <nccl_device.h>

#include <map>
#include <memory>
#include <vector>

#include "cuda/rank/context.h"
#include "driver/handles.h"

namespace tutti::cuda {

// Its functions expect the context to be current.
class FlatSpace {
 public:
  static constexpr size_t kStrideUnit = size_t{1} << 32;
  static constexpr size_t kMostWindows = 8192;

  // The part of each slot that some allocations take. Windows in the same ones share it, as an
  // allocator's pool may be most of a GPU's memory.
  struct Stretch {
    size_t offset = 0, bytes = 0;
    size_t lead = 0;  // How far into it this rank's allocations begin.
    std::vector<driver::PhysicalMemory> allocations = {};  // Held, so no other gets their handles.
    std::vector<driver::DeviceMapping> mappings = {};
  };

  // Each slot has at least `slot_bytes`.
  FlatSpace(const Context& context, int slots, size_t slot_bytes);

  size_t stride() const noexcept { return stride_; }
  std::byte* address(int slot, size_t offset) const noexcept;
  ncclDevCommWindowTable* table() const noexcept;
  size_t windows() const noexcept { return windows_.size(); }
  bool has(ncclWindow_t handle) const noexcept { return windows_.contains(handle); }

  std::shared_ptr<Stretch> find(std::span<const driver::PhysicalMemory> allocations,
                                size_t lead) const;
  // The lowest offset from `least` on at which so many bytes are free. They may not fit the slot.
  size_t find_room(size_t least, size_t bytes) const noexcept;
  // Gives the window a handle, and lists it in the table as `own_bytes` from `own_base` on.
  ncclWindow_t add(std::shared_ptr<Stretch> stretch, const ncclWindow_vidmem& contents,
                   const void* own_base, size_t own_bytes);
  void unlist(ncclWindow_t handle) const { list(number_of(handle), nullptr, 0); }
  void remove(ncclWindow_t handle);

 private:
  ncclWindow_t handle_of(size_t number) const noexcept;
  size_t number_of(ncclWindow_t handle) const noexcept;
  void list(size_t number, const void* base, size_t bytes) const;

  const Context& context_;
  size_t stride_;
  driver::AddressRange range_;
  driver::MappedMemory directory_;  // What the handles point to, and then the table.
  std::vector<size_t> free_numbers_;
  std::map<ncclWindow_t, std::shared_ptr<Stretch>> windows_;
  std::map<size_t, std::weak_ptr<Stretch>> by_offset_;
};

}  // namespace tutti::cuda

// One rank's view of its LSA team's windows: a range of addresses with a slot for each rank, in
// which a window has the same offset in every slot.
#pragma once

#include <nccl_device.h>

#include <map>
#include <vector>

#include "cuda/setup/context.h"
#include "driver/handles.h"

namespace tutti::cuda {

// Its functions expect the context to be current.
class FlatSpace {
 public:
  static constexpr size_t kStrideUnit = size_t{1} << 32;
  static constexpr size_t kMostWindows = 8192;

  // The part of each slot that a window's memory takes.
  struct Stretch {
    size_t offset = 0, bytes = 0;
    std::vector<driver::DeviceMapping> mappings = {};
  };

  // Each slot has at least `slot_bytes`.
  FlatSpace(const Context& context, int slots, size_t slot_bytes);

  size_t stride() const noexcept { return stride_; }
  std::byte* address(int slot, size_t offset) const noexcept;
  ncclDevCommWindowTable* table() const noexcept;
  bool is_empty() const noexcept { return windows_.empty(); }
  bool has(ncclWindow_t handle) const noexcept { return windows_.contains(handle); }

  // The lowest offset from `least` on at which so many bytes are free. They may not fit the slot.
  size_t find_room(size_t least, size_t bytes) const noexcept;
  // Gives the window a handle, and lists it in the table as `own_bytes` from `own_base` on.
  ncclWindow_t add(Stretch stretch, const ncclWindow_vidmem& contents, const void* own_base,
                   size_t own_bytes);
  void remove(ncclWindow_t handle);

 private:
  ncclWindow_t handle_of(size_t number) const noexcept;
  void list(size_t number, const void* base, size_t bytes) const;

  const Context& context_;
  size_t stride_;
  driver::AddressRange range_;
  driver::MappedMemory directory_;  // What the handles point to, and then the table.
  std::vector<size_t> free_numbers_;
  std::map<ncclWindow_t, Stretch> windows_;
  std::map<size_t, size_t> taken_;  // From where a stretch begins to where it ends.
};

}  // namespace tutti::cuda

// Making and ending windows, and the addresses in them.
#pragma once

#include <optional>

#include "comm/communicator.h"

namespace tutti::comm {

// The size of a rank's LSA team, which is 1 where there is no symmetric memory.
int lsa_size(const Communicator& comm) noexcept;

// Where there is symmetric memory this is a job, which the ranks of a host do together.
ncclResult_t register_window(Communicator& comm, void* buffer, size_t bytes, int flags,
                             ncclWindow_t* result);

// A window of a device communicator, as the calls that take no communicator need it.
struct DeviceWindow {
  SymmetricWindow memory;
  size_t bytes;
  int lsa_size, world_size;
};

// These keep the process's list of them. Finding throws unless the window's peers are mapped.
void list_device_window(const void* handle, DeviceWindow window);
void unlist_device_window(const void* handle) noexcept;
DeviceWindow find_device_window(const void* handle);

}  // namespace tutti::comm

// The ncclDevComm of each NCCL release. A program's kernels read the one that it was built with.
#pragma once

#include <nccl_device.h>

namespace tutti::comm {

bool knows_dev_comm_of(unsigned version) noexcept;
// In these releases, every barrier of a device communicator comes from one handle.
bool has_one_barrier_handle(unsigned version) noexcept;

// Writes `comm` to the program's memory, in the layout of `comm.version`.
void write_dev_comm(const ncclDevComm& comm, void* target) noexcept;
// From the layout of any release that write_dev_comm knows.
ncclWindow_t resource_window_of(const void* dev_comm) noexcept;

}  // namespace tutti::comm

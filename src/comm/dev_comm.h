// An ncclDevComm: a communicator as the program's own kernels see it.
#pragma once

#include <nccl_device.h>

#include "comm/communicator.h"

namespace tutti::comm {

size_t bytes_of_barriers(int barriers, int ranks) noexcept;

// Both structures are in the layout of the release that `requirements` names. It is a job, which
// the ranks of a host do together.
ncclResult_t create_dev_comm(Communicator& comm, const ncclDevCommRequirements& requirements,
                             void* result);
void destroy_dev_comm(Communicator& comm, const void* dev_comm);

}  // namespace tutti::comm

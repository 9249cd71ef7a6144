// Entry points that prepare a program's own kernels: device communicators, and peers' addresses.
#include <nccl_device.h>

#include "api/boundary.h"
#include "comm/dev_comm.h"
#include "comm/handle.h"
#include "comm/windows.h"

namespace tutti::api {
namespace {

constexpr size_t kLineBytes = 16;  // Of LLA2A. Half of it is data.

// `lsa_rank_of` gives a rank that may be outside the team, which has no address.
template <typename Place>
ncclResult_t find_address(const char* call, ncclWindow_t handle, size_t offset, void** result,
                          const Place& lsa_rank_of) noexcept {
  return at_c_boundary(call, Role::Query, [&] {
    required(result, "outPtr") = nullptr;
    const comm::DeviceWindow window = comm::find_device_window(handle);
    const int rank = lsa_rank_of(window);
    if (offset >= window.bytes) {
      fail(ncclInvalidArgument, "offset {} is outside the window, which has {} bytes", offset,
           window.bytes);
    }
    if (rank < 0 || rank >= window.lsa_size) return;
    *result = window.memory.address(rank, offset);
  });
}

int checked_rank(const char* argument, int rank, int ranks) {
  if (rank < 0 || rank >= ranks) {
    fail(ncclInvalidArgument, "{} {} is outside 0 to {}", argument, rank, ranks - 1);
  }
  return rank;
}

int no_rank(const comm::DeviceWindow& /*window*/) { return -1; }

void check_counts(const char* names, int first, int second) {
  if (first >= 0 && second >= 0) return;
  fail(ncclInvalidArgument, "{} are {} and {}; neither may be negative", names, first, second);
}

ncclDevResourceRequirements buffer_of(size_t bytes, ncclDevResourceHandle& handle) {
  return {nullptr, bytes, kLineBytes, &handle, 0, 0, nullptr, nullptr};
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclDevCommCreate)
ncclResult_t ncclDevCommCreate(ncclComm_t handle, const ncclDevCommRequirements* requirements,
                               ncclDevComm* result) {
  TUTTI_HAND_BACK(ncclDevCommCreate, handle, requirements, result);
  return at_c_boundary(__func__, Role::Work, [&] {
    const comm::Visit owner(handle);
    owner->require_usable(comm::Communicator::Suspended);
    return comm::create_dev_comm(*owner, required(requirements, "reqs"),
                                 &required(result, "outDevComm"));
  });
}

TUTTI_WITH_TWIN(ncclDevCommDestroy)
ncclResult_t ncclDevCommDestroy(ncclComm_t handle, const ncclDevComm* dev_comm) {
  TUTTI_HAND_BACK(ncclDevCommDestroy, handle, dev_comm);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit owner(handle);
    if (owner->is(comm::Communicator::Inherited)) return;
    owner->require_started();
    comm::destroy_dev_comm(*owner, &required(dev_comm, "devComm"));
  });
}

TUTTI_WITH_TWIN(ncclGetLsaDevicePointer)
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t handle, size_t offset, int rank, void** result) {
  TUTTI_HAND_BACK(ncclGetLsaDevicePointer, handle, offset, rank, result);
  return find_address(__func__, handle, offset, result, [&](const comm::DeviceWindow& window) {
    return checked_rank("lsaRank", rank, window.lsa_size);
  });
}

TUTTI_WITH_TWIN(ncclGetPeerDevicePointer)
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t handle, size_t offset, int peer, void** result) {
  TUTTI_HAND_BACK(ncclGetPeerDevicePointer, handle, offset, peer, result);
  return find_address(__func__, handle, offset, result, [&](const comm::DeviceWindow& window) {
    const ncclWindow_vidmem& own = window.memory.contents;
    return own.lsaRank + checked_rank("peer", peer, window.world_size) - own.worldRank;
  });
}

TUTTI_WITH_TWIN(ncclGetLsaMultimemDevicePointer)
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t handle, size_t offset, void** result) {
  TUTTI_HAND_BACK(ncclGetLsaMultimemDevicePointer, handle, offset, result);
  return find_address(__func__, handle, offset, result, no_rank);
}

TUTTI_WITH_TWIN(ncclGetMultimemDevicePointer)
ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t handle, size_t offset,
                                          ncclMultimemHandle multimem, void** result) {
  TUTTI_HAND_BACK(ncclGetMultimemDevicePointer, handle, offset, multimem, result);
  return find_address(__func__, handle, offset, result, no_rank);
}

TUTTI_WITH_TWIN(ncclLsaBarrierCreateRequirement)
ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam team, int barriers,
                                             ncclLsaBarrierHandle* handle,
                                             ncclDevResourceRequirements* requirement) {
  TUTTI_HAND_BACK(ncclLsaBarrierCreateRequirement, team, barriers, handle, requirement);
  return at_c_boundary(__func__, Role::Query, [&] {
    check_counts("nBarriers and the team's nRanks", barriers, team.nRanks);
    required(handle, "outHandle").nBarriers = barriers;
    required(requirement, "outReq") =
        buffer_of(comm::bytes_of_barriers(barriers, team.nRanks), handle->bufHandle);
  });
}

TUTTI_WITH_TWIN(ncclLLA2ACreateRequirement)
ncclResult_t ncclLLA2ACreateRequirement(int blocks, int slots, ncclLLA2AHandle* handle,
                                        ncclDevResourceRequirements* requirement) {
  TUTTI_HAND_BACK(ncclLLA2ACreateRequirement, blocks, slots, handle, requirement);
  return at_c_boundary(__func__, Role::Query, [&] {
    check_counts("nBlocks and nSlots", blocks, slots);
    const size_t lines = size_t(blocks) * (1 + 2 * size_t(slots));
    if (lines > UINT32_MAX) {
      fail(ncclInvalidArgument, "{} blocks of {} slots take over 64 GiB", blocks, slots);
    }
    required(handle, "outHandle").nSlots = uint32_t(slots);
    required(requirement, "outReq") = buffer_of(lines * kLineBytes, handle->bufHandle);
  });
}

// For bad arguments it gives -1, which ncclLLA2ACreateRequirement refuses.
TUTTI_WITH_TWIN(ncclLLA2ACalcSlots)
int ncclLLA2ACalcSlots(int elements, int element_bytes) {
  TUTTI_HAND_BACK(ncclLLA2ACalcSlots, elements, element_bytes);
  const int64_t slots = elements * ((int64_t{element_bytes} + 7) / 8);
  return elements < 0 || element_bytes < 0 || slots > INT_MAX ? -1 : int(slots);
}

}  // extern "C"
}  // namespace tutti::api

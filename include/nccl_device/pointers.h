// How a kernel finds its teams, and the addresses of windows and of requested buffers.
#ifndef NCCL_DEVICE_POINTERS_H_
#define NCCL_DEVICE_POINTERS_H_

#include "nccl_device/host.h"

#define NCCL_DEVICE_INLINE __device__ __forceinline__

NCCL_DEVICE_INLINE ncclTeam ncclTeamWorld(const ncclDevComm& comm) {
  return {comm.nRanks, comm.rank, 1};
}
NCCL_DEVICE_INLINE ncclTeam ncclTeamLsa(const ncclDevComm& comm) {
  return {comm.lsaSize, comm.lsaRank, 1};
}
NCCL_DEVICE_INLINE ncclTeam ncclTeamRail(const ncclDevComm& comm) {
  return {comm.nRanks / comm.lsaSize, comm.rank / comm.lsaSize, comm.lsaSize};
}

namespace tutti_device {

// How many ranks of the world lie from the caller to a member of its team.
NCCL_DEVICE_INLINE int distance_to(ncclTeam team, int member) {
  return (member - team.rank) * team.stride;
}

NCCL_DEVICE_INLINE char* in_slot(char* first, uint32_t stride_4g, int lsa_rank) {
  return first + (uint64_t(stride_4g) * uint32_t(lsa_rank) << 32);
}

}  // namespace tutti_device

NCCL_DEVICE_INLINE int ncclTeamRankToWorld(const ncclDevComm& comm, ncclTeam team, int rank) {
  return comm.rank + tutti_device::distance_to(team, rank);
}
NCCL_DEVICE_INLINE int ncclTeamRankToLsa(const ncclDevComm& comm, ncclTeam team, int rank) {
  return comm.lsaRank + tutti_device::distance_to(team, rank);
}

// ---- Windows. A peer must be in the caller's LSA team ----

NCCL_DEVICE_INLINE void* ncclGetLsaPointer(ncclWindow_t window, size_t offset, int lsaRank) {
  return tutti_device::in_slot(window->lsaFlatBase, window->stride4G, lsaRank) + offset;
}
NCCL_DEVICE_INLINE void* ncclGetLocalPointer(ncclWindow_t window, size_t offset) {
  return ncclGetLsaPointer(window, offset, window->lsaRank);
}
NCCL_DEVICE_INLINE void* ncclGetPeerPointer(ncclWindow_t window, size_t offset, int worldRank) {
  return ncclGetLsaPointer(window, offset, window->lsaRank + worldRank - window->worldRank);
}
NCCL_DEVICE_INLINE void* ncclGetPeerPointer(ncclWindow_t window, size_t offset, ncclTeam team,
                                            int peer) {
  return ncclGetLsaPointer(window, offset, window->lsaRank + tutti_device::distance_to(team, peer));
}

// The window that holds an address of the caller's own, or null.
template <typename Coop>
NCCL_DEVICE_INLINE ncclWindow_t ncclFindWindow(Coop, const ncclDevComm& comm, const void* pointer) {
  for (const ncclDevCommWindowTable* table = comm.windowTable; table; table = table->next) {
    for (const auto& entry : table->entries) {
      if (reinterpret_cast<uintptr_t>(pointer) - entry.base < entry.size) return entry.window;
    }
  }
  return nullptr;
}

// ---- The buffers that ncclDevResourceRequirements asked for ----

NCCL_DEVICE_INLINE size_t ncclGetResourceBufferOffset(ncclDevResourceHandle buffer) {
  return size_t(buffer) * 128;
}
NCCL_DEVICE_INLINE void* ncclGetResourceBufferLsaPointer(const ncclDevComm& comm,
                                                         ncclDevResourceHandle buffer,
                                                         int lsaRank) {
  const auto& window = comm.resourceWindow_inlined;
  return tutti_device::in_slot(window.lsaFlatBase, window.stride4G, lsaRank) +
         ncclGetResourceBufferOffset(buffer);
}
NCCL_DEVICE_INLINE void* ncclGetResourceBufferLocalPointer(const ncclDevComm& comm,
                                                           ncclDevResourceHandle buffer) {
  return ncclGetResourceBufferLsaPointer(comm, buffer, comm.lsaRank);
}
NCCL_DEVICE_INLINE void* ncclGetResourceBufferPeerPointer(const ncclDevComm& comm,
                                                          ncclDevResourceHandle buffer,
                                                          ncclTeam team, int peer) {
  return ncclGetResourceBufferLsaPointer(comm, buffer, ncclTeamRankToLsa(comm, team, peer));
}

#endif

// How kernels of different ranks wait for each other: barriers, and a small all-to-all. A wait also
// ends, with nothing received, once the program has aborted or revoked the communicator.
#ifndef NCCL_DEVICE_SESSIONS_H_
#define NCCL_DEVICE_SESSIONS_H_

#include <string.h>

#include <cuda/atomic>

#include "nccl_device/pointers.h"

// ---- The threads that make a call together ----

struct ncclCoopThread {
  NCCL_DEVICE_INLINE int thread_rank() const { return 0; }
  NCCL_DEVICE_INLINE int size() const { return 1; }
  NCCL_DEVICE_INLINE void sync() const {}
};

struct ncclCoopWarp {
  NCCL_DEVICE_INLINE int thread_rank() const { return int(threadIdx.x % 32); }
  NCCL_DEVICE_INLINE int size() const { return 32; }
  NCCL_DEVICE_INLINE void sync() const { __syncwarp(); }
};

struct ncclCoopCta {
  NCCL_DEVICE_INLINE int thread_rank() const { return int(threadIdx.x); }
  NCCL_DEVICE_INLINE int size() const { return int(blockDim.x); }
  NCCL_DEVICE_INLINE void sync() const { __syncthreads(); }
};

struct ncclTeamTagLsa {};

namespace tutti_device {

template <typename Word>
using Flag = cuda::atomic_ref<Word, cuda::thread_scope_system>;

template <typename Condition>
NCCL_DEVICE_INLINE void wait_until(const ncclDevComm& comm, Condition holds) {
  constexpr uint32_t kPollsPerLook = 1024;  // The abort flag is in host memory, and slow to read.
  for (uint32_t polls = 1; !holds(); ++polls) {
    if (polls % kPollsPerLook == 0 &&
        Flag<uint32_t>(*comm.abortFlag).load(cuda::memory_order_relaxed) != 0) {
      return;
    }
  }
}

}  // namespace tutti_device

// One of a handle's barriers, which one group of threads on each rank of a team uses.
template <typename Coop>
class ncclLsaBarrierSession {
 public:
  NCCL_DEVICE_INLINE ncclLsaBarrierSession(Coop coop, const ncclDevComm& comm, ncclTeam team,
                                           ncclLsaBarrierHandle handle, uint32_t index)
      : coop_(coop), comm_(comm), team_(team), handle_(handle), index_(index), passed_(kept()) {}
  // One of those that lsaBarrierCount asked for.
  NCCL_DEVICE_INLINE ncclLsaBarrierSession(Coop coop, const ncclDevComm& comm, ncclTeamTagLsa,
                                           uint32_t index)
      : ncclLsaBarrierSession(coop, comm, ncclTeamLsa(comm), comm.lsaBarrier, index) {}
  ncclLsaBarrierSession(const ncclLsaBarrierSession&) = delete;
  NCCL_DEVICE_INLINE ~ncclLsaBarrierSession() {
    if (coop_.thread_rank() == 0) kept() = passed_;
    coop_.sync();
  }

  NCCL_DEVICE_INLINE void arrive(Coop, cuda::memory_order order) {
    coop_.sync();
    const bool releases =
        order != cuda::memory_order_relaxed && order != cuda::memory_order_acquire;
    for (int peer = coop_.thread_rank(); peer < team_.nRanks; peer += coop_.size()) {
      if (peer == team_.rank) continue;
      arrivals(peer, team_.rank)
          .store(passed_ + 1, releases ? cuda::memory_order_release : cuda::memory_order_relaxed);
    }
  }

  NCCL_DEVICE_INLINE void wait(Coop, cuda::memory_order order) {
    const bool acquires =
        order != cuda::memory_order_relaxed && order != cuda::memory_order_release;
    const auto load_order = acquires ? cuda::memory_order_acquire : cuda::memory_order_relaxed;
    ++passed_;
    for (int peer = coop_.thread_rank(); peer < team_.nRanks; peer += coop_.size()) {
      if (peer == team_.rank) continue;
      const auto count = arrivals(team_.rank, peer);
      tutti_device::wait_until(comm_,
                               [&] { return int32_t(count.load(load_order) - passed_) >= 0; });
    }
    coop_.sync();
  }

  NCCL_DEVICE_INLINE void sync(Coop coop, cuda::memory_order order) {
    arrive(coop, order);
    wait(coop, order);
  }

 private:
  // The words lie as in NCCL, so kernels that were built with either header can meet.
  NCCL_DEVICE_INLINE uint32_t* words_of(int rank) const {
    return static_cast<uint32_t*>(
        ncclGetResourceBufferPeerPointer(comm_, handle_.bufHandle, team_, rank));
  }
  NCCL_DEVICE_INLINE uint32_t& kept() const {
    return words_of(team_.rank)[handle_.nBarriers + index_];
  }
  NCCL_DEVICE_INLINE tutti_device::Flag<uint32_t> arrivals(int at, int of) const {
    return tutti_device::Flag<uint32_t>(
        words_of(at)[3 * handle_.nBarriers + index_ * team_.nRanks + of]);
  }

  Coop coop_;
  const ncclDevComm& comm_;
  ncclTeam team_;
  ncclLsaBarrierHandle handle_;
  uint32_t index_;
  uint32_t passed_;  // How often this barrier has opened. kept() holds it between sessions.
};

// Sends small values to slots at the peers, in one trip and with no fence: every 4 bytes travel
// with the number of their epoch. In each epoch, a rank must send to and receive from every peer.
template <typename Coop>
class ncclLLA2ASession {
 public:
  // `maxElts` is what ncclLLA2ACalcSlots was given.
  NCCL_DEVICE_INLINE ncclLLA2ASession(Coop coop, const ncclDevComm& comm, ncclTeam team,
                                      ncclLLA2AHandle handle, uint32_t block, int maxElts)
      : coop_(coop), comm_(comm), team_(team), handle_(handle), block_(block), pitch_(maxElts) {
    epoch_ = kept() + kFirstEpoch;
  }
  ncclLLA2ASession(const ncclLLA2ASession&) = delete;
  NCCL_DEVICE_INLINE ~ncclLLA2ASession() {
    if (coop_.thread_rank() == 0) kept() = epoch_ - kFirstEpoch;
    coop_.sync();
  }

  template <typename T>
  NCCL_DEVICE_INLINE void send(int peer, int slot, T value) {
    uint32_t words[(sizeof(T) + 7) / 8 * 2] = {};
    memcpy(words, &value, sizeof value);
    for (int word = 0; word < int(sizeof words / 4); ++word) {
      place_of(peer, slot, word)
          .store(uint64_t(epoch_) << 32 | words[word], cuda::memory_order_relaxed);
    }
  }

  template <typename T>
  NCCL_DEVICE_INLINE void bcast(int slot, T value) {
    for (int step = 0; step < team_.nRanks; ++step) {
      send((team_.rank + step) % team_.nRanks, slot, value);
    }
  }

  template <typename T>
  NCCL_DEVICE_INLINE T recv(int slot) {
    uint32_t words[(sizeof(T) + 3) / 4];
    for (int word = 0; word < int(sizeof words / 4); ++word) {
      const auto place = place_of(team_.rank, slot, word);
      tutti_device::wait_until(comm_, [&] {
        const uint64_t seen = place.load(cuda::memory_order_relaxed);
        words[word] = uint32_t(seen);
        return seen >> 32 == epoch_;
      });
    }
    T value;
    memcpy(&value, words, sizeof value);
    return value;
  }

  NCCL_DEVICE_INLINE void endEpoch(Coop) {
    coop_.sync();
    // Before the numbers wrap, both sets of slots are cleared of the old ones.
    if (epoch_ >= UINT32_MAX - 1) {
      for (uint32_t slot = coop_.thread_rank(); slot < handle_.nSlots; slot += coop_.size()) {
        for (int word = 0; word < 2; ++word) {
          place_of(team_.rank, int(slot), word).store(0, cuda::memory_order_relaxed);
        }
      }
      __threadfence_system();
      coop_.sync();
    }
    epoch_ = epoch_ == UINT32_MAX ? kFirstEpoch : epoch_ + 1;
  }

 private:
  static constexpr uint32_t kFirstEpoch = 2;

  // As in NCCL, a block has a line of 16 bytes for its count, and a set of slots for even epochs
  // and one for odd ones.
  NCCL_DEVICE_INLINE uint64_t* lines_of(int rank) const {
    void* buffer = ncclGetResourceBufferPeerPointer(comm_, handle_.bufHandle, team_, rank);
    return static_cast<uint64_t*>(buffer) + 2 * size_t(block_) * (1 + 2 * handle_.nSlots);
  }
  NCCL_DEVICE_INLINE uint32_t& kept() const {
    return *reinterpret_cast<uint32_t*>(lines_of(team_.rank));
  }
  NCCL_DEVICE_INLINE tutti_device::Flag<uint64_t> place_of(int rank, int slot, int word) const {
    const size_t line = 1 + epoch_ % 2 * handle_.nSlots + slot + word / 2 * pitch_;
    return tutti_device::Flag<uint64_t>(lines_of(rank)[2 * line + word % 2]);
  }

  Coop coop_;
  const ncclDevComm& comm_;
  ncclTeam team_;
  ncclLLA2AHandle handle_;
  uint32_t block_;
  int pitch_;
  uint32_t epoch_;
};

#endif

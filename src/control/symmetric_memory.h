// GPU memory that the ranks of an LSA team map side by side, so that a program's own kernels reach
// it with loads and stores. The team is a run of ranks on one host whose GPUs all reach each other.
#pragma once

#include <nccl_device.h>

#include <cstddef>
#include <string>
#include <vector>

namespace tutti {

inline constexpr char kNoSymmetricMemory[] =
    "its ranks form no equal runs of GPUs that reach each other, or NCCL_P2P_DISABLE or "
    "NCCL_WIN_ENABLE forbids it";

// Of one-sided calls on GPUs.
inline constexpr int kGpuSignalContexts = 16;
inline constexpr int kGpuSignalsPerContext = 64;

struct SymmetricWindow {
  std::byte* address(int team_rank, size_t offset) const noexcept {
    return reinterpret_cast<std::byte*>(contents.lsaFlatBase) +
           (size_t(team_rank) * contents.stride4G << 32) + offset;
  }

  ncclWindow_t handle = nullptr;  // In GPU memory. It is null if there is an obstacle.
  ncclWindow_vidmem contents = {};
  std::vector<size_t> bytes = {};  // On each rank of the team.
  std::string obstacle = {};       // Why the team could not map the memory.
};

class SymmetricMemory {
 public:
  virtual ~SymmetricMemory() = default;

  virtual int team_size() const noexcept = 0;  // Equal on all ranks.

  // The ranks of a host call these in one order. All get a window, or all get the same obstacle.
  virtual SymmetricWindow add(void* buffer, size_t bytes, int flags) = 0;
  virtual SymmetricWindow add_zeroed(size_t bytes) = 0;
  // This waits for no peer. It gives false for a handle from elsewhere.
  virtual bool remove(ncclWindow_t handle) = 0;
  // The counters of one-sided calls come with the first window that add() makes.
  virtual bool has_signals() const noexcept = 0;

  // Addresses for an ncclDevComm, once there has been a window.
  virtual ncclDevCommWindowTable* window_table() const noexcept = 0;
  virtual uint32_t* abort_flag() const noexcept = 0;
};

}  // namespace tutti

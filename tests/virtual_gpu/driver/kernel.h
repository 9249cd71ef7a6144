// The kernels, which the build has compiled as host C++ into a library beside this one.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "virtual_gpu/device/hardware.h"

namespace vgpu {

inline constexpr size_t kMostSharedBytes = size_t{227} << 10;

struct Kernel {
  std::string name;
  void (*body)(const void* argument);
  KernelTraits traits;

  static std::optional<Kernel> find(const std::string& name);
  // Where a block's extern __shared__ array starts, after the static variables of all kernels.
  static size_t dynamic_shared_offset();
  // The kernel is taken to use all the registers that its __launch_bounds__ allow.
  int blocks_per_multiprocessor(int threads, size_t shared_bytes) const;
};

struct Launch {
  const Kernel* kernel;
  Index grid, block;
  size_t shared_bytes;
  bool may_start_early;  // Programmatic dependent launch.
  std::vector<std::byte> argument;

  uint64_t blocks() const { return uint64_t{grid.x} * grid.y * grid.z; }
  int threads() const { return int(block.x * block.y * block.z); }
};

}  // namespace vgpu

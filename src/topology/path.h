// How far apart two devices are, in NCCL's words.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/settings.h"

namespace tutti::topology {

// The nearest first.
enum class Path : uint8_t {
  Loc,  // The same device.
  Nvl,  // NVLink, directly or through NVSwitches.
  Pix,  // At most one PCIe switch.
  Pxb,  // Several PCIe switches.
  Phb,  // Through a CPU.
  Sys,  // Between NUMA nodes, or unknown.
};

constexpr const char* name_of(Path path) noexcept {
  constexpr const char* kNames[] = {"LOC", "NVL", "PIX", "PXB", "PHB", "SYS"};
  return kNames[size_t(path)];
}

// NCCL also has levels between these paths. Each allows what the path below it does.
constexpr Path farthest_path(PathLevel level) noexcept {
  using enum Path;
  constexpr Path kPaths[] = {Loc, Nvl, Nvl, Nvl, Pix, Pxb, Pxb, Pxb, Phb, Sys};
  return kPaths[size_t(level)];
}

}  // namespace tutti::topology

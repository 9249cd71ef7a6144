// Whether a network card may use a GPU's memory (GPUDirect RDMA), and on what terms.
#pragma once

#include "topology/nearest.h"

namespace tutti::topology {

struct GpuDirect {
  std::string obstacle;  // Why it may not, or empty.
  // Kernels may miss what the card has written, until the card has read some of it back.
  bool needs_flush = true;
  // The GPU hangs on its CPU by C2C, but this card is to reach it over PCIe.
  bool needs_pcie_mapping = false;
};

// By NCCL's rules. What the cards themselves support is for the caller to check.
GpuDirect judge_gpu_direct(std::string_view gpu_bus_id, const NearestNics& cards,
                           const Settings& settings);

}  // namespace tutti::topology

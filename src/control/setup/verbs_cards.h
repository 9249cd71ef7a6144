// Which RDMA ports a rank uses through the built-in verbs transport.
#pragma once

#include "transport/verbs/verbs_network.h"

namespace tutti {

struct VerbsCards {
  // "mlx5_0:1, with GPUDirect", or why without.
  std::string describe_gpu_use() const;

  std::vector<verbs::CardChoice> cards;  // The near ones first. Empty if none works.
  std::string why_none;
  std::string why_no_gpu_direct;
  bool needs_pcie_mapping = false;
};

// `gpu_bus_id` is empty for a host communicator. Its ranks start at different ports, by their
// `place_on_host`.
VerbsCards choose_verbs_cards(const Settings& settings, std::string_view gpu_bus_id,
                              int place_on_host = 0);

}  // namespace tutti

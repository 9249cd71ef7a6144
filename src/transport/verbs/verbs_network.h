// InfiniBand and RoCE through libibverbs. wire.h has the data path, and connection.h the failover.
#pragma once

#include "transport/network_control.h"
#include "transport/verbs/card.h"

namespace tutti::verbs {

inline constexpr const char* kNetworkName = "IB";

struct NetworkSetup {
  Settings settings;
  int rank = 0;
  int ranks = 0;
  std::function<std::string(int)> name_of_rank;
  std::vector<CardChoice> cards;  // In this rank's order of preference.
  bool needs_pcie_mapping = false;
  bool any_rank_reaches_gpu_memory = false;
};

// Whether the near cards do.
bool reach_gpu_memory(const std::vector<CardChoice>& cards) noexcept;

// Throws unless the card can register as much memory as a connection needs.
void try_card(const CardChoice& card);

// `sockets` carries the notes, and keeps `faults` alive.
std::unique_ptr<Network> make_network(NetworkSetup setup, std::unique_ptr<Network> sockets,
                                      NetworkFaults& faults);

}  // namespace tutti::verbs

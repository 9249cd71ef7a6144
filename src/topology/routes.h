// How the ranks of one host should pass data: who reaches whom, and the rings through them.
#pragma once

#include "base/settings.h"
#include "schedule/schedule.h"
#include "topology/machine.h"

namespace tutti::topology {

inline constexpr int kMostRings = 16;

struct Access {
  Path path = Path::Loc;
  const char* staged_because = nullptr;  // Null with peer access.
};

// Ranks count from 0 within the host.
struct HostRoutes {
  std::vector<std::vector<Access>> access;
  std::vector<std::vector<int>> rings;   // Each from its entry to its exit.
  std::vector<std::string> nic_of_rank;  // Its id, or "" if the machine has none.
  Wiring wiring = Wiring::Full;
  bool peers_use_nvlink = true;  // No two GPUs have peer access through PCIe.
  int nics = 1;                  // In use.
};

// `gpus` holds each rank's bus id; ranks may share a GPU. Among several hosts there are always
// kMostRings rings, which leave through as many different NICs and ranks as there are.
HostRoutes plan_routes(const Machine& machine, std::span<const std::string> gpus,
                       const Settings& settings, bool among_hosts);

// Every second host runs its rings backwards, so that a ring leaves one host and enters the next
// at the same GPU, and so stays on one rail of the network.
std::vector<int> ring_on_host(const HostRoutes& routes, int ring, int host);

}  // namespace tutti::topology

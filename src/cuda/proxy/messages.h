// What a plan sends and receives over the network. The kernel's code and the proxy both follow from
// this, so they agree on every slot.
#pragma once

#include <vector>

#include "control/island.h"
#include "schedule/plan.h"

namespace tutti::cuda {

struct PlanKey {
  Collective kind;
  Algorithm algorithm;
  int root;

  // A barrier is an AllReduce of empty messages.
  static PlanKey of(Collective kind, Algorithm algorithm, int root) noexcept {
    return {kind == Collective::Barrier ? Collective::AllReduce : kind, algorithm, root};
  }
  uint32_t packed() const noexcept {
    return uint32_t(root) << 16 | uint32_t(algorithm) << 8 | uint32_t(kind);
  }
};

// This rank's place in its communicator.
struct PlanSite {
  Layout layout;
  int rank;
  LocalRankOf local_rank_of;

  Plan lower(PlanKey key, int channel) const;
  // Slots are numbered as if every channel had so many links.
  int links(PlanKey key) const;
};

// The island must outlive it.
PlanSite plan_site_of(const Island& island, Layout layout);

struct NetworkMessage {
  uint16_t part;
  uint16_t link;
  uint16_t number;  // Among the link's messages of one slice.
};

struct NetworkLink {
  std::vector<int> peers;  // One sender, or all who get the same messages.
  uint16_t messages = 0;   // In one slice.
};

// Both lists are in the order of the plan's steps.
struct NetworkMessages {
  explicit NetworkMessages(const Plan& plan);

  std::vector<NetworkMessage> arrivals, departures;
  std::vector<NetworkLink> links;
};

}  // namespace tutti::cuda

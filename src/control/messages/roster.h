#pragma once

#include "control/messages/identity.h"

namespace tutti {

// A communicator's ranks. Those of one process share one copy.
struct Roster {
  uint64_t id = 0;
  std::vector<Card> cards;

  int size() const noexcept { return int(cards.size()); }
  bool has(int rank) const noexcept { return rank >= 0 && rank < size(); }
  const Card& card(int rank) const noexcept { return cards[size_t(rank)]; }
  const Member& member(int rank) const noexcept { return card(rank).member; }
  std::string name(int rank) const { return introduce(rank, member(rank)); }

  bool same_host(int a, int b) const noexcept { return member(a).host_key == member(b).host_key; }
  // NCCL_HOSTID can put one process on several hosts. Its ranks on one host form a site.
  bool same_site(int a, int b) const noexcept {
    return same_host(a, b) && member(a).process_key == member(b).process_key;
  }

  std::vector<int> ranks_on_host_of(int rank) const;
  std::vector<int> ranks_at_site_of(int rank) const;
  // The lowest rank of each site, in order.
  std::vector<int> site_leaders() const;
};

}  // namespace tutti

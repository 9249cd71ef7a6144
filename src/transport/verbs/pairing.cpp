#include "transport/verbs/pairing.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

namespace tutti::verbs {
namespace {

// Each failure costs a wait, so a fabric that carries nothing is not tried to its end.
constexpr int kMostFailedPairs = 6;

bool share_subnet(const PortOffer& a, const PortOffer& b) {
  return a.is_roce != 0 && !a.gid.is_link_local() &&
         a.gid.shares_prefix(b.gid, a.gid.is_ipv4() ? 120 : 64);
}

bool can_talk(const PortOffer& a, const PortOffer& b) {
  return a.is_usable != 0 && b.is_usable != 0 && a.is_roce == b.is_roce &&
         a.gid.is_ipv4() == b.gid.is_ipv4();
}

struct PairCandidate {
  PortPair pair;
  int spares;
  bool crosses_subnets;
  bool crosses_rails;

  bool is_crossing() const noexcept { return crosses_subnets && crosses_rails; }
  auto cost() const noexcept { return std::tuple(spares, crosses_subnets, crosses_rails); }
};

}  // namespace

std::string PortOffer::describe() const {
  return fmt::format("{} (GID {})",
                     std::string_view(name.data(), strnlen(name.data(), name.size())), gid.text());
}

std::vector<PortPair> pair_ports(std::span<const PortOffer> lower,
                                 std::span<const PortOffer> higher, PairingRules rules) {
  std::vector<PairCandidate> candidates;
  int failures = 0;
  for (size_t i = 0; i < lower.size(); ++i) {
    for (size_t j = 0; j < higher.size(); ++j) {
      const PortOffer& a = lower[i];
      const PortOffer& b = higher[j];
      if (!can_talk(a, b)) continue;
      const PairCandidate candidate{
          {i, j}, int(a.is_near == 0) + int(b.is_near == 0), !share_subnet(a, b), a.rail != b.rail};
      if (((a.failed_with >> j | b.failed_with >> i) & 1) == 0) {
        candidates.push_back(candidate);
        continue;
      }
      ++failures;
      // Some fabrics have no path between rails.
      if (candidate.is_crossing()) rules.may_cross_rails = false;
    }
  }
  if (!rules.may_cross_rails) {
    std::erase_if(candidates, [](const PairCandidate& each) { return each.is_crossing(); });
  }
  std::stable_sort(
      candidates.begin(), candidates.end(),
      [](const PairCandidate& a, const PairCandidate& b) { return a.cost() < b.cost(); });

  std::vector<PortPair> pairs;
  for (const PairCandidate& each : candidates) {
    const PairCandidate& best = candidates.front();
    if (failures >= kMostFailedPairs || pairs.size() == rules.most_rails) break;
    if (each.spares != best.spares || each.is_crossing() != best.is_crossing()) continue;
    if (std::none_of(pairs.begin(), pairs.end(), [&](PortPair taken) {
          return taken.lower == each.pair.lower || taken.higher == each.pair.higher;
        })) {
      pairs.push_back(each.pair);
    }
  }
  return pairs;
}

}  // namespace tutti::verbs

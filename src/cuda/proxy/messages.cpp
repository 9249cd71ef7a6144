#include "cuda/proxy/messages.h"

#include <algorithm>
#include <map>

#include "cuda/rank/geometry.h"

namespace tutti::cuda {

Plan PlanSite::lower(PlanKey key, int channel) const {
  return tutti::lower(make_schedule(key.algorithm, key.kind, layout, rank, key.root, channel),
                      key.kind, local_rank_of);
}

int PlanSite::links(PlanKey key) const {
  return most_links(most_remote_peers(key.algorithm, key.kind, layout));
}

PlanSite plan_site_of(const Island& island, Layout layout) {
  return {std::move(layout), island.whole().rank(),
          [&island](int rank) { return island.local(rank); }};
}

NetworkMessages::NetworkMessages(const Plan& plan) {
  std::map<std::pair<bool, std::vector<int>>, uint16_t> known;
  const auto message = [&](bool departs, std::vector<int> peers, int part) {
    std::vector<int> sorted = peers;
    std::sort(sorted.begin(), sorted.end());
    const auto [entry, is_new] = known.try_emplace({departs, std::move(sorted)}, links.size());
    if (is_new) links.push_back({std::move(peers)});
    return NetworkMessage{uint16_t(part), entry->second, links[entry->second].messages++};
  };
  for (const PlanStep& step : plan.steps) {
    for (const Source& source : step.sources) {
      if (source.from != Source::From::Network) continue;
      arrivals.push_back(message(false, {source.peer}, step.part));
    }
    if (!step.remote_receivers.empty()) {
      departures.push_back(message(true, step.remote_receivers, step.part));
    }
  }
}

}  // namespace tutti::cuda

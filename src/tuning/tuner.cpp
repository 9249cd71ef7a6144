#include "tuning/tuner.h"

#include <algorithm>

#include "base/call.h"
#include "tuning/tabulate.h"

namespace tutti {
namespace {

Cluster cluster_of(const Fabric& fabric) {
  Cluster cluster = describe_cluster(fabric.medium, fabric.layout);
  cluster.network = fabric.network;
  cluster.network.bandwidth = std::max(fabric.network.bandwidth, 1.0) * cluster.nics;
  cluster.crowding = fabric.crowding;
  cluster.reaches_buffers = fabric.reaches_buffers.value_or(cluster.reaches_buffers);
  return cluster;
}

Choice winner_of(const Cluster& cluster, const CallRules& rules, Collective kind, size_t bytes) {
  const AlgorithmSet one_shot = just(Algorithm::OneShot);
  AlgorithmSet entrants = bytes <= rules.one_shot_limit ? rules.bulk | one_shot : rules.bulk;
  if (bytes <= rules.one_shot_always) entrants = one_shot;
  return predict_winner(cluster, entrants, kind, bytes, rules.freedom).choice;
}

SizeRanges ranges_of(const Cluster& cluster, const CallRules& rules, Collective kind) {
  const Decide decide = [&](size_t bytes) { return winner_of(cluster, rules, kind, bytes); };
  if (cluster.hosts == 1) return tabulate_exactly(size_grid(1, kMaxSegmentBytes + 1, 1), decide);
  // A search for each size is too slow to bisect with.
  std::vector<size_t> sizes = size_grid(64, size_t{1} << 34, 2);
  if (rules.one_shot_always > 0 && rules.one_shot_always < sizes.back()) {
    sizes.insert(std::lower_bound(sizes.begin(), sizes.end(), rules.one_shot_always),
                 rules.one_shot_always);
  }
  return tabulate_at(sizes, decide, 4);
}

}  // namespace

Tuner::Tuner(const Fabric& fabric, const Settings& settings)
    : cluster_(cluster_of(fabric)), rules_(make_rules(fabric, cluster_, settings)) {
  ChoiceTable table;
  for (const CallClass calls : kCallClasses) {
    table[calls] = ranges_of(cluster_for(calls.kind), rules_.calls[calls], calls.kind);
  }
  adopt(std::move(table));
}

Cluster Tuner::cluster_for(Collective kind) const noexcept {
  Cluster cluster = cluster_;
  LinkCosts& network = cluster.network;
  // A GPU's sockets are served by threads of their own, which every algorithm keeps equally busy.
  // Only a Broadcast may leave all sending to one rank.
  if (cluster.medium != Medium::CpuMemory && kind != Collective::Broadcast)
    network.socket_bandwidth = 1e30;
  // An exchange that kept a core busy has measured that core, and the link is faster. Where ranks
  // share cores, sums would otherwise send more bytes in all to spare a link that needs no sparing.
  constexpr double kBusyShare = 0.7;
  constexpr double kGuessedSpeedup = 4;
  if (cluster.crowding > 1 && pattern_of(kind).reduces &&
      2 * network.bandwidth / cluster.nics >= kBusyShare * network.socket_bandwidth) {
    network.bandwidth *= kGuessedSpeedup;
  }
  return cluster;
}

void Tuner::adopt(ChoiceTable table) {
  table_ = std::move(table);
  if (cluster_.hosts > 1) barrier_ = look_up(table_[{Collective::AllReduce}], 0);
}

std::vector<Choice> Tuner::choices(Collective kind) const {
  if (int(kind) >= kScheduledCollectiveCount) return {barrier_};
  std::vector<Choice> found;
  for (const bool order_matters : {false, true}) {
    for (const SizeRange& range : table_[{kind, order_matters}]) {
      if (std::find(found.begin(), found.end(), range.choice) != found.end()) continue;
      found.push_back(range.choice);
    }
  }
  return found;
}

double Tuner::predict_seconds(CallClass calls, size_t segment_bytes) const noexcept {
  if (is_point_to_point(calls.kind)) return predict_transfer_seconds(cluster_, segment_bytes);
  if (calls.kind == Collective::Barrier) return predict_seconds({Collective::AllReduce}, 0);
  return tutti::predict_seconds(cluster_for(calls.kind), look_up(table_[calls], segment_bytes),
                                calls.kind, segment_bytes);
}

}  // namespace tutti

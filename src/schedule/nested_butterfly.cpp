// NestedButterfly and NestedDeep: all-reduces of small messages in few network hops that keep the
// order of a sum. As in Butterfly, groups of hosts merge round by round, and each host takes the
// sum of every other group from one of its hosts. Here the groups are those of the order, so eight
// merge at once.
//
// Up to eight ranks of a host, its spokes, share a round's messages. Eight sums must meet in one
// step, so a spoke does not combine those that it receives, unless it is the combiner of their
// bundle: it passes them on. Then all spokes combine the bundles.
//
// The last group of a merge may be tiny, as one host beside 512. It then cannot send its sum to all
// the others in time. But it has needed fewer rounds, so *feeders* spread its sum meanwhile: hosts
// of the other groups that each pass it on to four, in a tree with one level for each round.
#include <algorithm>

#include "schedule/relay.h"

namespace tutti::algorithms {
namespace {

// A message costs about a quarter of a hop, so a rank takes this many before it pays to add a hop.
constexpr int kMessagesPerHop = 4;

int spokes_among(int fewest_ranks) { return std::min(fewest_ranks, kOrderRadix); }

int whole_shares(int amount, int share) { return int(divide_up(size_t(amount), size_t(share))); }

// How many hosts get their sum through one feeder of this level. Level 0 is such a host itself.
int reach_of_feeder(int level) { return 1 << 2 * level; }

// One round, in which the hosts from `first` to `end` merge their groups of `unit` hosts.
struct Merge {
  int round;
  int first;
  int end;
  int unit;
  int spokes;
  int groups = whole_shares(end - first, unit);
  // With a spoke for each group, each group is a bundle, and no sum has to be passed on.
  int per_bundle = groups <= spokes ? 1 : kOrderRadix;

  int start(int group) const { return std::min(first + group * unit, end); }
  int size(int group) const { return start(group + 1) - start(group); }
  int bundles() const { return whole_shares(groups, per_bundle); }
  int last() const { return groups - 1; }

  // The spoke that sends a group's sum to the host at this place in another group.
  int sender(int group, int other_group, int place) const {
    return (other_group + place / size(group)) % spokes;
  }

  // The spoke at which a group's sum arrives in another group. A step takes only one message from
  // each spoke, so the rest of a bundle goes straight to its combiner.
  int receiver(int group, int other_group) const {
    const int bundle = group / per_bundle;
    const bool follows_own = other_group / per_bundle == bundle && other_group < group;
    const int turn = group % per_bundle - (follows_own ? 1 : 0);
    return turn < spokes ? (bundle + turn) % spokes : bundle;
  }

  // How many messages a host of the last group sends, with so many levels of feeders.
  int sent_by_last(int levels) const {
    return whole_shares(whole_shares(last() * unit, reach_of_feeder(levels)), size(last()));
  }

  int feeder_levels() const {
    int levels = 0;
    if (unit < kMessagesPerHop * size(last())) return levels;
    while (levels <= round && sent_by_last(levels) > kMessagesPerHop * spokes) ++levels;
    return levels;
  }

  // The feeder of this level through which a host gets the last group's sum. One of level 1 is in
  // the host's own group, so that the two have no other message in the round.
  int feeder(int level, int host) const {
    const int block = (host - first) / reach_of_feeder(level) * reach_of_feeder(level);
    return first + (level == 1 ? block ^ reach_of_feeder(1) : block + level - 1);
  }
};

// Where few groups are left, one round can do the two top levels. That saves a hop and costs bytes.
enum class Top : bool { InOneRound, LevelByLevel };

// A merge of one group is a round that the host sits out.
Merge merge_in(int round, int host, int hosts, int spokes, Top top) noexcept {
  int unit = 1;
  for (int earlier = 0; earlier < round; ++earlier) unit *= kOrderRadix;
  const bool is_last =
      top == Top::InOneRound && whole_shares(hosts, unit) <= spokes * kMessagesPerHop;
  const int span = is_last ? hosts : unit * kOrderRadix;
  const int first = host / span * span;
  return {round, first, std::min(first + span, hosts), unit, spokes};
}

int rounds_among(int hosts, int spokes, Top top) noexcept {
  int rounds = 0;
  for (int merged = 1; merged < hosts;) merged = merge_in(rounds++, 0, hosts, spokes, top).end;
  return rounds;
}

std::vector<Merge> merges_of(int host, int hosts, int spokes, Top top) {
  std::vector<Merge> merges;
  for (int round = 0; round < rounds_among(hosts, spokes, top); ++round)
    merges.push_back(merge_in(round, host, hosts, spokes, top));
  return merges;
}

class NestedButterflyPlanner {
 public:
  NestedButterflyPlanner(const Request& request, const Hosts& hosts, Top top)
      : hosts_(hosts),
        seat_(seat_of(hosts, request.rank)),
        locals_(hosts[seat_.host]),
        spokes_(spokes_among(int(fewest_ranks(hosts)))),
        merges_(merges_of(seat_.host, int(hosts.size()), spokes_, top)),
        ranks_before_(ranks_before_each(hosts)),
        relay_(request) {}

  Schedule plan() {
    std::vector<int> in_rank_order = locals_;
    std::sort(in_rank_order.begin(), in_rank_order.end());
    std::vector<Holder> holders = with_inputs(in_rank_order);
    for (const Merge& merge : merges_) {
      if (merge.groups == 1) continue;
      relay_.share(holders, std::span(locals_).first(size_t(spokes_)));
      if (seat_.index < spokes_) cross_network(merge);
      holders.clear();
      for (int bundle = 0; bundle < merge.bundles(); ++bundle) {
        holders.push_back(
            {locals_[bundle], ranks_in(merge, bundle * merge.per_bundle, merge.per_bundle)});
      }
    }
    relay_.share(holders, locals_);
    return relay_.finish(true);
  }

 private:
  int ranks_in(const Merge& merge, int first_group, int groups) const {
    return ranks_before_[merge.start(first_group + groups)] -
           ranks_before_[merge.start(first_group)];
  }

  int own_group(const Merge& merge) const { return (seat_.host - merge.first) / merge.unit; }

  // The rank that takes the last group's sum at this level, on its way to the host.
  int fed_at(const Merge& merge, int level, int host) const {
    if (level > 0) return hosts_[merge.feeder(level, host)][spokes_ - 1];
    return hosts_[host][merge.receiver(merge.last(), (host - merge.first) / merge.unit)];
  }

  // The rank that gives it to that one.
  int feeding(const Merge& merge, int level, int host) const {
    if (level < merge.feeder_levels()) return fed_at(merge, level + 1, host);
    const int turn = (host - merge.first) / reach_of_feeder(level);
    const int sources = merge.size(merge.last());
    return hosts_[merge.start(merge.last()) + turn % sources][turn / sources % spokes_];
  }

  // What this rank does in a round as a feeder, for that round's merge or a later one.
  Phase feed_in(int round) const {
    Phase phase;
    for (const Merge& merge : std::span(merges_).subspan(size_t(round))) {
      const int level = merge.round - round + 1;
      if (level > merge.feeder_levels() || own_group(merge) == merge.last()) continue;
      const int served = level == 1 ? merge.feeder(1, seat_.host) : seat_.host - (level - 1);
      if (served < merge.first || fed_at(merge, level, served) != locals_[seat_.index]) continue;
      Step& step = phase.emplace_back(Step{0, {peer(feeding(merge, level, served))}, {}});
      const int end = std::min(served + reach_of_feeder(level), merge.start(merge.last()));
      for (int host = served; host < end; host += reach_of_feeder(level - 1)) {
        step.targets.push_back(peer(fed_at(merge, level - 1, host)));
      }
    }
    return phase;
  }

  // A host serves those at its own place in the other groups, and more if its group is smaller.
  std::vector<int> served_ranks(const Merge& merge) const {
    const int own = own_group(merge);
    std::vector<int> ranks;
    if (const int levels = merge.feeder_levels(); levels > 0 && own == merge.last()) {
      for (int host = merge.first; host < merge.start(own); host += reach_of_feeder(levels)) {
        if (feeding(merge, levels, host) != locals_[seat_.index]) continue;
        ranks.push_back(fed_at(merge, levels, host));
      }
      return ranks;
    }
    for (int group = 0; group < merge.groups; ++group) {
      for (int at = seat_.host - merge.start(own); at < merge.size(group); at += merge.size(own)) {
        if (group == own || merge.sender(own, group, at) != seat_.index) continue;
        ranks.push_back(hosts_[merge.start(group) + at][merge.receiver(own, group)]);
      }
    }
    return ranks;
  }

  int giver_of(const Merge& merge, int group) const {
    if (group == merge.last() && merge.feeder_levels() > 0) return feeding(merge, 0, seat_.host);
    const int own = own_group(merge);
    const int place = seat_.host - merge.start(own);
    return hosts_[merge.start(group) + place % merge.size(group)][merge.sender(group, own, place)];
  }

  void cross_network(const Merge& merge) {
    const int own = own_group(merge);
    std::vector<Holder> from;
    Phase passing;
    for (int group = 0; group < merge.groups; ++group) {
      const int combiner = group / merge.per_bundle;
      const int receiver = group == own ? combiner : merge.receiver(group, own);
      if (combiner == seat_.index) {
        const bool is_direct = receiver == combiner && group != own;
        from.push_back(
            {is_direct ? giver_of(merge, group) : locals_[receiver], ranks_in(merge, group, 1)});
      } else if (receiver == seat_.index) {
        passing.push_back(transfer(0, peer(giver_of(merge, group)), peer(locals_[combiner])));
      }
    }
    relay_.trade(served_ranks(merge), from, {feed_in(merge.round), std::move(passing)});
  }

  const Hosts& hosts_;
  Seat seat_;
  const std::vector<int>& locals_;
  int spokes_;
  std::vector<Merge> merges_;
  std::vector<int> ranks_before_;
  Relay relay_;
};

template <Top kTop>
Schedule nested_butterfly(const Request& request) {
  const Hosts hosts = hosts_along_ring(request.layout, request.channel);
  if (hosts.size() == 1) return kDirect.schedule(request);
  return NestedButterflyPlanner(request, hosts, kTop).plan();
}

// The most that a spoke receives in a merge.
int received_in(const Merge& merge) {
  const int in_own_bundle = std::min(merge.per_bundle, merge.groups - 1) - merge.spokes + 1;
  return std::max(1, in_own_bundle) + (merge.per_bundle > 1 ? merge.bundles() - 1 : 0);
}

// The most that a spoke of a full group sends.
int sent_in(const Merge& merge) {
  return whole_shares(merge.groups - (merge.spokes == 1 ? 1 : 0), merge.spokes);
}

// The last host is in every merge whose groups are unequal, and the first in the largest ones.
template <Top kTop>
int most_nested_butterfly_peers(Collective /*kind*/, const Hosts& hosts) {
  const int count = int(hosts.size());
  const int spokes = spokes_among(int(fewest_ranks(hosts)));
  const auto peers_in = [=](const Merge& merge) {
    const int levels = merge.feeder_levels();
    const int per_group = whole_shares(merge.unit, merge.size(merge.last()));
    const int of_last = levels > 0      ? whole_shares(merge.sent_by_last(levels), spokes)
                        : per_group > 1 ? merge.last() * whole_shares(per_group, spokes)
                                        : 0;
    return received_in(merge) + std::max(sent_in(merge), of_last) + levels * (1 + kMessagesPerHop);
  };
  const std::vector<Merge> of_last_host = merges_of(count - 1, count, spokes, kTop);
  int peers = 0;
  for (const Merge& merge : merges_of(0, count, spokes, kTop)) {
    peers += std::max(peers_in(merge), peers_in(of_last_host[merge.round]));
  }
  return peers;
}

template <Top kTop>
SliceProfile nested_butterfly_profile(const Workload& load) {
  const int hosts = load.shape.hosts;
  const int spokes = spokes_among(load.shape.fewest_ranks_per_host);
  SliceProfile profile{.local_hops = load.if_local(spokes > 1 ? 1 : 2),
                       .path = {0, 0, load.if_local(load.locals + 3)},
                       .busiest = {0, 0, load.if_local(load.locals + 1)},
                       .gateways = double(spokes),
                       .copies_elsewhere = 1.0 + spokes};
  SliceWork of_last_host;
  SliceWork of_feeder;
  int rounds_sat_out = 0;
  for (int round = 0; round < rounds_among(hosts, spokes, kTop); ++round) {
    const Merge merge = merge_in(round, 0, hosts, spokes, kTop);
    const Merge last = merge_in(round, hosts - 1, hosts, spokes, kTop);
    const int levels = last.feeder_levels();
    const double copies =
        std::min(merge.groups, merge.per_bundle) + 1 + (spokes > 1 ? merge.bundles() + spokes : 0);
    const SliceWork usual{double(sent_in(merge) + received_in(merge)), double(merge.last()),
                          copies};
    const SliceWork in_last{
        double(whole_shares(last.sent_by_last(levels), spokes) + received_in(last)),
        double(last.sent_by_last(levels)), copies};
    if (levels > 0) of_feeder = {kMessagesPerHop + 1, kMessagesPerHop, 1};
    // Each round that the last host has sat out gives it time for some messages, or for a feeder.
    const double head_start = rounds_sat_out * (kMessagesPerHop + usual.handled);
    profile.path =
        profile.path +
        SliceWork{std::max(usual.handled, in_last.handled - head_start),
                  std::max(usual.carried, in_last.carried - rounds_sat_out * (kOrderRadix - 1)),
                  copies};
    profile.busiest = profile.busiest + usual;
    of_last_host = of_last_host + in_last;
    profile.sent_by_mean_host += usual.carried;
    profile.network_hops += 1 + std::max(0, levels - rounds_sat_out);
    if (spokes > 1) profile.local_hops += merge.per_bundle > 1 ? 2 : 1;
    if (last.groups == 1) ++rounds_sat_out;
  }
  profile.path = profile.path + of_feeder;
  profile.busiest = profile.busiest + of_feeder;
  profile.busiest.handled = std::max(profile.busiest.handled, of_last_host.handled);
  profile.busiest.carried = std::max(profile.busiest.carried, of_last_host.carried);
  return profile;
}

template <Top kTop>
constexpr Definition kButterflyWith{
    .collectives = set_of(Collective::AllReduce),
    .traits = {.has_few_hops = true, .needs_hosts = true},
    .schedule = nested_butterfly<kTop>,
    .keeps_order = always,
    .most_remote_peers = most_nested_butterfly_peers<kTop>,
    .profile = nested_butterfly_profile<kTop>,
};

}  // namespace

const Definition kNestedButterfly = kButterflyWith<Top::InOneRound>;
const Definition kNestedDeep = kButterflyWith<Top::LevelByLevel>;

}  // namespace tutti::algorithms

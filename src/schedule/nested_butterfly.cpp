// NestedButterfly: an all-reduce of small messages in few network hops that keeps the order of a
// sum. As in Butterfly, groups of hosts merge round by round, and each host takes the sum of every
// other group from one of its hosts. Here the groups are those of the order, so eight merge at
// once.
//
// Up to eight ranks of a host, its spokes, share a round's messages. Eight sums must meet in one
// step, so a spoke does not combine those that it receives, unless it is the combiner of their
// bundle: it passes them on. Then all spokes combine the bundles.
#include <algorithm>
#include <cmath>

#include "schedule/relay.h"

namespace tutti::algorithms {
namespace {

// A message costs about a quarter of a hop, so a spoke takes this many before it pays to add a
// round.
constexpr int kMessagesPerHop = 4;

int spokes_among(int fewest_ranks) { return std::min(fewest_ranks, kOrderRadix); }

int whole_shares(int amount, int share) { return int(divide_up(size_t(amount), size_t(share))); }

// Groups of `unit` hosts merge into groups of `span`. The last of either may be smaller.
struct Round {
  int unit;
  int span;

  // Where the top level has few members, one round does it and the level below.
  static Round merging(int unit, int hosts, int spokes) {
    const int span = unit * kOrderRadix;
    const bool does_two = whole_shares(hosts, span) <= std::min(spokes, kMessagesPerHop);
    return {unit, does_two ? hosts : span};
  }
};

// With a spoke for each group, each group is a bundle, and no sum has to be passed on.
int groups_per_bundle(int groups, int spokes) { return groups <= spokes ? 1 : kOrderRadix; }

// One round, for the hosts from `first` to `end`.
struct Merge {
  int first;
  int end;
  int unit;
  int spokes;
  int groups = whole_shares(end - first, unit);
  int per_bundle = groups_per_bundle(groups, spokes);

  int start(int group) const { return std::min(first + group * unit, end); }
  int size(int group) const { return start(group + 1) - start(group); }
  int bundles() const { return whole_shares(groups, per_bundle); }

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
};

class NestedButterflyPlanner {
 public:
  NestedButterflyPlanner(const Request& request, const Hosts& hosts)
      : hosts_(hosts),
        seat_(seat_of(hosts, request.rank)),
        locals_(hosts[seat_.host]),
        ranks_before_(ranks_before_each(hosts)),
        relay_(request) {}

  Schedule plan() {
    const int hosts = int(hosts_.size());
    const int spokes = spokes_among(int(fewest_ranks(hosts_)));
    std::vector<int> in_rank_order = locals_;
    std::sort(in_rank_order.begin(), in_rank_order.end());
    std::vector<Holder> holders = with_inputs(in_rank_order);
    for (int unit = 1; unit < hosts;) {
      const Round round = Round::merging(unit, hosts, spokes);
      const int first = seat_.host / round.span * round.span;
      const Merge merge{first, std::min(first + round.span, hosts), unit, spokes};
      unit = round.span;
      if (merge.groups == 1) continue;
      relay_.share(holders, std::span(locals_).first(size_t(spokes)));
      if (seat_.index < spokes) cross_network(merge);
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

  // A host takes from the one at its own place in another group, wrapping round a smaller group.
  void cross_network(const Merge& merge) {
    const int own = (seat_.host - merge.first) / merge.unit;
    const int place = seat_.host - merge.start(own);
    std::vector<int> to;
    std::vector<Holder> from;
    Phase passing;
    for (int group = 0; group < merge.groups; ++group) {
      const int combiner = group / merge.per_bundle;
      const int terms = ranks_in(merge, group, 1);
      if (group == own) {
        if (combiner == seat_.index) from.push_back({locals_[combiner], terms});
        continue;
      }
      for (int at = place; at < merge.size(group); at += merge.size(own)) {
        if (merge.sender(own, group, at) != seat_.index) continue;
        to.push_back(hosts_[merge.start(group) + at][merge.receiver(own, group)]);
      }
      const int giver =
          hosts_[merge.start(group) + place % merge.size(group)][merge.sender(group, own, place)];
      const int receiver = merge.receiver(group, own);
      if (combiner == seat_.index) {
        from.push_back({receiver == combiner ? giver : locals_[receiver], terms});
      } else if (receiver == seat_.index) {
        passing.push_back(transfer(0, peer(giver), peer(locals_[combiner])));
      }
    }
    relay_.trade(to, from, std::move(passing));
  }

  const Hosts& hosts_;
  Seat seat_;
  const std::vector<int>& locals_;
  std::vector<int> ranks_before_;
  Relay relay_;
};

Schedule nested_butterfly(const Request& request) {
  const Hosts hosts = hosts_along_ring(request.layout, request.channel);
  if (hosts.size() == 1) return kDirect.schedule(request);
  return NestedButterflyPlanner(request, hosts).plan();
}

// The most messages in one merge, for one spoke and for one host.
struct MergeLoad {
  int received;
  int sent;
  int sent_by_last_group;  // A smaller group's hosts each serve several.
  int host_of_last_group;

  explicit MergeLoad(const Merge& merge)
      : received(std::max(1, std::min(merge.per_bundle, merge.groups - 1) - merge.spokes + 1) +
                 (merge.per_bundle > 1 ? merge.bundles() - 1 : 0)),
        sent(whole_shares(merge.groups - (merge.spokes == 1 ? 1 : 0), merge.spokes)),
        host_of_last_group((merge.groups - 1) *
                           whole_shares(merge.unit, merge.size(merge.groups - 1))) {
    sent_by_last_group = whole_shares(host_of_last_group, merge.spokes);
  }
};

// Calls visit(first, last) with the first and the last merge of each round.
void for_each_round(int hosts, int spokes, auto&& visit) {
  for (int unit = 1; unit < hosts;) {
    const Round round = Round::merging(unit, hosts, spokes);
    const int last = (hosts - 1) / round.span * round.span;
    visit(Merge{0, std::min(round.span, hosts), unit, spokes}, Merge{last, hosts, unit, spokes});
    unit = round.span;
  }
}

int most_nested_butterfly_peers(Collective /*kind*/, const Hosts& hosts) {
  int peers = 0;
  const auto most_in = [](const Merge& merge) {
    const MergeLoad load(merge);
    const int per_group = whole_shares(merge.unit, merge.size(merge.groups - 1));
    return load.received +
           std::max(load.sent, (merge.groups - 1) * whole_shares(per_group, merge.spokes) *
                                   (per_group > 1 ? 1 : 0));
  };
  for_each_round(int(hosts.size()), spokes_among(int(fewest_ranks(hosts))),
                 [&](const Merge& first, const Merge& last) {
                   peers += std::max(most_in(first), most_in(last));
                 });
  return peers;
}

SliceProfile nested_butterfly_profile(const Workload& load) {
  const int spokes = spokes_among(load.shape.fewest_ranks_per_host);
  SliceProfile profile{.local_hops = load.if_local(spokes > 1 ? 1 : 2),
                       .path = {0, 0, load.if_local(load.locals + 3)},
                       .busiest = {0, 0, load.if_local(load.locals + 1)},
                       .gateways = double(spokes),
                       .copies_elsewhere = 1.0 + spokes};
  // The last host may be in a small group, which sits out some rounds and then serves many hosts.
  SliceWork of_last = profile.busiest;
  int head_start = 0;  // In messages.
  for_each_round(load.shape.hosts, spokes, [&](const Merge& first, const Merge& last) {
    const MergeLoad usual(first);
    const MergeLoad at_end(last);
    const double others = first.groups - 1;
    const double copies =
        std::min(first.groups, first.per_bundle) + 1 + (spokes > 1 ? first.bundles() + spokes : 0);
    const int sent = std::max(usual.sent, at_end.sent_by_last_group - head_start);
    const double carried = std::max<double>(others, at_end.host_of_last_group);
    profile.path = profile.path + SliceWork{double(sent + usual.received), carried, copies};
    profile.busiest =
        profile.busiest + SliceWork{double(usual.sent + usual.received), others, copies};
    of_last = of_last + SliceWork{double(at_end.sent_by_last_group + at_end.received),
                                  double(at_end.host_of_last_group), 0};
    profile.sent_by_mean_host += others;
    profile.network_hops += 1;
    if (spokes > 1) profile.local_hops += first.per_bundle > 1 ? 2 : 1;
    if (last.groups == 1) head_start += kMessagesPerHop + usual.sent + usual.received;
  });
  profile.busiest.handled = std::max(profile.busiest.handled, of_last.handled);
  profile.busiest.carried = std::max(profile.busiest.carried, of_last.carried);
  return profile;
}

}  // namespace

const Definition kNestedButterfly{
    .collectives = set_of(Collective::AllReduce),
    .traits = {.has_few_hops = true, .needs_hosts = true},
    .schedule = nested_butterfly,
    .keeps_order = always,
    .most_remote_peers = most_nested_butterfly_peers,
    .profile = nested_butterfly_profile,
};

}  // namespace tutti::algorithms

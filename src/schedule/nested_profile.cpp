// The first host belongs to the largest group of every level, so it stands for the busiest one.
#include <algorithm>
#include <cmath>

#include "schedule/nested_groups.h"

namespace tutti::algorithms {
namespace {

class NestedProfiler {
 public:
  NestedProfiler(const Workload& load, Spread spread)
      : load_(load),
        lanes_(spread.lanes),
        fewest_lanes_(std::min(spread.lanes, load.shape.fewest_ranks_per_host)),
        has_one_part_(spread.parts == 1),
        spares_root_(load.kind == Collective::Reduce && !has_one_part_),
        parts_(std::min<double>(spread.parts, lanes_ * (load.hosts - (spares_root_ ? 1 : 0)))) {}

  SliceProfile profile() const {
    SliceProfile profile{load_.has_segment_per_rank() ? 1 : parts_};
    const Climb alone = busiest_climb(1);
    profile.network_hops = load_.stages() * alone.levels;
    const Climb on_average = busiest_climb(load_.channels);
    profile.path = load_.has_segment_per_rank() ? work_of(alone) : twice_if_it_returns(alone.path);
    profile.busiest = work_of(on_average);
    profile.gateways = lanes_;
    profile.flows = load_.kind == Collective::Reduce && (has_one_part_ || load_.hosts == 2);
    profile.sent_by_mean_host = load_.stages() * parts_ * (load_.hosts - 1) / load_.hosts;
    profile.has_owners = !has_one_part_;
    add_blocks_that_wait(profile);
    add_work_within_hosts(profile, alone, on_average);
    if (spares_root_ && load_.hosts > 2) add_way_to_root(profile);
    return profile;
  }

 private:
  // One host's part in the way up.
  struct Climb {
    double levels = 0;
    double taken = 0;     // Messages from other hosts.
    double given = 0;     // Messages to other hosts.
    double combined = 0;  // Sources that one agent reads.
    SliceWork path = {};  // With the levels one after the other.
  };

  // How many parts the busiest of these hosts combines, on average over the channels.
  double parts_per_host(double hosts, double channels) const {
    if (parts_ > hosts * lanes_) return std::ceil(parts_ * channels / hosts) / channels;
    // A root that combines does so on every channel.
    if (load_.kind == Collective::Reduce && has_one_part_) return 1;
    if (load_.has_segment_per_rank()) return lanes_;
    if (!has_one_part_ && hosts > kOrderRadix) hosts -= std::fmod(hosts, kOrderRadix);
    return lanes_ * std::ceil(parts_ * channels / (hosts * lanes_)) / channels;
  }

  // The same for the first level. A last group of 9 to 63 hosts hands its parts down unevenly.
  double parts_per_host_at_first(double hosts, double channels) const {
    const double usual = parts_per_host(hosts, channels);
    const double rest = std::fmod(load_.hosts, kOrderRadix * kOrderRadix);
    const bool is_uneven =
        rest < load_.hosts && rest > kOrderRadix && std::fmod(rest, kOrderRadix) > 0;
    if (!is_uneven || has_one_part_) return usual;
    if (!load_.has_segment_per_rank()) return usual + (channels > 1 ? lanes_ / channels : 0);
    const double block = rest * lanes_;
    return std::max(usual, parts_ / block * std::ceil(block * channels / hosts) / channels);
  }

  // Whether an agent gets even its own member's sum through the network.
  bool is_served_from_afar(bool is_top) const {
    if (fewest_lanes_ > 1 || load_.kind == Collective::AllReduce) return false;
    return load_.kind == Collective::Reduce ? !has_one_part_ : !is_top;
  }

  Climb climb(double channels, bool is_beside_root) const {
    Climb climb{.given = parts_};
    double held = parts_;  // By the host, after the level below.
    for (double unit = 1; unit < load_.hosts; unit *= kOrderRadix) {
      const bool is_top = unit * kOrderRadix >= load_.hosts;
      const double hosts = std::min(unit * kOrderRadix, load_.hosts);
      const bool spares_member = spares_root_ && (unit == 1 || hosts >= 2 * unit - 1);
      const double spared = !spares_root_ || !(is_beside_root || is_top) ? 0
                            : spares_member                              ? unit
                                                                         : 1;
      const double parts = unit == 1 ? parts_per_host_at_first(hosts - spared, channels)
                                     : parts_per_host(hosts - spared, channels);
      const bool from_afar = unit > 1 && is_served_from_afar(is_top);
      const double sources = std::ceil(hosts / unit) - (from_afar ? 0 : 1);
      const double per_agent = std::ceil(parts / lanes_);
      const double given = unit == 1 && !has_one_part_ && !spares_root_ ? held - parts : held;
      if (unit == 1 || !is_beside_root || !spares_member) climb.taken += parts * sources;
      if (from_afar) climb.given += parts;
      if (is_top && !spares_root_) climb.given -= std::min(parts, fewest_lanes_);
      climb.combined += parts / lanes_ * (sources + 1);
      climb.path = climb.path + SliceWork{per_agent * sources + std::ceil(given / fewest_lanes_),
                                          std::max(parts * sources, given), 0};
      held = parts;
      ++climb.levels;
    }
    return climb;
  }

  Climb busiest_climb(double channels) const {
    const Climb elsewhere = climb(channels, false);
    if (!spares_root_) return elsewhere;
    const Climb beside_root = climb(channels, true);
    return beside_root.taken >= elsewhere.taken ? beside_root : elsewhere;
  }

  // On the way down, each link carries what its other direction did on the way up.
  SliceWork work_of(const Climb& climb) const {
    const bool returns = load_.kind == Collective::AllReduce;
    const double handled = climb.taken / lanes_ + climb.given / fewest_lanes_;
    return {load_.stages() * handled,
            returns ? climb.taken + climb.given : std::max(climb.taken, climb.given), 0};
  }

  SliceWork twice_if_it_returns(const SliceWork& work) const {
    return load_.kind == Collective::AllReduce ? work + work : work;
  }

  // A group with fewer agents than parts works through them in blocks. Going up, two blocks are
  // under way at a time, except where the group above finishes one of its own.
  void add_blocks_that_wait(SliceProfile& profile) const {
    const int in_last_group = load_.shape.hosts % kOrderRadix;
    const double smallest = in_last_group > 1 ? in_last_group : kOrderRadix;
    const double blocks = std::ceil(parts_ / (smallest * lanes_));
    if (load_.has_segment_per_rank()) {
      profile.network_hops += std::ceil(load_.hosts / (kOrderRadix * kOrderRadix)) - 1;
      profile.pipelined_hops = blocks / kQueueDepth;
      // The link carries one block while the ranks prepare the next.
      profile.path.carried /= std::ceil(load_.hosts / kOrderRadix);
    } else {
      profile.network_hops += std::ceil(blocks / kQueueDepth) - 1;
      if (load_.kind == Collective::AllReduce) profile.network_hops += blocks - 1;
    }
  }

  void add_work_within_hosts(SliceProfile& profile, const Climb& alone,
                             const Climb& on_average) const {
    const double stages = load_.stages();
    if (has_one_part_) {
      const double of_host = load_.if_local(load_.locals + stages);
      profile.local_hops = load_.if_local(stages);
      profile.path.copies = of_host + alone.combined + stages;
      profile.busiest.copies = of_host + profile.busiest.handled / stages;
      profile.copies_elsewhere = load_.if_local(stages);
      return;
    }
    const double to_neighbours = fewest_lanes_ > 1 ? alone.levels - 1 : 0;
    profile.local_hops = load_.if_local(stages * std::ceil(parts_ / lanes_)) + to_neighbours;
    const auto copies = [&](const Climb& climb, double channels) {
      if (load_.locals == 1) return climb.combined + stages - 1;
      // Every rank gives or takes each part. Those in the channels' lanes also do so for the host.
      const double sharers = std::min(load_.locals, lanes_ * channels);
      const double for_host = 0.5 * parts_ * load_.locals / sharers;
      // They write to all of their host's ranks, over slow links too.
      return stages * (parts_ + for_host) * (load_.shape.wiring == Wiring::Full ? 1 : 2);
    };
    profile.path.copies = copies(alone, 1);
    profile.busiest.copies = profile.copies_elsewhere = copies(on_average, load_.channels);
  }

  void add_way_to_root(SliceProfile& profile) const {
    profile.network_hops += 1;
    profile.path = profile.path + SliceWork{parts_ + 1, parts_, 0};
    profile.busiest.handled = std::max(profile.busiest.handled, parts_ + parts_ / lanes_);
    profile.sent_by_mean_host += parts_ / load_.hosts;
  }

  const Workload& load_;
  double lanes_;
  double fewest_lanes_;  // On the emptiest host.
  bool has_one_part_;
  bool spares_root_;
  double parts_;
};

}  // namespace

SliceProfile nested_profile(const Workload& load, Spread spread) noexcept {
  return NestedProfiler(load, spread).profile();
}

}  // namespace tutti::algorithms

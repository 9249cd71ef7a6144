#include "tuning/cost_model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "schedule/pattern.h"

namespace tutti {
namespace {

// What a rank takes in before it passes anything on.
constexpr double kModelSliceBytes = 128 << 10;
// What processes that share a GPU exchange between two context switches.
constexpr double kTimeSlicedRoundBytes = 64 << 20;

// What one call asks of one kind of link.
struct LinkLoad {
  double hops = 0;          // Messages that wait for each other.
  double messages = 0;      // Sent by the busiest rank.
  double bytes = 0;         // Through the busiest link, while the other kind works too.
  double serial_bytes = 0;  // While everything else waits.
};

struct Load {
  LinkLoad local;
  LinkLoad network;
};

LinkLoad operator+(const LinkLoad& a, const LinkLoad& b) {
  return {a.hops + b.hops, a.messages + b.messages, a.bytes + b.bytes,
          a.serial_bytes + b.serial_bytes};
}

Load operator+(const Load& a, const Load& b) { return {a.local + b.local, a.network + b.network}; }

double seconds_for(const Load& load, const LinkCosts& local, const LinkCosts& network) {
  const auto waiting = [](const LinkLoad& use, const LinkCosts& link) {
    return use.hops * link.latency + use.messages * link.gap + use.serial_bytes / link.bandwidth;
  };
  return waiting(load.local, local) + waiting(load.network, network) +
         std::max(load.local.bytes / local.bandwidth, load.network.bytes / network.bandwidth);
}

class LoadModel {
 public:
  LoadModel(const Cluster& cluster, Collective kind, size_t segment_bytes)
      : kind_(kind),
        pattern_(pattern_of(kind)),
        bytes_(double(segment_bytes)),
        ranks_(cluster.ranks),
        hosts_(cluster.hosts),
        locals_(cluster.ranks_per_host),
        shared_(cluster.local.shares_bandwidth) {}

  Load of(Algorithm algorithm) const {
    switch (algorithm) {
      case Algorithm::OneShot:
        return one_shot();
      case Algorithm::Direct:
        return direct();
      case Algorithm::Ring:
        return has_root() ? chain() : twice_for_all_reduce(lap());
      case Algorithm::Tree:
      case Algorithm::Butterfly:
        return tree();
      case Algorithm::Hierarchical:
        return hierarchical();
    }
    return {};
  }

 private:
  bool has_root() const { return pattern_.root_gives || pattern_.root_gets; }
  bool has_segment_per_rank() const { return pattern_.scatters || pattern_.gathers; }
  double share() const { return has_segment_per_rank() ? bytes_ : bytes_ / ranks_; }
  double if_local(double amount) const { return locals_ > 1 ? amount : 0; }
  double if_remote(double amount) const { return hosts_ > 1 ? amount : 0; }

  Load twice_for_all_reduce(const Load& load) const {
    return kind_ == Collective::AllReduce ? load + load : load;
  }

  // Every pair of ranks moves `bytes` at once, or every pair with the root.
  Load exchange(double bytes, bool with_root_only) const {
    const double senders = with_root_only ? 1 : locals_;
    const double remotes = ranks_ - locals_;
    // In shared memory bandwidth, a rank's own copy costs as much as a peer's.
    const double copies = shared_ ? senders : locals_ - 1;
    return {{1 - if_remote(1), locals_ - 1, copies * bytes},
            {if_remote(1), remotes, senders * remotes * bytes}};
  }

  Load one_shot() const {
    Load load = exchange(bytes_, has_root());
    load.local.bytes = locals_ * bytes_;
    return load;
  }

  Load direct() const {
    if (kind_ == Collective::AllReduce) return twice_for_all_reduce(exchange(share(), false));
    if (has_segment_per_rank() || ranks_ == 2) return exchange(bytes_, has_root());
    // The root's slices overlap those among the other ranks.
    return exchange(0, true) + exchange(bytes_ / (ranks_ - 1), false);
  }

  // Every share goes once round the ring.
  Load lap() const {
    const double steps = ranks_ - 1;
    const double crossings = if_remote(steps * hosts_ / ranks_);
    return {{steps - crossings, steps - if_remote(steps), if_local(steps * share())},
            {crossings, if_remote(steps), if_remote(steps * share())}};
  }

  Load chain() const {
    const double slice = std::min(bytes_, kModelSliceBytes);
    const auto along = [&](double hops) {
      return hops > 0 ? LinkLoad{hops, hops, bytes_ - slice, hops * slice} : LinkLoad{};
    };
    return {along(ranks_ - hosts_), along(hosts_ - 1)};
  }

  // At each level a parent moves two children's halves. An all-reduce sends a slice up and down
  // before it starts the next, so its levels never overlap.
  Load tree() const {
    const double serial = has_root() ? std::min(bytes_, 2 * kModelSliceBytes) : bytes_;
    const auto through = [&](double nodes, bool from_root) {
      const double levels = double(std::bit_width(unsigned(nodes))) - (from_root ? 0 : 1);
      const double children = nodes > 2 ? 2 : 1;
      if (levels == 0) return LinkLoad{};
      return LinkLoad{levels, levels * children, bytes_ - serial, levels * serial * children / 2};
    };
    Load load{through(locals_, has_root() && hosts_ == 1),
              through(hosts_, has_root() && hosts_ > 1)};
    // A root's host sends the whole message, and then takes its part in the trees too.
    load.network.bytes += if_local(load.network.bytes);
    return twice_for_all_reduce(load);
  }

  Load hierarchical() const {
    if (hosts_ == 1 || hosts_ == ranks_) return direct();
    const double local_messages = (locals_ - 1) * hosts_;
    const Load stage{{hosts_, local_messages, local_messages * share()},
                     {1, hosts_ - 1, locals_ * (hosts_ - 1) * share()}};
    return has_root() ? stage + exchange(share(), true) : twice_for_all_reduce(stage);
  }

  Collective kind_;
  Pattern pattern_;
  double bytes_;
  double ranks_;
  double hosts_;
  double locals_;
  bool shared_;
};

// Each rank stages its input, then reads what every giver staged and writes its output.
double time_sliced_seconds(const Cluster& cluster, Collective kind, size_t segment_bytes) {
  const Pattern pattern = pattern_of(kind);
  const double ranks = cluster.ranks;
  const double staged = double(segment_bytes) * pattern.input_segments(cluster.ranks);
  const double written = double(segment_bytes) * pattern.output_segments(cluster.ranks);
  const double read = pattern.reduces ? double(segment_bytes) * ranks : written;
  const double bytes = (pattern.root_gives ? 1 : ranks) * 2 * staged +
                       (pattern.root_gets ? 1 : ranks) * (read + written);
  const double rounds = std::max(1.0, std::ceil(staged / kTimeSlicedRoundBytes));
  const LinkCosts& link = cluster.local.one_shot;
  return rounds * (cluster.local.call + (ranks - 1) * link.gap) + bytes / link.bandwidth;
}

}  // namespace

double predict_collective_seconds(const Cluster& cluster, Algorithm algorithm, Collective kind,
                                  size_t segment_bytes) noexcept {
  const MediumCosts& local = cluster.local;
  if (cluster.ranks == 1) return local.call + double(segment_bytes) / local.bulk.bandwidth;
  if (cluster.medium == Medium::TimeSlicedGpu && cluster.hosts == 1) {
    return time_sliced_seconds(cluster, kind, segment_bytes);
  }
  Load load = LoadModel(cluster, kind, segment_bytes).of(algorithm);
  const bool is_one_shot = algorithm == Algorithm::OneShot;
  LinkCosts link = is_one_shot ? local.one_shot : local.bulk;
  if (local.shares_bandwidth) link.bandwidth /= cluster.ranks_per_host;
  if (!is_one_shot) load.local.hops += 1;  // Ranks tell each other when their buffers are free.
  return local.call + seconds_for(load, link, cluster.network);
}

double predict_transfer_seconds(const Cluster& cluster, size_t bytes) noexcept {
  const LinkCosts& link = cluster.hosts > 1 ? cluster.network : cluster.local.bulk;
  return cluster.local.call + link.latency + link.gap + double(bytes) / link.bandwidth;
}

}  // namespace tutti

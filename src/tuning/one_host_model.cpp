#include "tuning/one_host_model.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "protocol/gpu_plan.h"

namespace tutti {
namespace {

// What a rank takes in before it passes anything on.
constexpr double kModelSliceBytes = 128 << 10;
// What processes that share a GPU exchange between two context switches.
constexpr double kTimeSlicedRoundBytes = 64 << 20;
// What a kernel that moves data through slots spends on its own instructions, if it walks its plan
// or has it unrolled. Fitted to an H100.
constexpr double kWalkSeconds = 8e-6, kUnrolledSeconds = 1.6e-6;
// An unrolled slice is so short that its fence costs more than LL128's flags do.
constexpr double kUnrolledSimpleShare = 0.85;

struct LinkLoad {
  double hops = 0;      // Messages that wait for each other.
  double messages = 0;  // Sent by the busiest rank.
  double bytes = 0;     // Through the busiest link, or while everything else waits.
};

LinkLoad operator+(const LinkLoad& a, const LinkLoad& b) {
  return {a.hops + b.hops, a.messages + b.messages, a.bytes + b.bytes};
}

class LoadModel {
 public:
  LoadModel(const Cluster& cluster, Collective kind, size_t segment_bytes)
      : kind_(kind),
        pattern_(pattern_of(kind)),
        bytes_(double(segment_bytes)),
        ranks_(cluster.ranks),
        shared_(cluster.local.shares_bandwidth) {}

  LinkLoad of(Algorithm algorithm) const {
    switch (algorithm) {
      case Algorithm::OneShot:
        return {1, ranks_ - 1, ranks_ * bytes_};
      case Algorithm::Ring:
        return has_root() ? chain() : twice_for_all_reduce(lap());
      case Algorithm::Tree:
        return twice_for_all_reduce(tree());
      case Algorithm::Butterfly:  // Through one rank.
        return twice_for_all_reduce({1, ranks_ - 1, ranks_ * bytes_});
      default:  // The rest have Direct's schedule on one host.
        return direct();
    }
  }

 private:
  bool has_root() const { return pattern_.root_gives || pattern_.root_gets; }
  bool has_segment_per_rank() const { return pattern_.scatters || pattern_.gathers; }
  double share() const { return has_segment_per_rank() ? bytes_ : bytes_ / ranks_; }

  LinkLoad twice_for_all_reduce(const LinkLoad& load) const {
    return kind_ == Collective::AllReduce ? load + load : load;
  }

  // Every pair of ranks moves `bytes` at once, or every pair with the root.
  LinkLoad exchange(double bytes, bool with_root_only) const {
    const double senders = with_root_only ? 1 : ranks_;
    // In shared memory bandwidth, a rank's own copy costs as much as a peer's.
    const double copies = shared_ ? senders : ranks_ - 1;
    return {1, ranks_ - 1, copies * bytes};
  }

  LinkLoad direct() const {
    if (kind_ == Collective::AllReduce) return twice_for_all_reduce(exchange(share(), false));
    if (has_segment_per_rank() || ranks_ == 2) return exchange(bytes_, has_root());
    // The root's slices overlap those among the other ranks.
    return exchange(0, true) + exchange(bytes_ / (ranks_ - 1), false);
  }

  // Every share goes once round the ring.
  LinkLoad lap() const { return {ranks_ - 1, ranks_ - 1, (ranks_ - 1) * share()}; }

  LinkLoad chain() const {
    return {ranks_ - 1, ranks_ - 1, bytes_ + (ranks_ - 2) * std::min(bytes_, kModelSliceBytes)};
  }

  // At each level a parent moves two children's halves. An all-reduce sends a slice up and down
  // before it starts the next, so its levels never overlap.
  LinkLoad tree() const {
    const double serial = has_root() ? std::min(bytes_, 2 * kModelSliceBytes) : bytes_;
    const double levels = double(std::bit_width(unsigned(ranks_))) - (has_root() ? 0 : 1);
    const double children = ranks_ > 2 ? 2 : 1;
    return {levels, levels * children, bytes_ - serial + levels * serial * children / 2};
  }

  Collective kind_;
  Pattern pattern_;
  double bytes_;
  double ranks_;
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

bool uses_slots_on_gpus(const Cluster& cluster, Algorithm algorithm, Collective kind,
                        size_t segment_bytes) noexcept {
  const bool borrows =
      algorithm == Algorithm::Direct && cluster.reaches_buffers &&
      (cluster.medium == Medium::OneGpu ||
       !cuda::is_too_short_to_borrow(pattern_of(kind), segment_bytes, cluster.ranks));
  return cluster.medium != Medium::CpuMemory && algorithm != Algorithm::OneShot && !borrows;
}

}  // namespace

bool gpus_unroll(Algorithm algorithm, Protocol protocol, Medium medium, int ranks) noexcept {
  return algorithm == Algorithm::Direct && protocol != Protocol::LL &&
         (medium == Medium::PeerGpus || medium == Medium::OneGpu) &&
         ranks <= cuda::kMostUnrolledRanks;
}

double one_host_seconds(const Cluster& cluster, Algorithm algorithm, Protocol protocol,
                        Collective kind, size_t segment_bytes) noexcept {
  const MediumCosts& local = cluster.local;
  if (cluster.ranks == 1) return local.call + double(segment_bytes) / local.bulk.bandwidth;
  if (cluster.medium == Medium::TimeSlicedGpu) {
    return time_sliced_seconds(cluster, kind, segment_bytes);
  }
  LinkLoad load = LoadModel(cluster, kind, segment_bytes).of(algorithm);
  const bool is_one_shot = algorithm == Algorithm::OneShot;
  LinkCosts link = is_one_shot ? local.one_shot : local.bulk;
  if (local.shares_bandwidth) link.bandwidth /= cluster.ranks;
  double setup = 0;
  if (uses_slots_on_gpus(cluster, algorithm, kind, segment_bytes)) {
    const bool is_unrolled = gpus_unroll(algorithm, protocol, cluster.medium, cluster.ranks);
    setup = is_unrolled ? kUnrolledSeconds : kWalkSeconds;
    if (is_unrolled && protocol == Protocol::Simple) link.bandwidth *= kUnrolledSimpleShare;
    link.latency *= local.protocols[size_t(protocol)].latency;
    link.bandwidth *= local.protocols[size_t(protocol)].bandwidth;
    // A slot is written and then read, where work in place only reads.
    if (local.shares_bandwidth) link.bandwidth /= 2;
  } else if (!is_one_shot) {
    load.hops += 1;  // Ranks tell each other when their buffers are free.
  }
  return local.call + setup +
         (load.hops * link.latency + load.messages * link.gap + load.bytes / link.bandwidth);
}

}  // namespace tutti

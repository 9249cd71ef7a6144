// Across hosts, a channel runs one slice of its schedule after the other. So a call takes as long
// as one channel's chain of slices, or as the work of all channels on the busiest rank and link.
#include "tuning/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tuning/one_host_model.h"
#include "tuning/slice_profile.h"

namespace tutti {
namespace {

// More channels or larger chunks must gain this much, since they also take memory and connections.
constexpr double kWorthwhileGain = 0.02;

class PipelineModel {
 public:
  PipelineModel(const Cluster& cluster, Algorithm algorithm, Collective kind, size_t segment_bytes)
      : cluster_(cluster),
        local_(cluster.local),
        profile_(profile_of(cluster, algorithm, kind)),
        bytes_(double(segment_bytes)) {}

  double part_bytes(int channels) const { return bytes_ / (profile_.parts * channels); }

  double seconds(const Choice& choice) const {
    const double channels = choice.channels;
    const double part = part_bytes(choice.channels);
    const double slices = std::max(1.0, std::ceil(part / double(choice.chunk_bytes)));
    const double message = part / slices;
    const LinkCosts link = local_link(choice.protocol, channels * message);

    const double path = path_seconds(link, message);
    const double turn = turn_seconds(link, message, channels);
    const double chain = profile_.flows ? path : slices * path;
    const double work = slices * channels * turn + std::max(path - turn, hop_seconds());
    // Both count the first slice, which overlaps with nothing.
    const double first = std::min(path, work);
    return local_.call + first + overlapped(chain - first, work - first);
  }

  Protocol best_protocol(ProtocolSet allowed, double message) const {
    const bool has_local_hops = cluster_.ranks_per_host > 1;
    Protocol best = Protocol::Simple;
    double least = std::numeric_limits<double>::infinity();
    for (const Protocol protocol : {Protocol::Simple, Protocol::LL128, Protocol::LL}) {
      if (!allowed[size_t(protocol)]) continue;
      const LinkCosts link = local_link(protocol, 0);
      const double cost = std::max(profile_.local_hops, 1.0) * link.latency +
                          profile_.path.copies * message / link.bandwidth;
      if (cost >= least) continue;
      best = protocol;
      least = has_local_hops ? cost : 0;
    }
    return best;
  }

 private:
  double overlapped(double a, double b) const {
    return std::max(a, b) + local_.overlap_loss * std::min(a, b);
  }

  double hop_seconds() const { return cluster_.network.latency + local_.handover; }

  double rank_rate() const {
    return local_.bulk.bandwidth / local_.link_share /
           (local_.shares_bandwidth ? cluster_.ranks_per_host : 1);
  }

  // What misses the cache takes twice as long.
  double cache_slowdown(double bytes_in_flight) const {
    return bytes_in_flight > local_.cache_bytes ? 2 - local_.cache_bytes / bytes_in_flight : 1;
  }

  LinkCosts local_link(Protocol protocol, double bytes_in_flight) const {
    const ProtocolCosts& factors = local_.protocols[size_t(protocol)];
    const double speedup = cluster_.ranks_per_host == 1 ? local_.lone_speedup : 1;
    return {local_.bulk.latency * factors.latency, local_.bulk.gap,
            rank_rate() * factors.bandwidth * speedup / cache_slowdown(bytes_in_flight)};
  }

  double network_rate(double gateways) const {
    return cluster_.network.bandwidth * std::min(1.0, gateways / cluster_.nics);
  }

  // One slice from start to end, if nothing else ran. A hop's latency covers its own two ends,
  // but not their copies to and from the sockets, which only other channels can overlap.
  double path_seconds(const LinkCosts& link, double message) const {
    const SliceWork& path = profile_.path;
    const double copy_rate = link.bandwidth * std::min(1.0, local_.channel_bandwidth / rank_rate());
    return profile_.network_hops * hop_seconds() +
           profile_.local_hops * (link.latency + local_.handover) +
           std::max(0.0, path.handled - 2 * profile_.network_hops) * cluster_.network.gap +
           path.carried * message / network_rate(profile_.gateways) +
           path.handled * message * cache_slowdown(message) / local_.socket_bandwidth +
           path.copies * (link.gap + message / copy_rate);
  }

  // For how long one slice of one channel occupies the busiest rank and link, on average.
  double turn_seconds(const LinkCosts& link, double message, double channels) const {
    const SliceWork& busiest = profile_.busiest;
    const double spread =
        std::clamp(cluster_.fewest_ranks_per_host / profile_.gateways, 1.0, channels);
    const double copies = (busiest.copies + (spread - 1) * profile_.copies_elsewhere) / spread;
    const double handling = cluster_.network.gap +
                            message * cache_slowdown(channels * message) / local_.socket_bandwidth;
    return overlapped(
        busiest.carried * message / network_rate(profile_.gateways * spread),
        busiest.handled / spread * handling + copies * (link.gap + message / link.bandwidth));
  }

  const Cluster& cluster_;
  const MediumCosts& local_;
  SliceProfile profile_;
  double bytes_;
};

template <typename Count>
Count doubled_up_to(Count count, Count most) {
  return count < most ? std::min(2 * count, most) : most + 1;
}

Prediction search(const PipelineModel& model, Algorithm algorithm, const Freedom& freedom) {
  Prediction best{{}, std::numeric_limits<double>::infinity()};
  for (int channels = freedom.fewest_channels; channels <= freedom.most_channels;
       channels = doubled_up_to(channels, freedom.most_channels)) {
    const double part = model.part_bytes(channels);
    for (size_t chunk = freedom.least_chunk_bytes; chunk <= freedom.most_chunk_bytes;
         chunk = doubled_up_to(chunk, freedom.most_chunk_bytes)) {
      const Protocol protocol =
          model.best_protocol(freedom.protocols, std::min(part, double(chunk)));
      const Choice choice{algorithm, protocol, channels, chunk};
      const double seconds = model.seconds(choice);
      if (seconds < best.seconds * (1 - kWorthwhileGain)) best = {choice, seconds};
      if (double(chunk) >= part) break;
    }
    constexpr double kSmallestPartToSplit = 16 << 10;
    if (part < kSmallestPartToSplit) break;
  }
  return best;
}

// On one host, flags in the data are for OneShot, unless nothing else is allowed.
Protocol one_host_protocol(Algorithm algorithm, ProtocolSet allowed) {
  if (algorithm == Algorithm::OneShot) return Protocol::LL;
  if (allowed[size_t(Protocol::Simple)]) return Protocol::Simple;
  return allowed[size_t(Protocol::LL128)] ? Protocol::LL128 : Protocol::LL;
}

}  // namespace

double predict_seconds(const Cluster& cluster, const Choice& choice, Collective kind,
                       size_t segment_bytes) noexcept {
  if (cluster.hosts == 1) return one_host_seconds(cluster, choice.algorithm, kind, segment_bytes);
  return PipelineModel(cluster, choice.algorithm, kind, segment_bytes).seconds(choice);
}

Prediction predict_best(const Cluster& cluster, Algorithm algorithm, Collective kind,
                        size_t segment_bytes, const Freedom& freedom) noexcept {
  if (cluster.hosts > 1) {
    return search(PipelineModel(cluster, algorithm, kind, segment_bytes), algorithm, freedom);
  }
  const bool follows_rings = algorithm == Algorithm::Ring || algorithm == Algorithm::Tree;
  return {{algorithm, one_host_protocol(algorithm, freedom.protocols),
           follows_rings ? freedom.most_channels : 1, freedom.most_chunk_bytes},
          one_host_seconds(cluster, algorithm, kind, segment_bytes)};
}

double predict_transfer_seconds(const Cluster& cluster, size_t bytes) noexcept {
  const LinkCosts& link = cluster.hosts > 1 ? cluster.network : cluster.local.bulk;
  return cluster.local.call + link.latency + link.gap + double(bytes) / link.bandwidth;
}

}  // namespace tutti

// Across hosts, a channel runs one slice of its schedule after the other. So a call takes as long
// as one channel's chain of slices, or as the work of all channels on the busiest rank and link, or
// on cores that ranks share.
#include "tuning/cost_model.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "schedule/profile.h"
#include "tuning/one_host_model.h"

namespace tutti {
namespace {

// A larger chunk must gain this much, since it takes memory. Twice the channels must gain more:
// each is a connection, with a congestion window of its own and smaller packets.
constexpr double kGainForLargerChunk = 0.02;
constexpr double kGainForMoreChannels = 0.05;

class PipelineModel {
 public:
  PipelineModel(const Cluster& cluster, Algorithm algorithm, Collective kind, size_t segment_bytes,
                int channels)
      : cluster_(cluster),
        local_(cluster.local),
        profile_(profile_of(cluster.shape(), algorithm, kind, segment_bytes, channels)),
        bytes_(double(segment_bytes)),
        has_incast_(cluster.hosts > 2 && profile_.fans_in) {}

  double part_bytes(int channels) const { return bytes_ / (profile_.parts * channels); }

  double seconds(const Choice& choice) const {
    const double channels = choice.channels;
    const double part = part_bytes(choice.channels);
    const double slices = std::max(1.0, std::ceil(part / double(choice.chunk_bytes)));
    const double message = part / slices;
    const LinkCosts link = local_link(choice.protocol, channels * message);

    const double path =
        std::max(path_seconds(link, message), profile_.pipelined_hops * hop_seconds());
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

  double wake_seconds() const { return cluster_.crowding > 1 ? local_.context_switch : 0; }

  double hop_seconds() const { return cluster_.network.latency + local_.handover + wake_seconds(); }

  double rank_rate() const {
    return local_.bulk.bandwidth / local_.link_share /
           (local_.shares_bandwidth ? cluster_.ranks_per_host : 1);
  }

  // What misses the cache takes twice as long. Ranks that share a core share its cache.
  double cache_slowdown(double bytes_in_flight) const {
    const double cache_bytes = local_.cache_bytes / cluster_.crowding;
    return bytes_in_flight > cache_bytes ? 2 - cache_bytes / bytes_in_flight : 1;
  }

  LinkCosts local_link(Protocol protocol, double bytes_in_flight) const {
    const ProtocolCosts& factors = local_.protocols[size_t(protocol)];
    const double speedup = cluster_.ranks_per_host == 1 ? local_.lone_speedup : 1;
    return {local_.bulk.latency * factors.latency, local_.bulk.gap,
            rank_rate() * factors.bandwidth * speedup / cache_slowdown(bytes_in_flight)};
  }

  double network_rate(double gateways) const {
    return cluster_.network.bandwidth * std::min(1.0, gateways / cluster_.nics) *
           (has_incast_ ? 1 - local_.incast_loss : 1);
  }

  // For one end of a message, beyond the cost of an empty one.
  double socket_seconds(double message, double bytes_in_flight) const {
    return message / std::min(cluster_.network.socket_bandwidth, local_.socket_bandwidth) +
           message * (cache_slowdown(bytes_in_flight) - 1) / local_.socket_bandwidth;
  }

  // Each hop of the path finds its link rested.
  double wire_seconds(double bytes) const {
    const double in_bursts = std::min(bytes, profile_.network_hops * double(kBurstBytes));
    return (bytes - in_bursts + in_bursts / cluster_.network.burst_speedup) /
           network_rate(profile_.gateways);
  }

  // One slice from start to end, if nothing else ran. A hop's latency covers its own two ends,
  // and the start of a message is on the wire while they copy the rest.
  double path_seconds(const LinkCosts& link, double message) const {
    const SliceWork& path = profile_.path;
    const double copy_rate = link.bandwidth * std::min(1.0, local_.channel_bandwidth / rank_rate());
    return profile_.network_hops * hop_seconds() +
           profile_.local_hops * (link.latency + wake_seconds()) +
           std::max(0.0, path.handled - 2 * profile_.network_hops) * cluster_.network.gap +
           overlapped(wire_seconds(path.carried * message),
                      path.handled * socket_seconds(message, message)) +
           path.copies * (link.gap + message / copy_rate);
  }

  // For how long one slice of one channel occupies the busiest rank and link, on average.
  double turn_seconds(const LinkCosts& link, double message, double channels) const {
    const SliceWork& busiest = profile_.busiest;
    const double spread =
        std::clamp(cluster_.fewest_ranks_per_host / profile_.gateways, 1.0, channels);
    const double copies = (busiest.copies + (spread - 1) * profile_.copies_elsewhere) / spread;
    const double handling = cluster_.network.gap + socket_seconds(message, channels * message);
    const double copying = link.gap + message / link.bandwidth;
    return overlapped(busiest.carried * message / network_rate(profile_.gateways * spread),
                      std::max(busiest.handled / spread * handling + copies * copying,
                               shared_core_seconds(handling, copying)));
  }

  // A core does the work of all its ranks, so there every message counts, wherever it is. Each hop
  // also gives each of them a turn.
  double shared_core_seconds(double handling, double copying) const {
    if (cluster_.crowding <= 1) return 0;
    const double locals = double(cluster_.ranks) / cluster_.hosts;
    const double gateways = std::min(profile_.gateways, locals);
    const double copies =
        profile_.copies_of_mean_host > 0
            ? profile_.copies_of_mean_host
            : gateways * profile_.busiest.copies + (locals - gateways) * profile_.copies_elsewhere;
    const double of_host =
        2 * profile_.sent_by_mean_host * (handling + local_.context_switch) + copies * copying;
    const double turns = profile_.flows ? 1 : profile_.network_hops + profile_.local_hops;
    return cluster_.crowding * (of_host / locals + turns * local_.context_switch);
  }

  const Cluster& cluster_;
  const MediumCosts& local_;
  SliceProfile profile_;
  double bytes_;
  bool has_incast_;
};

template <typename Count>
Count doubled_up_to(Count count, Count most) {
  return count < most ? std::min(2 * count, most) : most + 1;
}

Prediction best_chunk(const PipelineModel& model, Algorithm algorithm, int channels,
                      const Freedom& freedom) {
  const double part = model.part_bytes(channels);
  const size_t share = freedom.most_bytes_of_all_chunks / size_t(channels);
  const size_t most =
      std::clamp(share / kChunkUnit * kChunkUnit, kChunkUnit, freedom.most_chunk_bytes);
  Prediction best{{}, std::numeric_limits<double>::infinity()};
  for (size_t chunk = std::min(freedom.least_chunk_bytes, most); chunk <= most;
       chunk = doubled_up_to(chunk, most)) {
    const Protocol protocol = model.best_protocol(freedom.protocols, std::min(part, double(chunk)));
    const Choice choice{algorithm, protocol, channels, chunk};
    const double seconds = model.seconds(choice);
    if (seconds < best.seconds * (1 - kGainForLargerChunk)) best = {choice, seconds};
    if (double(chunk) >= part) break;
  }
  return best;
}

Prediction search(const Cluster& cluster, Algorithm algorithm, Collective kind,
                  size_t segment_bytes, const Freedom& freedom) {
  Prediction best{{}, std::numeric_limits<double>::infinity()};
  double to_beat = best.seconds;
  for (int channels = freedom.fewest_channels; channels <= freedom.most_channels;
       channels = doubled_up_to(channels, freedom.most_channels)) {
    const PipelineModel model(cluster, algorithm, kind, segment_bytes, channels);
    const Prediction found = best_chunk(model, algorithm, channels, freedom);
    if (found.seconds < to_beat) best = found;
    to_beat = std::min(to_beat, found.seconds) * (1 - kGainForMoreChannels);
    constexpr double kSmallestPartToSplit = 16 << 10;
    if (model.part_bytes(channels) < kSmallestPartToSplit) break;
  }
  return best;
}

// Where the protocol makes no difference, the first that is allowed stands.
Protocol one_host_protocol(const Cluster& cluster, Algorithm algorithm, Collective kind,
                           size_t bytes, ProtocolSet allowed) {
  if (algorithm == Algorithm::OneShot) return Protocol::LL;
  Protocol best = Protocol::LL;
  double least = std::numeric_limits<double>::infinity();
  for (const Protocol protocol : {Protocol::Simple, Protocol::LL128, Protocol::LL}) {
    if (!allowed[size_t(protocol)]) continue;
    const double seconds = one_host_seconds(cluster, algorithm, protocol, kind, bytes);
    if (seconds < least) best = protocol;
    least = std::min(least, seconds);
  }
  return best;
}

}  // namespace

double predict_seconds(const Cluster& cluster, const Choice& choice, Collective kind,
                       size_t segment_bytes) noexcept {
  if (cluster.hosts == 1)
    return one_host_seconds(cluster, choice.algorithm, choice.protocol, kind, segment_bytes);
  return PipelineModel(cluster, choice.algorithm, kind, segment_bytes, choice.channels)
      .seconds(choice);
}

Prediction predict_best(const Cluster& cluster, Algorithm algorithm, Collective kind,
                        size_t segment_bytes, const Freedom& freedom) noexcept {
  if (cluster.hosts > 1) return search(cluster, algorithm, kind, segment_bytes, freedom);
  const Protocol protocol =
      one_host_protocol(cluster, algorithm, kind, segment_bytes, freedom.protocols);
  return {{algorithm, protocol, traits_of(algorithm).follows_rings ? freedom.most_channels : 1,
           freedom.most_chunk_bytes},
          one_host_seconds(cluster, algorithm, protocol, kind, segment_bytes)};
}

Prediction predict_winner(const Cluster& cluster, AlgorithmSet entrants, Collective kind,
                          size_t segment_bytes, const Freedom& freedom) noexcept {
  Prediction best{{}, std::numeric_limits<double>::infinity()};
  for (const Algorithm algorithm : kAllAlgorithms) {
    if (!entrants[size_t(algorithm)]) continue;
    const Prediction entry = predict_best(cluster, algorithm, kind, segment_bytes, freedom);
    // The margin keeps rounding from alternating between algorithms of equal cost.
    if (entry.seconds < best.seconds * (1 - 1e-9)) best = entry;
  }
  return best;
}

double predict_transfer_seconds(const Cluster& cluster, size_t bytes) noexcept {
  const LinkCosts& link = cluster.hosts > 1 ? cluster.network : cluster.local.bulk;
  return cluster.local.call + link.latency + link.gap + double(bytes) / link.bandwidth;
}

}  // namespace tutti

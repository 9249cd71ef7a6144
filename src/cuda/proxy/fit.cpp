#include "cuda/proxy/fit.h"

#include <algorithm>

#include "cuda/proxy/slot_sizes.h"
#include "tuning/tabulate.h"

namespace tutti::cuda {
namespace {

constexpr size_t kBytesPerThreadedChannel = size_t{256} << 10;
constexpr size_t kSmallestFittedChunk = 4096;

class Fitter {
 public:
  Fitter(const Fabric& fabric, int network_threads)
      : fabric_(fabric),
        gated_(fabric.medium == Medium::TimeSlicedGpu),
        sizes_(fabric.layout.ranks(), gated_),
        largest_island_(size_t(describe_cluster(fabric.medium, fabric.layout).ranks_per_host)),
        // Two for each thread: one's messages travel while the kernel works on the other's.
        threaded_channels_(network_threads == 1 ? 1
                                                : std::min(2 * network_threads, kMostChannels)) {}

  SizeRanges fit(Collective kind, const SizeRanges& ranges) {
    far_peers_ = {};
    std::vector<size_t> sizes;
    for (const SizeRange& range : ranges) sizes.push_back(range.up_to_bytes);
    for (int channels = 2; channels <= threaded_channels_; ++channels) {
      sizes.push_back(size_t(channels) * kBytesPerThreadedChannel - 1);
    }
    std::sort(sizes.begin(), sizes.end());
    return tabulate_at(sizes,
                       [&](size_t bytes) { return fit(kind, bytes, look_up(ranges, bytes)); });
  }

 private:
  Choice fit(Collective kind, size_t bytes, Choice choice) {
    if (largest_island_ == 1) choice.protocol = Protocol::Simple;  // No hop is within a host.
    // Even where it is asked for, LL128 would give wrong sums if a line could arrive in pieces.
    if (choice.protocol == Protocol::LL128 && !fabric_.keeps_lines_whole) {
      choice.protocol = Protocol::LL;
    }
    const size_t worthwhile =
        std::min(bytes / kBytesPerThreadedChannel, size_t(threaded_channels_));
    choice.channels = std::max(choice.channels, int(worthwhile));
    while (choice.channels > 1 && largest_chunk(kind, choice) < kSmallestFittedChunk) {
      choice.channels /= 2;
    }
    // On a time-sliced GPU every chunk costs context switches.
    const size_t wanted = gated_ ? SIZE_MAX : std::max(choice.chunk_bytes, kChunkUnit);
    choice.chunk_bytes = std::min(wanted, largest_chunk(kind, choice));
    return choice;
  }

  // Every channel needs a full queue to each peer that it sends to.
  size_t largest_chunk(Collective kind, const Choice& choice) {
    size_t& far_peers = far_peers_[size_t(choice.algorithm)];
    if (far_peers == 0) {
      far_peers = size_t(std::max(most_remote_peers(choice.algorithm, kind, fabric_.layout), 1));
    }
    size_t per_peer = sizes_.far_collectives / far_peers;
    if (largest_island_ > 1) {
      per_peer = std::min(per_peer, choice.protocol == Protocol::Simple
                                        ? sizes_.near_collectives / (largest_island_ - 1)
                                        : SlotSizes::kUnpackedBytes / largest_island_);
    }
    return per_peer / size_t(choice.channels * kQueueDepth) / kChunkUnit * kChunkUnit;
  }

  const Fabric& fabric_;
  bool gated_;
  SlotSizes sizes_;
  size_t largest_island_;
  int threaded_channels_;
  std::array<size_t, kAlgorithmCount> far_peers_{};  // For the collective at hand.
};

}  // namespace

ChoiceTable fit_to_proxy(const ChoiceTable& table, const Fabric& fabric, int network_threads) {
  Fitter fitter(fabric, network_threads);
  ChoiceTable fitted;
  for (const CallClass calls : kCallClasses) fitted[calls] = fitter.fit(calls.kind, table[calls]);
  return fitted;
}

}  // namespace tutti::cuda

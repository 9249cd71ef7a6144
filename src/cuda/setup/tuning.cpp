#include "cuda/setup/tuning.h"

#include <algorithm>
#include <bit>

#include "control/setup/survey.h"
#include "cuda/rank/geometry.h"
#include "tuning/tabulate.h"

namespace tutti::cuda {
namespace {

// A channel has one slice on its way at a time. So it takes several to keep the GPU, the bus and
// the network busy at once, and to give each of the proxy's threads work.
constexpr int kChannelsToOverlap = 8;
constexpr size_t kBytesPerOverlappedChannel = size_t{128} << 10;
constexpr size_t kSmallestFittedChunk = 4096;

// Makes the model's choices fit the kernel and the network's slots.
class Fitter {
 public:
  Fitter(const Fabric& fabric, const Placement& placement, const Settings& settings)
      : fabric_(fabric),
        placement_(placement),
        area_(placement),
        fixes_chunk_(settings.buffer_bytes.has_value()),
        overlapped_channels_(std::min({kChannelsToOverlap, fabric.most_channels,
                                       settings.max_ctas.value_or(kMostChannels)})) {}

  SizeRanges fit(Collective kind, const SizeRanges& ranges) {
    remote_peers_ = {};
    std::vector<size_t> sizes;
    for (const SizeRange& range : ranges) sizes.push_back(range.up_to_bytes);
    for (int channels = 2; channels <= overlapped_channels_; channels *= 2) {
      sizes.push_back(size_t(channels) * bytes_per_channel(kind) - 1);
    }
    std::sort(sizes.begin(), sizes.end());
    return tabulate_at(sizes,
                       [&](size_t bytes) { return fit(kind, bytes, look_up(ranges, bytes)); });
  }

 private:
  // Of a segment. On a time-sliced GPU each channel may wait for context switches of its own.
  size_t bytes_per_channel(Collective kind) const {
    const Pattern pattern = pattern_of(kind);
    const size_t sharers =
        pattern.scatters || pattern.gathers ? 1 : size_t(placement_.largest_island);
    return kBytesPerOverlappedChannel * sharers * (placement_.gated ? 4 : 1);
  }

  Choice fit(Collective kind, size_t bytes, Choice choice) {
    // Flags would be of no use without a hop within a host, and a warp cannot park amid them.
    if (placement_.largest_island == 1 || placement_.gated) choice.protocol = Protocol::Simple;
    if (combines_too_many(kind, choice.algorithm)) choice.algorithm = Algorithm::Ring;
    const size_t worthwhile =
        std::min(bytes / bytes_per_channel(kind), size_t(overlapped_channels_));
    choice.channels = std::max(choice.channels, int(std::bit_floor(worthwhile)));
    while (choice.channels > 1 && largest_chunk(kind, choice) < kSmallestFittedChunk) {
      choice.channels /= 2;
    }
    // Only where data flows one way do a channel's slices follow each other without a pause.
    const bool streams =
        (kind == Collective::Broadcast || kind == Collective::Reduce) && !placement_.gated;
    const size_t wanted = fixes_chunk_ || streams ? std::max<size_t>(choice.chunk_bytes, kTileBytes)
                                                  : kMostChunkBytes;
    choice.chunk_bytes = std::min(wanted, largest_chunk(kind, choice));
    return choice;
  }

  int remote_peers(Collective kind, Algorithm algorithm) {
    int& peers = remote_peers_[size_t(algorithm)];
    if (peers == 0) peers = std::max(most_remote_peers(algorithm, kind, fabric_.layout), 1);
    return peers;
  }

  // A schedule that keeps the order of a sum combines one host's ranks, or a few hosts, at a time.
  // Any other may combine all its peers at once.
  bool combines_too_many(Collective kind, Algorithm algorithm) {
    return pattern_of(kind).reduces && !keeps_order(algorithm, fabric_.layout) &&
           remote_peers(kind, algorithm) + placement_.largest_island > most_sources(placement_) &&
           !traits_of(algorithm).follows_rings;
  }

  size_t largest_chunk(Collective kind, const Choice& choice) {
    const size_t slots =
        2 * size_t(choice.channels) * size_t(most_links(remote_peers(kind, choice.algorithm)));
    return slots > area_.slots ? 0 : area_.bytes / slots / kTileBytes * kTileBytes;
  }

  const Fabric& fabric_;
  const Placement& placement_;
  NetworkArea area_;
  bool fixes_chunk_;
  int overlapped_channels_;
  std::array<int, kAlgorithmCount> remote_peers_{};  // For the collective at hand.
};

}  // namespace

Tuner agree_on_gpu_tuner(Session& whole, Fabric fabric, const Placement& placement,
                         const Geometry& geometry, const Settings& settings) {
  fabric.most_channels = std::min(fabric.most_channels, geometry.warps());
  if (!placement.spans_hosts()) {
    const size_t in_lines = geometry.ring_lines / 2 * sizeof(uint64_t);
    fabric.one_shot_capacity = placement.gated ? kMaxSegmentBytes : in_lines;
    return agree_on_tuner(whole, fabric, settings);
  }
  return agree_on_tuner(whole, fabric, settings, [&](const ChoiceTable& table) {
    Fitter fitter(fabric, placement, settings);
    ChoiceTable fitted;
    for (const CallClass calls : kCallClasses) fitted[calls] = fitter.fit(calls.kind, table[calls]);
    return fitted;
  });
}

}  // namespace tutti::cuda

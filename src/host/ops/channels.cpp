#include "host/ops/channels.h"

#include <algorithm>

namespace tutti::host {

Channels::Channels(Context& context, PeerMemory& peer_memory)
    : context_(context), peer_memory_(peer_memory), plans_(context) {
  use(1);
}

void Channels::use(int count) {
  while (int(interpreters_.size()) < count) {
    interpreters_.push_back(
        std::make_unique<Interpreter>(context_, peer_memory_, int(interpreters_.size())));
  }
  count_ = size_t(count);
}

// Both ends of a message must cut it alike. So this and the next two use only what is equal on all
// ranks, and allow for the rank that needs the most.
size_t Channels::staging_per_slice(const Call& call, const Choice& choice) {
  int& peers = remote_peers_[size_t(choice.algorithm)][size_t(call.kind)];
  if (peers == 0) peers = most_remote_peers(choice.algorithm, call.kind, context_.layout);
  return context_.remote->staging().bytes.size() / (kNetworkBuffersPerPeer * size_t(peers));
}

int Channels::count_for(const Call& call, const Choice& choice) {
  size_t count = std::min(size_t(choice.channels), context_.terms.geometry.channels);
  if (count > 1 && context_.remote) {
    count = std::min(count, staging_per_slice(call, choice) / kMinNetworkSliceBytes);
  }
  return int(count);
}

size_t Channels::slice_bytes_for(const Call& call, const Choice& choice) {
  const Geometry& geometry = context_.terms.geometry;
  size_t bytes = std::min(choice.chunk_bytes, geometry.collective_slot_bytes);
  if (context_.remote)
    bytes = std::min(bytes, whole_lines(staging_per_slice(call, choice) / count_));
  if (!geometry.any_rank_has_company) return bytes;

  const SlotArea area = context_.segment.channel_slots(choice.protocol, {0, int(count_)});
  return std::min(bytes, choice.protocol == Protocol::Simple
                             ? area.slot_bytes
                             : LineLinks::capacity(choice.protocol, area.slot_bytes));
}

void Channels::start_schedule(const Call& call, const Choice& choice, Label label) {
  const int count = count_for(call, choice);
  use(count);
  const Run run{call, choice.protocol, count, slice_bytes_for(call, choice), label, {}};
  const std::span<const Plan> plans =
      plans_.scheduled(choice.algorithm, call.kind, call.root, count);
  for (size_t channel = 0; channel < count_; ++channel) {
    interpreters_[channel]->start(run, plans[channel]);
  }
}

void Channels::start_reading(const Call& call, ReadPlan shape, std::span<const Offer> offers) {
  use(1);
  const size_t slice_bytes =
      shape == ReadPlan::Whole ? kReadSliceBytes : context_.terms.geometry.collective_slot_bytes;
  interpreters_[0]->start({call, Protocol::Simple, 1, slice_bytes, {}, offers},
                          plans_.reading(shape, call.kind, call.root));
}

Progress Channels::advance(bool agreed) {
  Progress progress = Progress::Done;
  for (const auto& interpreter : in_use()) progress = both(progress, interpreter->advance(agreed));
  return progress;
}

bool Channels::awaits_memory() const noexcept {
  return std::any_of(in_use().begin(), in_use().end(),
                     [](const auto& interpreter) { return interpreter->awaits_memory(); });
}

bool Channels::awaits_network() const noexcept {
  return std::any_of(in_use().begin(), in_use().end(),
                     [](const auto& interpreter) { return interpreter->awaits_network(); });
}

void Channels::find_absent(std::vector<int>& absent) {
  for (const auto& interpreter : in_use()) interpreter->find_absent(absent);
}

}  // namespace tutti::host

#include "cuda/submit/plans.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "cuda/rank/geometry.h"
#include "cuda/submit/phases.h"
#include "tuning/one_host_model.h"

namespace tutti::cuda {
namespace {

constexpr size_t kMostCachedPlanBytes = size_t{16} << 20;
// A warp's lanes read past the end of a code.
constexpr size_t kPlanPaddingBytes = 2 * kWarpThreads * kPlanEntryBytes;

class PlanWriter {
 public:
  PlanWriter(const Plan& plan, const Placement& placement)
      : messages_(plan),
        most_steps_(kTilesInFlight * kTileBytes / lay_out_memory(placement).slot_bytes),
        most_operands_(size_t(most_operands(placement))),
        code_(kPlanEntryBytes) {
    for (const PlanStep& step : plan.steps) {
      for (const int peer : step.receivers) ++to_peers_[peer].messages;
      for (const Source& source : step.sources) {
        if (source.from == Source::From::Link) ++from_peers_[source.peer].messages;
      }
    }
    for (const PlanStep& step : plan.steps) add(step);
    flush();
  }

  std::vector<std::byte> finish(PlanHead head) {
    if (messages_.links.size() > head.links) {
      fail(ncclInternalError,
           "a plan has {} links to the network, and room for {}; report this as a bug",
           messages_.links.size(), head.links);
    }
    head.end = uint32_t(code_.size() / kPlanEntryBytes);
    std::memcpy(code_.data(), &head, sizeof head);
    return std::move(code_);
  }

 private:
  struct PeerLink {
    uint16_t messages = 0;  // In one slice.
    uint16_t written = 0;
  };

  void add(const PlanStep& step) {
    const bool combines = step.sources.size() > 1;
    const size_t operands = step.sources.size() + size_t(step.output_segment.has_value()) +
                            step.receivers.size() + size_t(!step.remote_receivers.empty());
    if (operands > most_operands_) {
      fail(ncclInternalError,
           "a step of {} operands is too large for the GPU; report this as a bug", operands);
    }
    const Source::From from = step.sources.front().from;
    if (std::exchange(last_from_, from) != from || combines || step.opens_phase ||
        sources_.size() == most_steps_ ||
        sources_.size() + targets_.size() + operands > most_operands_) {
      flush();
    }
    const auto number = uint8_t(sources_.size());
    const size_t first_target = targets_.size();
    add_targets(step, number);
    const int terms = std::accumulate(step.sources.begin(), step.sources.end(), 0,
                                      [](int sum, const Source& one) { return sum + one.terms; });
    for (const Source& source : step.sources) {
      OperandCode& code = sources_.emplace_back(source_code(step, source, number));
      code.first_target = uint8_t(first_target);
      code.targets = uint8_t(targets_.size() - first_target);
      code.halvings = uint8_t(average_shift(terms) - average_shift(source.terms));
    }
    if (combines) flush(true, step.completes);
  }

  static OperandCode operand(const PlanStep& step, uint8_t number, Place place, int index) {
    return {uint16_t(step.part), uint16_t(index), 0, 0, place, number, 0, 0, 0};
  }

  OperandCode operand(const PlanStep& step, uint8_t number, Place place,
                      NetworkMessage message) const {
    OperandCode code = operand(step, number, place, message.link);
    code.message = message.number;
    code.messages = messages_.links[message.link].messages;
    return code;
  }

  OperandCode peer_operand(const PlanStep& step, uint8_t number, Place place, int peer) {
    PeerLink& link = (place == Place::ToPeer ? to_peers_ : from_peers_)[peer];
    OperandCode code = operand(step, number, place, peer);
    code.message = link.written++;
    code.messages = link.messages;
    return code;
  }

  OperandCode source_code(const PlanStep& step, const Source& source, uint8_t number) {
    using enum Source::From;
    if (source.from == Network) {
      return operand(step, number, Place::FromNetwork, messages_.arrivals[arrivals_++]);
    }
    if (source.from == Link) return peer_operand(step, number, Place::FromPeer, source.peer);
    return operand(step, number, source.from == Input ? Place::Input : Place::Output,
                   source.segment);
  }

  // Those that someone waits for come first.
  void add_targets(const PlanStep& step, uint8_t number) {
    if (!step.remote_receivers.empty()) {
      targets_.push_back(
          operand(step, number, Place::ToNetwork, messages_.departures[departures_++]));
    }
    for (const int peer : step.receivers)
      targets_.push_back(peer_operand(step, number, Place::ToPeer, peer));
    if (step.output_segment)
      targets_.push_back(operand(step, number, Place::Output, *step.output_segment));
  }

  void flush(bool combines = false, bool completes = false) {
    if (sources_.empty()) return;
    append(MoveCode{uint8_t(sources_.size()), uint8_t(sources_.size() + targets_.size()), combines,
                    completes});
    for (OperandCode& source : sources_) {
      source.first_target += uint8_t(sources_.size());
      append(source);
    }
    for (const OperandCode& target : targets_) append(target);
    sources_.clear();
    targets_.clear();
  }

  template <typename Entry>
  void append(const Entry& entry) {
    const auto bytes = std::as_bytes(std::span(&entry, 1));
    code_.insert(code_.end(), bytes.begin(), bytes.end());
  }

  NetworkMessages messages_;
  std::array<PeerLink, kMaxRanks> to_peers_{}, from_peers_{};
  size_t most_steps_, most_operands_;
  Source::From last_from_{};
  size_t arrivals_ = 0, departures_ = 0;
  std::vector<OperandCode> sources_, targets_;  // Of the move at hand.
  std::vector<std::byte> code_;
};

// Messages that arrive together mostly wake a parked kernel together.
uint32_t count_waits(const Plan& plan) {
  constexpr uint32_t kMostPerPhase = 4;
  uint32_t waits = 0;
  uint32_t in_phase = 0;
  for (const PlanStep& step : plan.steps) {
    if (step.opens_phase) in_phase = 0;
    for (const Source& source : step.sources) {
      const bool is_message =
          source.from == Source::From::Link || source.from == Source::From::Network;
      if (is_message && ++in_phase <= kMostPerPhase) ++waits;
    }
  }
  return std::max(waits, 1U);
}

}  // namespace

std::vector<std::byte> encode_plan(const Plan& plan, PlanKey key, int links,
                                   const Placement& placement) {
  return PlanWriter(plan, placement)
      .finish(
          {0, uint16_t(plan.parts), uint16_t(links), uint16_t(key.root), uint8_t(key.algorithm)});
}

bool unrolls(Algorithm algorithm, Protocol protocol, const Placement& placement) noexcept {
  return !placement.spans_hosts() &&
         gpus_unroll(algorithm, protocol, placement.medium, placement.ranks());
}

Plans::Plans(const Tuner& tuner, PlanSite site, Placement placement)
    : site_(std::move(site)), placement_(std::move(placement)) {
  const int ranks = site_.layout.ranks();
  for (int index = 0; index < kScheduledCollectiveCount; ++index) {
    const auto kind = Collective(index);
    for (const Choice& choice : tuner.choices(kind)) {
      // On one host, OneShot has a kernel of its own.
      if (choice.algorithm == Algorithm::OneShot && !placement_.spans_hosts()) continue;
      int& channels = channels_of({kind, choice.algorithm, 0});
      channels = std::max(channels, choice.channels);
    }
    const bool has_root = pattern_of(kind).root_gives || pattern_of(kind).root_gets;
    for (const Algorithm algorithm : kAllAlgorithms) {
      const int channels = channels_of({kind, algorithm, 0});
      if (channels == 0) continue;
      for (int root = 0; root < (has_root && !placement_.spans_hosts() ? ranks : 1); ++root) {
        add_resident({kind, algorithm, root});
      }
      if (!has_root || !placement_.spans_hosts()) continue;
      // A plan's size depends on little but whether its root is this rank, of this host or neither.
      for (const int root :
           {site_.rank, (site_.rank + 1) % ranks, (site_.rank + ranks - 1) % ranks, ranks - 1}) {
        shared_bytes_ = std::max(shared_bytes_, size_t(4 * channels)
                                                    << encode({kind, algorithm, root}, 1).shift);
      }
    }
  }
  shared_at_ = resident_code_.size();
  shared_bytes_ += shared_bytes_ > 0 ? size_t{1} << 20 : kPlanPaddingBytes;
}

EncodedPlan Plans::encode(PlanKey key, int channels) const {
  EncodedPlan encoded;
  const int links = placement_.spans_hosts() ? site_.links(key) : 0;
  for (int channel = 0; channel < channels; ++channel) {
    const Plan plan = site_.lower(key, channel);
    const size_t bytes =
        encoded.to_upload.emplace_back(encode_plan(plan, key, links, placement_)).size();
    encoded.shift = std::max(encoded.shift, uint8_t(std::bit_width(bytes - 1)));
    if (channel == 0 && unrolls(key.algorithm, Protocol::Simple, placement_)) {
      encoded.phases = phases_of(plan, site_.rank, placement_.ranks());
    }
    encoded.parts = uint16_t(plan.parts);
    encoded.waits = std::max(encoded.waits, count_waits(plan));
  }
  return encoded;
}

void Plans::add_resident(PlanKey key) {
  EncodedPlan encoded = encode(key, channels_of(key));
  encoded.at = uint32_t(resident_code_.size());
  for (std::vector<std::byte>& code : std::exchange(encoded.to_upload, {})) {
    code.resize(size_t{1} << encoded.shift);
    resident_code_.insert(resident_code_.end(), code.begin(), code.end());
  }
  resident_code_.resize(round_up(resident_code_.size(), 128));
  resident_.emplace(key.packed(), std::move(encoded));
}

const EncodedPlan& Plans::find(PlanKey key) const {
  if (const auto found = resident_.find(key.packed()); found != resident_.end())
    return found->second;
  if (const auto found = others_.find(key.packed()); found != others_.end()) return found->second;
  if (others_bytes_ > kMostCachedPlanBytes) {
    others_.clear();
    others_bytes_ = 0;
  }
  EncodedPlan encoded = encode(key, channels_[size_t(key.kind)][size_t(key.algorithm)]);
  const size_t bytes = encoded.to_upload.size() << encoded.shift;
  if (bytes + kPlanPaddingBytes > shared_bytes_) {
    fail(ncclInternalError,
         "a plan takes {} bytes, and the GPU has room for {}; report this as a bug", bytes,
         shared_bytes_);
  }
  encoded.at = uint32_t(shared_at_);
  others_bytes_ += bytes;
  return others_.emplace(key.packed(), std::move(encoded)).first->second;
}

}  // namespace tutti::cuda

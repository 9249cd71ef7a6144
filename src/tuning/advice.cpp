#include "tuning/advice.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/call.h"
#include "tuning/tabulate.h"

namespace tutti {
namespace {

// NCCL's plugins know only these.
constexpr bool is_advised(Collective kind) { return kind <= Collective::AllReduce; }

// Entries count Tree's protocols, then Ring's.
template <typename Costs>
auto& entry_of(Costs& costs, size_t entry) {
  return (entry < kProtocolCount ? costs.tree : costs.ring)[entry % kProtocolCount];
}

// Neither Tree nor Ring keeps the order of a sum. Where that must be kept, Tree stands for the
// algorithms of few hops, and Ring for the others.
AlgorithmSet algorithms_meant(bool is_tree, const CallRules& rules) {
  if (!rules.keeps_order) return rules.allowed & just(is_tree ? Algorithm::Tree : Algorithm::Ring);
  return rules.bulk &
         algorithms_where([=](Algorithm each) { return traits_of(each).has_few_hops == is_tree; });
}

// Sizes that rules are written about: round in binary or decimal, as bytes or as elements.
std::vector<size_t> sizes_to_ask(size_t segments) {
  std::vector<size_t> sizes = size_grid(1, kMaxSegmentBytes + 1, 8);
  for (size_t unit = 1; unit < kMaxSegmentBytes / 100; unit *= 10) {
    for (const size_t digits : {1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16, 24, 28, 32, 36}) {
      sizes.push_back(digits * unit);
    }
  }
  for (size_t i = 0, count = sizes.size(); i < count && segments > 1; ++i) {
    sizes.push_back(divide_up(sizes[i], segments));
  }
  std::sort(sizes.begin(), sizes.end());
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());
  return sizes;
}

size_t segments_of(Collective kind, const Cluster& cluster) {
  const Pattern pattern = pattern_of(kind);
  return pattern.scatters || pattern.gathers ? size_t(cluster.ranks) : 1;
}

// The cheapest entry that was on offer, if the advisor changed any of those.
std::optional<size_t> advised_entry(const AdvisedCosts& offered, const AdvisedCosts& advised) {
  std::optional<size_t> best;
  bool has_changed = false;
  for (size_t entry = 0; entry < 2 * size_t{kProtocolCount}; ++entry) {
    if (entry_of(offered, entry) < 0) continue;
    const float cost = entry_of(advised, entry);
    has_changed |= cost != entry_of(offered, entry);
    if (cost >= 0 && (!best || cost < entry_of(advised, *best))) best = entry;
  }
  return has_changed ? best : std::nullopt;
}

}  // namespace

const Consultation::Offers& Consultation::offers_near(CallClass calls, size_t segment_bytes) {
  const size_t bytes = std::bit_ceil(segment_bytes);
  if (offers_.calls == calls && offers_.segment_bytes == bytes) return offers_;
  offers_.calls = calls;
  offers_.segment_bytes = bytes;
  const Cluster cluster = own_.cluster_for(calls.kind);
  const CallRules& rules = own_.rules().calls[calls];
  for (size_t entry = 0; entry < offers_.choices.size(); ++entry) {
    const AlgorithmSet meant = algorithms_meant(entry < kProtocolCount, rules);
    const auto protocol = Protocol(entry % kProtocolCount);
    Freedom freedom = rules.freedom;
    freedom.protocols &= just(protocol);
    entry_of(offers_.costs, entry) = AdvisedCosts::kUnavailable;
    if (meant.none() || freedom.protocols.none()) continue;
    const Prediction best = predict_winner(cluster, meant, calls.kind, bytes, freedom);
    // The model for one host does not tell protocols apart, and prefers Simple.
    const bool is_second_best = cluster.hosts == 1 && protocol != Protocol::Simple;
    entry_of(offers_.costs, entry) = float(best.seconds * (is_second_best ? 2e6 : 1e6));
    offers_.choices[entry] = best.choice;
  }
  return offers_;
}

Choice Consultation::decide(CallClass calls, size_t segment_bytes) {
  const Collective kind = calls.kind;
  Choice choice = look_up(own_.table()[calls], segment_bytes);
  if (!is_advised(kind)) return choice;
  const size_t bytes = segment_bytes * segments_of(kind, own_.cluster());
  const Offers& offers = offers_near(calls, segment_bytes);
  AdvisedCosts advised = offers.costs;
  if (!advisor_.adjust(kind, bytes, advised)) {
    has_failed_ = true;
    return choice;
  }
  if (const auto entry = advised_entry(offers.costs, advised)) choice = offers.choices[*entry];
  const Freedom& freedom = own_.rules().calls[calls].freedom;
  if (advised.channels > 0) {
    choice.channels = std::clamp(advised.channels, freedom.fewest_channels, freedom.most_channels);
  }
  if (const size_t chunk = advisor_.chunk_bytes(kind, bytes, choice); chunk != choice.chunk_bytes) {
    // Three significant bits, so that a chunk that grows with the size still makes few ranges.
    const size_t unit = std::max(std::bit_floor(chunk) / 4, kChunkUnit);
    choice.chunk_bytes = std::clamp(chunk / unit * unit, kChunkUnit, freedom.most_chunk_bytes);
  }
  return choice;
}

std::optional<ChoiceTable> Consultation::tabulate() {
  ChoiceTable table = own_.table();
  for (const CallClass calls : kCallClasses) {
    if (!is_advised(calls.kind)) continue;
    table[calls] = tabulate_exactly(sizes_to_ask(segments_of(calls.kind, own_.cluster())),
                                    [&](size_t bytes) { return decide(calls, bytes); });
    if (table[calls].empty()) return std::nullopt;
  }
  return table;
}

}  // namespace tutti

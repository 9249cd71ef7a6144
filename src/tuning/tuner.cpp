#include "tuning/tuner.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <mutex>
#include <set>
#include <string>

#include "base/call.h"
#include "base/log.h"
#include "schedule/pattern.h"
#include "tuning/cost_model.h"
#include "tuning/selection.h"

namespace tutti {
namespace {

constexpr AlgorithmSet only(Algorithm algorithm) { return {1ULL << unsigned(algorithm)}; }

// The algorithms that may run a collective at all.
AlgorithmSet possible_algorithms(const Cluster& cluster, Collective kind, bool deterministic) {
  using enum Algorithm;
  if (cluster.medium == Medium::TimeSlicedGpu && cluster.hosts == 1) return only(OneShot);
  AlgorithmSet possible;
  for (size_t i = 0; i < possible.size(); ++i) possible[i] = implements(Algorithm(i), kind);
  if (!deterministic || !pattern_of(kind).reduces) return possible;
  // With two levels, plain rank order gives other bits than the promised order does.
  const bool has_two_levels = cluster.hosts > 1 && cluster.ranks_per_host > 1;
  return has_two_levels ? only(OneShot) | only(Hierarchical)
                        : possible & ~(only(Ring) | only(Tree) | only(Butterfly));
}

// Narrows the choice by one setting, and remembers the collectives for which it cannot.
class Override {
 public:
  Override(const char* setting, const std::string& text, const Selection& selection)
      : setting_(setting), text_(text), selection_(selection) {}

  AlgorithmSet narrow(AlgorithmSet choice, Collective kind) {
    const AlgorithmSet narrowed = choice & selection_[size_t(kind)];
    if (narrowed.any()) return narrowed;
    ignored_for_ += fmt::format("{}{}", ignored_for_.empty() ? "" : ", ", name_of(kind));
    return choice;
  }

  void warn_once_if_ignored(bool deterministic) const {
    if (ignored_for_.empty()) return;
    const std::string message = fmt::format(
        "{}={} allows nothing that Tutti can use here{} for {}; ignoring it for those", setting_,
        text_, deterministic ? " with TUTTI_DETERMINISTIC" : "", ignored_for_);
    static std::mutex mutex;
    static std::set<std::string> said;
    const std::lock_guard lock(mutex);
    if (said.insert(message).second) log::warn("{}", message);
  }

 private:
  const char* setting_;
  std::string text_;
  Selection selection_;
  std::string ignored_for_;
};

// The rules for one collective.
struct Contest {
  const Cluster& cluster;
  Collective kind;
  AlgorithmSet bulk;
  size_t one_shot_always = 0;  // OneShot wins up to this size,
  size_t one_shot_limit = 0;   // and competes up to this one.

  Algorithm winner(size_t bytes) const {
    if (bytes <= one_shot_always) return Algorithm::OneShot;
    const AlgorithmSet entrants = bytes <= one_shot_limit ? bulk | only(Algorithm::OneShot) : bulk;
    Algorithm best = Algorithm::Direct;
    double best_seconds = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < entrants.size(); ++i) {
      if (!entrants[i]) continue;
      const double seconds = predict_collective_seconds(cluster, Algorithm(i), kind, bytes);
      // The margin keeps rounding from alternating between algorithms of equal cost.
      if (seconds < best_seconds * (1 - 1e-9)) {
        best = Algorithm(i);
        best_seconds = seconds;
      }
    }
    return best;
  }

  // Doubles the size until the winner changes, then finds the change by bisection.
  std::vector<SizeRange> ranges() const {
    std::vector<SizeRange> found;
    Algorithm current = winner(1);
    for (size_t low = 1; low < kMaxSegmentBytes;) {
      size_t high = 2 * low;
      if (winner(high) != current) {
        while (high - low > 1) {
          const size_t middle = low + (high - low) / 2;
          (winner(middle) == current ? low : high) = middle;
        }
        found.push_back({low, {current}});
        current = winner(high);
      }
      low = high;
    }
    found.push_back({SIZE_MAX, {current}});
    return found;
  }
};

// On one host, only these keep a result's bits the same at every size.
AlgorithmSet bulk_by_default(const Cluster& cluster, AlgorithmSet allowed) {
  const AlgorithmSet bulk = allowed & ~only(Algorithm::OneShot);
  const AlgorithmSet direct = bulk & only(Algorithm::Direct);
  return cluster.hosts == 1 && direct.any() ? direct : bulk;
}

}  // namespace

Tuner::Tuner(const Fabric& fabric, const Settings& settings)
    : cluster_(describe_cluster(fabric.medium, fabric.layout)) {
  cluster_.network = fabric.network;
  Override by_algorithm("NCCL_ALGO", settings.algorithms, parse_algorithms(settings.algorithms));
  Override by_protocol("NCCL_PROTO", settings.protocols, parse_protocols(settings.protocols));
  const bool time_sliced = fabric.medium == Medium::TimeSlicedGpu;
  const size_t capacity = time_sliced || cluster_.hosts > 1 ? SIZE_MAX : fabric.one_shot_capacity;
  for (size_t i = 0; i < ranges_.size(); ++i) {
    const auto kind = Collective(i);
    AlgorithmSet possible = possible_algorithms(cluster_, kind, settings.deterministic);
    if (capacity == 0) possible &= ~only(Algorithm::OneShot);
    const AlgorithmSet named = by_algorithm.narrow(possible, kind);
    const AlgorithmSet allowed = by_protocol.narrow(named, kind);
    Contest contest{cluster_, kind, bulk_by_default(cluster_, allowed)};
    if (contest.bulk.none()) {
      // Only OneShot is allowed, so the others take just the sizes that it cannot hold.
      const bool named_others = named != allowed;
      contest.bulk = bulk_by_default(cluster_, named_others ? named : possible);
      contest.one_shot_always = capacity;
    } else if (allowed[size_t(Algorithm::OneShot)]) {
      contest.one_shot_always = std::min(capacity, settings.one_shot_bytes.value_or(0));
      contest.one_shot_limit = settings.one_shot_bytes ? 0 : capacity;
    }
    ranges_[i] = contest.ranges();
    for (SizeRange& range : ranges_[i]) {
      Choice& choice = range.choice;
      if (choice.algorithm != Algorithm::OneShot) choice.protocol = Protocol::Simple;
      const bool is_bulk = range.up_to_bytes == SIZE_MAX && cluster_.hosts > 1;
      choice.channels = is_bulk ? std::min(2, fabric.most_channels) : 1;
      choice.chunk_bytes = std::min<size_t>(fabric.most_chunk_bytes, 512 << 10);
    }
  }
  if (cluster_.hosts > 1) barrier_ = plan(Collective::AllReduce, 0);
  by_algorithm.warn_once_if_ignored(settings.deterministic);
  by_protocol.warn_once_if_ignored(settings.deterministic);
}

std::vector<Algorithm> Tuner::candidates(Collective kind) const {
  if (size_t(kind) >= ranges_.size()) return {Algorithm::OneShot};
  std::vector<Algorithm> found;
  for (const SizeRange& range : ranges_[size_t(kind)]) {
    if (std::find(found.begin(), found.end(), range.choice.algorithm) == found.end()) {
      found.push_back(range.choice.algorithm);
    }
  }
  return found;
}

double Tuner::predict_seconds(Collective kind, size_t segment_bytes) const noexcept {
  if (is_point_to_point(kind)) return predict_transfer_seconds(cluster_, segment_bytes);
  if (kind == Collective::Barrier) return predict_seconds(Collective::AllReduce, 0);
  return predict_collective_seconds(cluster_, choose(kind, segment_bytes), kind, segment_bytes);
}

}  // namespace tutti

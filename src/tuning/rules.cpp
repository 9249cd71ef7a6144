#include "tuning/rules.h"

#include <algorithm>
#include <cstdint>

#include "base/log.h"
#include "tuning/selection.h"

namespace tutti {
namespace {

void add_to_list(std::string& list, Collective kind) {
  list += fmt::format("{}{}", list.empty() ? "" : ", ", name_of(kind));
}

AlgorithmSet implementations_of(Collective kind) {
  return algorithms_where([=](Algorithm each) { return implements(each, kind); });
}

// The collectives for which one setting cannot be followed.
struct Ignored {
  std::string lacking;     // It asks only for what Tutti lacks.
  std::string impossible;  // It asks for what cannot run here.
  std::string beside;      // Its general list is about other collectives, which is no mistake.
};

class RuleMaker {
 public:
  RuleMaker(const Fabric& fabric, const Cluster& cluster, const Settings& settings)
      : fabric_(fabric),
        cluster_(cluster),
        settings_(settings),
        algorithms_(parse_algorithms(settings.algorithms)),
        protocols_(parse_protocols(settings.protocols)),
        has_one_host_(cluster.hosts == 1),
        is_time_sliced_(has_one_host_ && fabric.medium == Medium::TimeSlicedGpu),
        capacity_(has_one_host_ && !is_time_sliced_ ? fabric.one_shot_capacity : SIZE_MAX),
        ordered_(
            algorithms_where([&](Algorithm each) { return keeps_order(each, fabric.layout); })) {}

  Rules make() {
    Rules rules;
    for (int index = 0; index < kScheduledCollectiveCount; ++index) {
      const auto kind = Collective(index);
      const AlgorithmSet possible = possible_algorithms(kind);
      const AlgorithmSet named = named_algorithms(kind, possible);
      const CallRules& free = rules.calls[{kind}] = rules_for(kind, named, possible, false);
      const bool asks_for_ll = free.freedom.protocols[size_t(Protocol::LL)];
      if (has_one_host_ && named == just(Algorithm::OneShot) && !asks_for_ll) {
        add_to_list(ignored_protocols_.impossible, kind);
      }
      if (!pattern_of(kind).reduces) continue;
      rules.calls[{kind, true}] =
          settings_.deterministic ? ordered_rules_for(kind, named, possible) : free;
    }
    warn("NCCL_ALGO", settings_.algorithms, ignored_algorithms_);
    warn("NCCL_PROTO", settings_.protocols, ignored_protocols_);
    rules.reasons = reasons();
    return rules;
  }

 private:
  AlgorithmSet possible_algorithms(Collective kind) const {
    using enum Algorithm;
    if (is_time_sliced_) return just(OneShot);
    AlgorithmSet possible = implementations_of(kind);
    if (capacity_ == 0) possible &= ~just(OneShot);
    return possible;
  }

  AlgorithmSet named_algorithms(Collective kind, AlgorithmSet possible) {
    const Selected& selected = algorithms_[size_t(kind)];
    const AlgorithmSet named(selected.names);
    if ((named & possible).any()) return named & possible;
    const bool is_beside = !selected.is_specific && (named & implementations_of(kind)).none();
    add_to_list(named.none() ? ignored_algorithms_.lacking
                : is_beside  ? ignored_algorithms_.beside
                             : ignored_algorithms_.impossible,
                kind);
    return possible;
  }

  // LL128 gives wrong data if a line can arrive in pieces, so there LL stands in, whoever asks.
  ProtocolSet allowed_protocols(Collective kind) const {
    const ProtocolSet named(protocols_[size_t(kind)].names);
    if (fabric_.keeps_lines_whole) return named;
    return named == just(Protocol::LL128) ? just(Protocol::LL) : named & ~just(Protocol::LL128);
  }

  Freedom freedom_for(Collective kind) const {
    Freedom freedom{allowed_protocols(kind)};
    const int rings = std::max(1, int(fabric_.layout.rings.size()));
    freedom.most_channels = std::min({fabric_.most_channels, has_one_host_ ? rings : kMostChannels,
                                      settings_.max_ctas.value_or(kMostChannels)});
    freedom.fewest_channels = std::min(settings_.min_ctas.value_or(1), freedom.most_channels);
    // On a time-sliced GPU each channel waits for context switches of its own.
    if (fabric_.medium == Medium::TimeSlicedGpu) freedom.most_channels = freedom.fewest_channels;
    size_t most_chunk = fabric_.most_chunk_bytes;
    if (settings_.buffer_bytes) {
      most_chunk = std::min(most_chunk, *settings_.buffer_bytes / kQueueDepth);
      freedom.least_chunk_bytes = most_chunk;
    }
    freedom.most_chunk_bytes = std::max(most_chunk / kChunkUnit, size_t{1}) * kChunkUnit;
    freedom.least_chunk_bytes = std::min(freedom.least_chunk_bytes, freedom.most_chunk_bytes);
    freedom.most_bytes_of_all_chunks = fabric_.most_bytes_of_all_chunks;
    return freedom;
  }

  // On one host, Direct moves the fewest bytes in the fewest steps, if all ranks reach each other.
  AlgorithmSet bulk_among(AlgorithmSet allowed) const {
    if (!has_one_host_) return allowed & ~just(Algorithm::OneShot);
    if (cluster_.wiring != Wiring::Full && allowed[size_t(Algorithm::Ring)]) {
      return just(Algorithm::Ring);
    }
    if (allowed[size_t(Algorithm::Direct)]) return just(Algorithm::Direct);
    return allowed & ~just(Algorithm::OneShot);
  }

  CallRules ordered_rules_for(Collective kind, AlgorithmSet named, AlgorithmSet possible) {
    possible &= ordered_;
    if ((named & possible).any()) return rules_for(kind, named & possible, possible, true);
    add_to_list(overruled_, kind);
    return rules_for(kind, possible, possible, true);
  }

  CallRules rules_for(Collective kind, AlgorithmSet named, AlgorithmSet possible,
                      bool is_ordered) const {
    const AlgorithmSet one_shot = just(Algorithm::OneShot);
    CallRules rules{named, bulk_among(named), 0, 0, freedom_for(kind), 0, is_ordered};
    // On one host, OneShot is the protocol LL.
    const ProtocolSet protocols = rules.freedom.protocols;
    const bool may_use_one_shot = !has_one_host_ || protocols[size_t(Protocol::LL)];
    rules.one_shot_capacity = may_use_one_shot ? capacity_ : 0;
    if (named == one_shot) {
      rules.bulk = bulk_among(possible);  // For the sizes that it cannot hold.
      rules.one_shot_always = capacity_;
    } else if ((named & one_shot).none() || !may_use_one_shot) {
      return rules;
    } else if (has_one_host_ && protocols == just(Protocol::LL)) {
      rules.one_shot_always = capacity_;
    } else {
      rules.one_shot_always = std::min(capacity_, settings_.one_shot_bytes.value_or(0));
      rules.one_shot_limit = settings_.one_shot_bytes ? 0 : capacity_;
    }
    return rules;
  }

  void warn(const char* setting, const std::string& text, const Ignored& ignored) const {
    if (!ignored.lacking.empty()) {
      const std::string message =
          fmt::format("{}={} allows nothing that Tutti implements for {}; ignoring it for those",
                      setting, text, ignored.lacking);
      if (is_first_mention(message)) log::alert("{}", message);
    }
    if (!ignored.impossible.empty() && cluster_.ranks > 1) {
      const std::string message =
          fmt::format("{}={} allows nothing that Tutti can use here for {}; ignoring it for those",
                      setting, text, ignored.impossible);
      if (is_first_mention(message)) log::warn("{}", message);
    }
  }

  std::vector<std::string> reasons() const {
    std::vector<std::string> found;
    const auto note_if = [&](bool applies, const std::string& reason) {
      if (applies) found.push_back(reason);
    };
    const std::string& beside = ignored_algorithms_.beside;
    note_if(
        is_time_sliced_,
        "processes share a GPU, so every round costs context switches and only OneShot is used");
    note_if(has_one_host_ && !is_time_sliced_ && cluster_.wiring != Wiring::Full,
            "not all GPUs reach each other, so large messages follow rings where they may");
    note_if(!overruled_.empty(),
            overruling(fmt::format("NCCL_ALGO={}", settings_.algorithms), overruled_));
    note_if(!settings_.algorithms.empty(),
            fmt::format("NCCL_ALGO={} limits the algorithms{}{}", settings_.algorithms,
                        beside.empty() ? "" : ", and does not apply to ", beside));
    note_if(!settings_.protocols.empty(),
            fmt::format("NCCL_PROTO={} limits the protocols", settings_.protocols));
    const auto is_only_ll128 = [](const Selected& selected) {
      return ProtocolSet(selected.names) == just(Protocol::LL128);
    };
    note_if(!fabric_.keeps_lines_whole &&
                std::any_of(protocols_.begin(), protocols_.end(), is_only_ll128),
            "a 128-byte store may arrive in pieces here, so LL stands in for LL128");
    note_if(!has_one_host_ && (settings_.min_ctas || settings_.max_ctas),
            "NCCL_MIN_NCHANNELS, NCCL_MAX_NCHANNELS or their CTAS forms limit the channels");
    note_if(!has_one_host_ && settings_.buffer_bytes, "NCCL_BUFFSIZE fixes the chunk");
    return found;
  }

  const Fabric& fabric_;
  const Cluster& cluster_;
  const Settings& settings_;
  Selection algorithms_;
  Selection protocols_;
  bool has_one_host_;
  bool is_time_sliced_;
  size_t capacity_;       // Of OneShot.
  AlgorithmSet ordered_;  // Those that keep the order of a sum here.
  Ignored ignored_algorithms_;
  Ignored ignored_protocols_;
  std::string
      overruled_;  // The collectives for which NCCL_ALGO names nothing that keeps the order.
};

}  // namespace

std::string overruling(std::string_view source, std::string_view collectives) {
  return fmt::format(
      "{} is overruled for floating-point {}, to keep the order of the sum; "
      "TUTTI_DETERMINISTIC=0 would follow it",
      source, collectives);
}

Rules make_rules(const Fabric& fabric, const Cluster& cluster, const Settings& settings) {
  return RuleMaker(fabric, cluster, settings).make();
}

}  // namespace tutti

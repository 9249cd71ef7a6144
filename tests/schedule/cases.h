// Layouts, and whole sets of schedules for them.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <string>

#include "schedule/checker.h"

namespace tutti::schedule_cases {

inline Layout even_layout(int hosts, int ranks_per_host) {
  Layout layout;
  for (int host = 0; host < hosts; ++host) {
    layout.host_of_rank.insert(layout.host_of_rank.end(), size_t(ranks_per_host), host);
  }
  return layout;
}

// Hosts of uneven size, with scattered ranks and numbers that have gaps.
inline Layout seeded_layout(int ranks, std::mt19937& random) {
  const unsigned hosts = 1 + random() % unsigned(ranks);
  Layout layout;
  for (int rank = 0; rank < ranks; ++rank) {
    layout.host_of_rank.push_back(7 * int(std::min(random() % hosts, random() % hosts)));
  }
  return layout;
}

// Gives the layout a few rings in any order, and any wiring.
inline Layout with_seeded_rings(Layout layout, std::mt19937& random) {
  layout.rings.assign(1 + random() % 3, ring_of(layout, 0));
  for (std::vector<int>& ring : layout.rings) std::shuffle(ring.begin(), ring.end(), random);
  layout.wiring = Wiring(random() % 3);
  return layout;
}

struct Case {
  Algorithm algorithm;
  Claim claim;
  int channel = 0;

  std::vector<Schedule> schedules() const {
    std::vector<Schedule> all(size_t(claim.layout.ranks()));
    for (int rank = 0; rank < claim.layout.ranks(); ++rank) {
      all[rank] = make_schedule(algorithm, claim.kind, claim.layout, rank, claim.root, channel);
    }
    return all;
  }

  std::string name() const {
    std::string text = fmt::format("{} {}, root {}, channel {}, hosts", name_of(algorithm),
                                   name_of(claim.kind), claim.root, channel);
    for (const int host : claim.layout.host_of_rank) text += fmt::format(" {}", host);
    return text;
  }
};

inline Case case_of(Algorithm algorithm, Collective kind, const Layout& layout, int root = 0) {
  return {algorithm, {kind, layout, root, keeps_order(algorithm, layout)}};
}

// Every algorithm with every collective that it implements.
inline std::vector<Case> cases_on(const Layout& layout, int root, int channel = 0) {
  std::vector<Case> cases;
  for (int a = 0; a < kAlgorithmCount; ++a) {
    for (int k = 0; k < kScheduledCollectiveCount; ++k) {
      if (!implements(Algorithm(a), Collective(k))) continue;
      cases.push_back(case_of(Algorithm(a), Collective(k), layout, root));
      cases.back().channel = channel;
    }
  }
  return cases;
}

// traffic[from][to], in segments.
inline std::vector<std::vector<double>> traffic_of(const Case& sample) {
  std::vector<std::vector<double>> traffic;
  for (const Schedule& schedule : sample.schedules()) {
    std::vector<double>& sent = traffic.emplace_back(size_t(sample.claim.layout.ranks()));
    for (const Phase& phase : schedule.phases) {
      for (const Step& step : phase) {
        for (const Operand& target : step.targets) {
          if (target.place == Operand::Place::Peer) sent[target.index] += 1.0 / schedule.parts;
        }
      }
    }
  }
  return traffic;
}

// The most segments that any one host sends to the others, or takes from them, if the message is
// split over so many channels.
inline double busiest_host_traffic(Case sample, int channels = 1) {
  const std::vector<int>& host_of = sample.claim.layout.host_of_rank;
  std::vector<double> load(2 * size_t(*std::max_element(host_of.begin(), host_of.end()) + 1));
  for (sample.channel = 0; sample.channel < channels; ++sample.channel) {
    const auto traffic = traffic_of(sample);
    for (size_t from = 0; from < host_of.size(); ++from) {
      for (size_t to = 0; to < host_of.size(); ++to) {
        if (host_of[from] == host_of[to]) continue;
        load[2 * host_of[from]] += traffic[from][to];
        load[2 * host_of[to] + 1] += traffic[from][to];
      }
    }
  }
  return *std::max_element(load.begin(), load.end()) / channels;
}

}  // namespace tutti::schedule_cases

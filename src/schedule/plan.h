// A schedule, lowered for one rank and channel: a flat list of steps that says which buffers and
// links each reads and writes. Both executors run plans, and the GPU's proxy reads from them which
// network messages to expect.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "schedule/schedule.h"

namespace tutti {

struct Source {
  enum class From : uint8_t { Input, Output, Link, PeerInput, Network };
  From from;
  int peer;       // Numbered within the island, except for Network.
  int segment;    // Unused for Link and Network.
  int terms = 1;  // As in Operand.

  bool is_in_island() const noexcept { return from == From::Link || from == From::PeerInput; }
};

struct PlanStep {
  int part = 0;
  bool completes = false;
  std::optional<int> output_segment;
  std::vector<Source> sources;
  std::vector<int> receivers;  // Numbered within the island.
  std::vector<int> remote_receivers = {};
  size_t arrivals = 0;       // Its sources that come through the network.
  bool opens_phase = false;  // It may depend on the step before it.

  bool only_empties_link() const noexcept {
    return sources.size() == 1 && sources[0].from == Source::From::Link && output_segment &&
           receivers.empty() && remote_receivers.empty();
  }
  bool only_receives() const noexcept {
    return arrivals == 1 && sources.size() == 1 && receivers.empty() && remote_receivers.empty();
  }
};

// A message from another island.
struct Arrival {
  int peer;
  int part;
  std::optional<int> output_segment;  // Where its step copies it to.
};

// The steps run in order, once for each slice of the parts.
struct Plan {
  int parts = 1;
  std::vector<PlanStep> steps;

  std::vector<Arrival> arrivals = {};  // In the order of the steps.
  size_t remote_senders = 0;           // How many different ones.
  size_t remote_receivers = 0;
  bool reads_output = false;  // Partial results rest there.
  // Out of place, messages may leave from the output and arrive in it, even ahead of their steps.
  bool lends_output = false;
  // Even in place, no write reaches bytes that a message or an earlier step has yet to read.
  bool lends_in_place = false;
};

// Gives a rank's number within the caller's island, or -1 if it is reached through the network.
using LocalRankOf = std::function<int(int rank)>;

Plan lower(const Schedule& schedule, Collective kind, const LocalRankOf& local_rank_of);

}  // namespace tutti

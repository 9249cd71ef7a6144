// What the interpreter runs: a schedule, or one of two plans that read the peers' inputs in place.
#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "host/rank/context.h"
#include "schedule/schedule.h"

namespace tutti::host {

struct Source {
  enum class From : uint8_t { Input, Output, Link, PeerInput, Network };
  From from;
  int peer;     // Numbered within the island, except for Network.
  int segment;  // Unused for Link and Network.

  bool is_in_island() const noexcept { return from == From::Link || from == From::PeerInput; }
};

struct PlanStep {
  int part = 0;
  bool completes = false;
  std::optional<int> output_segment;
  std::vector<Source> sources;
  std::vector<int> receivers;  // Numbered within the island.
  std::vector<int> remote_receivers = {};
  size_t arrivals = 0;  // Its sources that come through the network.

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
  // Even in place, no write reaches bytes that a message or an earlier step has yet to read.
  bool lends_in_place = false;
};

enum class ReadPlan : uint8_t {
  Whole,  // Each getter reads all that it needs.
  Split,  // For AllReduce and Reduce: each rank reduces one part, and sends it to the getters.
};

// Builds each plan on first use. A reference lasts until the next look-up.
class PlanCache {
 public:
  explicit PlanCache(const Context& context) : context_(context) {}

  // One for each channel.
  std::span<const Plan> scheduled(Algorithm algorithm, Collective kind, int root, int channels);
  const Plan& reading(ReadPlan shape, Collective kind, int root);

 private:
  template <typename Build>
  std::span<const Plan> find_or_build(int variant, Collective kind, int root, int channels,
                                      Build build);

  const Context& context_;
  std::unordered_map<uint64_t, std::vector<Plan>> plans_;
  size_t steps_ = 0;
};

}  // namespace tutti::host

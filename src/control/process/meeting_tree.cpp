#include "control/process/meeting_tree.h"

#include <algorithm>

namespace tutti {
namespace {

constexpr int kMostGuestsWithoutRelays = 2 * kFanOut;

wire::Node node_in_seat(const Roster& roster, std::span<const int> ranks, int seat,
                        const MeetingKey& key, int share) {
  const int rank = ranks[size_t(seat)];
  return {roster.card(rank).endpoint, key, seat, rank, roster.name(rank), share};
}

}  // namespace

// The relays of level n serve runs of kFanOut^n seats, so the lowest usually serve one host. Each
// level takes another guest of the run, so that none has to run several.
std::vector<wire::Node> relays_among(const Roster& roster, std::span<const int> ranks, int rank,
                                     const MeetingKey& key) {
  const auto seats = int(ranks.size());
  if (seats <= kMostGuestsWithoutRelays) return {};
  const auto seat = int(std::find(ranks.begin(), ranks.end(), rank) - ranks.begin());
  const std::array<uint64_t, 3> words{key.scope, uint64_t(key.occasion), key.number};
  const uint64_t scope = hash_bytes(std::as_bytes(std::span(words)));
  std::vector<wire::Node> relays;
  for (int level = 1, run = kFanOut; run < seats; ++level, run *= kFanOut) {
    const int first = seat / run * run;
    const int share = std::min(run, seats - first);
    if (share <= run / kFanOut) continue;  // It would have one child.
    const MeetingKey own_key{scope, Occasion::Relay, uint64_t(level) << 32 | uint64_t(first)};
    relays.push_back(
        node_in_seat(roster, ranks, first + std::min(level, share - 1), own_key, share));
  }
  return relays;
}

std::vector<wire::Node> path_to_root(const Roster& roster, std::span<const int> ranks, int rank,
                                     const MeetingKey& key) {
  std::vector<wire::Node> path = relays_among(roster, ranks, rank, key);
  const auto lowest = int(std::min_element(ranks.begin(), ranks.end()) - ranks.begin());
  path.push_back(node_in_seat(roster, ranks, lowest, key, int(ranks.size())));
  return path;
}

}  // namespace tutti

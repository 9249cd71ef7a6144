// The shape of a meeting's tree. No node has more than about kFanOut children, so a round takes a
// logarithmic number of hops, and no process serves all guests.
#pragma once

#include <span>

#include "control/messages/messages.h"
#include "control/messages/roster.h"

namespace tutti {

inline constexpr int kFanOut = 8;
// Up to here, the ranks of an init all attend at their unique id. Relays would have to listen for
// TCP before they know whether any rank is on another host.
inline constexpr int kMostGuestsOfSmallInit = 64;

// For nodes that are numbered level by level, from the root's 0.
constexpr size_t parent_in_heap(size_t node) noexcept { return (node - 1) / kFanOut; }

// In both, `ranks` lists the guests by seat, and the result is the way up from the guest `rank`.
// Each relay is run by a guest below it, which therefore cannot finish a round before the relay.

// Empty in a small meeting.
std::vector<wire::Node> relays_among(const Roster& roster, std::span<const int> ranks, int rank,
                                     const MeetingKey& key);
// The relays, and then the root, which is with the lowest rank.
std::vector<wire::Node> path_to_root(const Roster& roster, std::span<const int> ranks, int rank,
                                     const MeetingKey& key);

}  // namespace tutti

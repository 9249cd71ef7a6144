// The meetings that lead to a new communicator.
#pragma once

#include "control/session/rank_session.h"

namespace tutti {

struct Convocation {
  std::string purpose;  // "init", "Split", ...
  MeetingKey key;
  Attendance::Venue venue;
  // The guests by seat, as messages should number them: by their ranks in the parent, if any.
  std::vector<int> ranks;
  int rank = 0;
  Card card;
  const RankSession* parent = nullptr;
  const Settings& settings;
  const Cancellation& cancellation;
  // Stands in the parent's fault, if that is how a guest that cannot reach the venue excuses
  // itself.
  std::string excuse_mark = {};
  // The guests are known or likely to be on several hosts, so the first round may give addresses.
  bool listens_early = false;
  int guests_of_id = 0;  // At init, the ranks that turn to the same unique id as this one.
  std::optional<LinkMeasurement> link_measurement = {};  // For the new communicator.
  mutable bool has_met = false;  // From then on, the venue sees this guest leave.
};

// One round, which gives all guests' contributions in seat order.
ByteString gather_at(const Convocation& convocation, ByteString mine);

// Each guest becomes the rank that its seat says.
std::unique_ptr<Membership> found_communicator(const Convocation& convocation);

// For join() and grow(). The invitations differ, and are no more than the ranks.
std::unique_ptr<Membership> accept_invitation(std::span<const wire::Invitation> invitations,
                                              int rank, int size, const Settings& settings,
                                              const Cancellation& cancellation,
                                              const RankSession* parent);

// On this host's best addresses. Call it without the control mutex.
Listeners listen_for_other_hosts(Hub& hub, const Settings& settings);

}  // namespace tutti

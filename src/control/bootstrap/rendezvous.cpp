#include <numeric>

#include "base/log.h"
#include "control/bootstrap/excuse.h"
#include "control/bootstrap/founding.h"

namespace tutti {
namespace {

wire::Invitation invitation_from_comm_id(const Settings& settings) {
  wire::Invitation invitation;
  invitation.rank_zero_listens = true;
  invitation.endpoint.addresses = {resolve_comm_id(settings.comm_id, settings.socket_family)};
  const uint64_t port = invitation.endpoint.addresses.front().port;
  invitation.endpoint.token = {hash_text(settings.secret, port), hash_text(settings.secret, ~port)};
  return invitation;
}

Convocation convene_by_id(const wire::Invitation& invitation, int rank, int size,
                          const Settings& settings, const Cancellation& cancellation) {
  std::vector<int> ranks(size_t(size), 0);
  std::iota(ranks.begin(), ranks.end(), 0);
  const bool late = invitation.rank_zero_listens;
  return {
      .purpose = "init",
      .key = meeting_key_of(invitation.endpoint.token),
      .venue = {invitation.endpoint, late},
      .host_name =
          late ? "rank 0, at NCCL_COMM_ID=" + to_string(invitation.endpoint.addresses[0])
               : fmt::format("the process that made the unique id (pid {})", invitation.pid),
      .host_rank = late ? 0 : -1,
      .ranks = std::move(ranks),
      .rank = rank,
      .card = identify_this_process(settings),
      .settings = settings,
      .cancellation = cancellation,
  };
}

// One listener is enough, so each further id is used up by a meeting of one.
void use_up(const wire::Invitation& invitation, const Settings& settings,
            const Cancellation& cancellation) {
  try {
    gather_at(convene_by_id(invitation, 0, 1, settings, cancellation), {});
  } catch (const Error& error) {
    log::info(log::Subsystem::Bootstrap, "Passing over a spare unique id: {}", error.what());
  }
}

// The ranks of the other version then fail too, where they would wait for this one.
void give_notice_to_other_version(const ncclUniqueId& id, const Settings& settings) {
  constexpr double kKnockSeconds = 0.5;
  const auto endpoint = wire::endpoint_of_other_version(id);
  if (!endpoint) return;
  Dialler dialler(*endpoint, {~endpoint->host_key, settings.unreachable_seconds});
  PollSet set;
  for (const Moment start = ControlClock::now(); seconds_since(start) < kKnockSeconds;) {
    if (dialler.advance() || dialler.failure()) return;
    set.clear();
    dialler.add_to(set);
    set.wait(kControlTick);
  }
}

}  // namespace

ncclUniqueId make_unique_id(const Settings& settings) {
  if (!settings.comm_id.empty()) return wire::to_unique_id(invitation_from_comm_id(settings));
  const Member self = identify_this_process(settings).member;
  const HubUse hub;
  Listeners listeners = listen_for_other_hosts(*hub, settings);
  wire::Invitation invitation{hub->endpoint(self.host_key, listeners), self.pid, false};
  invitation.endpoint.token = random_token();
  const ControlLock lock = lock_control();
  hub->desk().introduce(self);
  hub->meetings().announce(invitation.endpoint.token, std::move(listeners),
                           MeetingPoint::Access::HoldersOfId);
  return wire::to_unique_id(invitation);
}

std::unique_ptr<Membership> accept_invitation(const wire::Invitation& invitation, int rank,
                                              int size, const Settings& settings,
                                              const Cancellation& cancellation,
                                              const RankSession* parent) {
  if (size < 1 || size > kMaxRanks) {
    fail(ncclInvalidArgument, "a communicator has 1 to {} ranks, not {}", kMaxRanks, size);
  }
  if (rank < 0 || rank >= size) {
    fail(ncclInvalidArgument, "rank {} is outside a communicator of {} ranks", rank, size);
  }
  const ReserveAccess reserve;
  std::optional<Convocation> convocation;
  try {
    return with_errors_only([&] {
      convocation.emplace(convene_by_id(invitation, rank, size, settings, cancellation));
      convocation->parent = parent;
      const HubUse hub;
      if (invitation.rank_zero_listens && rank == 0) open_fixed_meeting(*hub, invitation, settings);
      return found_communicator(*convocation);
    });
  } catch (const FaultError&) {
    throw;
  } catch (const Error& error) {
    // By now the control thread has given back its descriptors, which may have been the last.
    if (error.code() == ncclSystemError && !(convocation && convocation->has_met)) {
      send_excuse(invitation, rank, size, settings, error, "init");
    }
    throw;
  }
}

std::unique_ptr<Membership> join(std::span<const ncclUniqueId> ids, int rank, int size,
                                 const Settings& settings, const Cancellation& cancellation) {
  if (ids.empty()) fail(ncclInvalidArgument, "rank {}: no unique id was given", rank);
  const ReserveAccess reserve;
  give_notice_to_other_version(ids.front(), settings);
  std::vector<wire::Invitation> invitations;
  try {
    for (const ncclUniqueId& id : ids) invitations.push_back(wire::parse_unique_id(id));
  } catch (const Error& error) {
    decline_invitation(ids.front(), rank, size, settings, error, "init");
    throw;
  }
  if (rank > 0 && size_t(rank) < ids.size()) {
    const wire::Invitation& spare = invitations[size_t(rank)];
    if (!spare.rank_zero_listens && spare.endpoint.token != invitations[0].endpoint.token) {
      use_up(spare, settings, cancellation);
    }
  }
  return accept_invitation(invitations[0], rank, size, settings, cancellation, nullptr);
}

}  // namespace tutti

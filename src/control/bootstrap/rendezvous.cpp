#include <numeric>
#include <set>

#include "control/bootstrap/excuse.h"
#include "control/bootstrap/founding.h"
#include "control/messages/secret.h"
#include "control/process/meeting_tree.h"

namespace tutti {
namespace {

wire::Invitation invitation_from_comm_id(const Settings& settings) {
  wire::Invitation invitation;
  invitation.rank_zero_listens = true;
  invitation.endpoint.addresses = {resolve_comm_id(settings.comm_id, settings.socket_family)};
  const uint16_t port = invitation.endpoint.addresses.front().port;
  invitation.endpoint.token = token_of_secret(fmt::format("NCCL_COMM_ID at {}", port), settings);
  return invitation;
}

wire::Node node_of_id(const wire::Invitation& invitation, size_t number, const Settings& settings) {
  wire::Node node{endpoint_for_joining(invitation, settings),
                  meeting_key_of(invitation.endpoint.token)};
  if (invitation.rank_zero_listens) {
    node.rank = 0;
    node.name = "rank 0, at NCCL_COMM_ID=" + to_string(invitation.endpoint.addresses[0]);
  } else {
    node.name = fmt::format("the process that made {} (pid {})",
                            number == 0 ? "the unique id" : fmt::format("unique id {}", number),
                            invitation.pid);
  }
  return node;
}

// The ids' makers form a tree. Each serves a run of ranks, and the first runs are one longer, as
// programs that make each id on a rank of its run expect.
Convocation convene_by_id(std::span<const wire::Invitation> invitations, int rank, int size,
                          const Settings& settings, const Cancellation& cancellation) {
  const int run = size / int(invitations.size());
  const int long_runs = size % int(invitations.size());
  const int own = rank < long_runs * (run + 1) ? rank / (run + 1) : (rank - long_runs) / run;
  std::vector<wire::Node> path;
  for (auto id = size_t(own);; id = parent_in_heap(id)) {
    path.push_back(node_of_id(invitations[id], id, settings));
    if (id == 0) break;
  }
  std::vector<int> ranks(size_t(size), 0);
  std::iota(ranks.begin(), ranks.end(), 0);
  return {
      .purpose = "init",
      .key = path.back().key,
      .venue = {std::move(path), invitations[0].rank_zero_listens},
      .ranks = std::move(ranks),
      .rank = rank,
      .card = identify_this_process(settings),
      .settings = settings,
      .cancellation = cancellation,
      .listens_early = size > kMostGuestsOfSmallInit,
      .guests_of_id = run + (own < long_runs ? 1 : 0),
  };
}

// The old ranks of a Grow know each other, so only the top of their tree calls the id's maker.
void go_through_parent(Convocation& convocation, const RankSession& parent) {
  convocation.parent = &parent;
  const std::vector<wire::Node> relays =
      relays_among(parent.roster(), std::span(convocation.ranks).first(size_t(parent.size())),
                   convocation.rank, convocation.key);
  if (relays.empty() || convocation.venue.may_open_late) return;
  convocation.venue.path.insert(convocation.venue.path.begin(), relays.begin(), relays.end());
  convocation.guests_of_id = 0;
}

// Drops the ids that add no listener: copies, those of NCCL_COMM_ID, and more than one to a rank.
void drop_spare_ids(std::vector<wire::Invitation>& invitations, int size) {
  std::set<Token> seen;
  std::vector<wire::Invitation> kept;
  for (wire::Invitation& each : invitations) {
    const bool is_spare = !kept.empty() && (int(kept.size()) >= size || each.rank_zero_listens ||
                                            kept[0].rank_zero_listens);
    if (!is_spare && seen.insert(each.endpoint.token).second) kept.push_back(std::move(each));
  }
  invitations = std::move(kept);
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
  hub->meetings().announce(token_for_joining(invitation.endpoint.token, settings),
                           std::move(listeners), MeetingPoint::Access::HoldersOfId);
  return wire::to_unique_id(invitation);
}

std::unique_ptr<Membership> accept_invitation(std::span<const wire::Invitation> invitations,
                                              int rank, int size, const Settings& settings,
                                              const Cancellation& cancellation,
                                              const RankSession* parent) {
  if (size < 1 || size > kMaxRanks) {
    fail(ncclInvalidArgument, "a communicator has 1 to {} ranks, not {}", kMaxRanks, size);
  }
  if (rank < 0 || rank >= size) {
    fail(ncclInvalidArgument, "rank {} is outside a communicator of {} ranks", rank, size);
  }
  const ReserveAccess reserve;
  const wire::Invitation& invitation = invitations[0];
  std::optional<Convocation> convocation;
  try {
    return with_errors_only([&] {
      convocation.emplace(convene_by_id(invitations, rank, size, settings, cancellation));
      if (parent != nullptr) go_through_parent(*convocation, *parent);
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
  drop_spare_ids(invitations, size);
  return accept_invitation(invitations, rank, size, settings, cancellation, nullptr);
}

}  // namespace tutti

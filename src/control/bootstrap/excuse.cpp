// How a rank that cannot join tells the meeting. It may be short of anything, so this takes one
// descriptor and no thread.
#include "control/bootstrap/excuse.h"

#include <thread>

#include "base/log.h"
#include "base/poll_until.h"
#include "control/messages/secret.h"
#include "control/session/attendance.h"

namespace tutti {
namespace {

// The failing call is held up this long at most, where the meeting's host is stopped or late.
constexpr std::chrono::seconds kExcusePatience{1};

// False if the host cannot be reached. Otherwise this waits until it has answered or hung up.
bool hand_in(const wire::Attend& ticket, const Endpoint& venue, const Origin& origin,
             Moment deadline) {
  Dialler dialler(venue, origin);
  Connection connection;
  PollSet set;
  while (!(connection = dialler.advance())) {
    if (dialler.failure() || ControlClock::now() > deadline) return false;
    set.clear();
    dialler.add_to(set);
    set.wait(kControlTick);
  }
  Stream stream(std::move(connection), Encryption::ForControl);
  stream.send(wire::to_frame(ticket));  // An empty stream takes so few bytes whole.
  set.clear();
  set.add(stream.fd());
  set.wait(std::chrono::ceil<std::chrono::milliseconds>(deadline - ControlClock::now()));
  return true;
}

}  // namespace

Endpoint endpoint_for_joining(const wire::Invitation& invitation, const Settings& settings) {
  Endpoint endpoint = invitation.endpoint;
  endpoint.token = token_for_joining(endpoint.token, settings);
  return endpoint;
}

void open_fixed_meeting(Hub& hub, const wire::Invitation& invitation, const Settings& settings) {
  const ControlLock lock = lock_control();
  hub.meetings().announce(
      token_for_joining(invitation.endpoint.token, settings),
      hub.listen_on(invitation.endpoint.addresses, settings.unreachable_seconds),
      settings.secret == kNoSecret ? MeetingPoint::Access::Anyone
                                   : MeetingPoint::Access::HoldersOfSecret);
}

void send_excuse(const wire::Invitation& invitation, int rank, int size, const Settings& settings,
                 const Error& error, std::string_view purpose) noexcept try {
  const ReserveAccess reserve;
  const Token& token = invitation.endpoint.token;
  const Member self = identify_this_process(settings).member;
  const bool is_host = invitation.rank_zero_listens && rank == 0;
  const bool is_mistake = error.code() == ncclInvalidArgument || error.code() == ncclInvalidUsage;
  if (is_host && (size < 2 || size > kMaxRanks)) return;
  wire::Attend ticket{meeting_key_of(token),  rank,  size, rank, self, std::string(purpose),
                      is_host || !is_mistake, false, {}};
  ticket.excuse = fault_for_peers(error, rank, self, purpose);

  std::optional<HubUse> hub;
  if (is_host) open_fixed_meeting(*hub.emplace(), invitation, settings);
  const Moment deadline = ControlClock::now() + kExcusePatience;
  while (!hand_in(ticket, endpoint_for_joining(invitation, settings),
                  {self.host_key, settings.unreachable_seconds}, deadline)) {
    if (!invitation.rank_zero_listens || ControlClock::now() > deadline) return;
    std::this_thread::sleep_for(kControlTick);
  }
  if (!is_host) return;
  // The others are dialling again and again, and this process may exit next.
  const auto all_are_told = [&] {
    const ControlLock lock = lock_control();
    return !(*hub)->meetings().find_token(token[0]);
  };
  poll_until(all_are_told, kExcusePatience);
} catch (const std::exception& obstacle) {
  log::info(log::Subsystem::Bootstrap, "The other ranks were not told: {}", obstacle.what());
}

void decline_invitation(const ncclUniqueId& id, int rank, int size, const Settings& settings,
                        const Error& error, std::string_view purpose) noexcept try {
  const ReserveAccess reserve;
  send_excuse(wire::parse_unique_id(id), rank, size, settings, error, purpose);
} catch (const std::exception&) {  // The id itself is what is wrong, and names no one to tell.
}

}  // namespace tutti

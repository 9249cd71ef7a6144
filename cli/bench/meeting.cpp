#include "bench/meeting.h"

#include <map>

#include "control/messages/secret.h"
#include "meeting/rank_zero.h"

namespace tutti::cli::bench {
namespace {

constexpr double kGreetingSeconds = 10;
constexpr double kYearSeconds = 365 * 24 * 3600;

struct Greeting {
  uint64_t digest;
  uint64_t member;
};

double seconds_to_meet(const Plan& plan) {
  return plan.timeout_seconds > 0 ? std::min(plan.timeout_seconds, kYearSeconds) : kYearSeconds;
}

void admit(const Plan& plan, Channel channel, std::map<uint64_t, Channel>& members) {
  Greeting greeting{};
  try {
    channel.read(std::as_writable_bytes(std::span(&greeting, 1)), deadline_in(kGreetingSeconds));
  } catch (const Error&) {
    return;  // It counts as absent.
  }
  const uint64_t rank = greeting.member * uint64_t(plan.layout.ranks_per_thread);
  if (greeting.digest != plan.digest()) refuse("rank {} was given other options than rank 0", rank);
  if (greeting.member == 0 || greeting.member >= uint64_t(plan.layout.all_threads()) ||
      !members.emplace(greeting.member, std::move(channel)).second) {
    refuse("two processes claim rank {}", rank);
  }
}

std::vector<Channel> await_members(const Plan& plan, const Token& token) {
  const Layout& layout = plan.layout;
  const auto entrance = open_entrance(layout.meeting_point, token, layout.meeting_settings);
  const Moment deadline = deadline_in(seconds_to_meet(plan));
  std::map<uint64_t, Channel> members;
  while (members.size() + 1 < size_t(layout.all_threads())) {
    if (Clock::now() > deadline) {
      int absent = 1;
      while (members.contains(uint64_t(absent))) ++absent;
      fail(ncclTimeout, "rank {} did not arrive within {} s", absent * layout.ranks_per_thread,
           plan.timeout_seconds);
    }
    PollSet set;
    for (Entrance::Guest& guest : entrance->admit(set)) {
      admit(plan, Channel(std::move(guest.socket)), members);
    }
  }
  std::vector<Channel> in_order;
  in_order.reserve(members.size());
  for (auto& [member, channel] : members) in_order.push_back(std::move(channel));
  return in_order;
}

Channel call_on_first_member(const Plan& plan, const Token& token, int member) {
  const MeetingPoint& point = plan.layout.meeting_point;
  // On one host the token cannot be wrong, so a rejection means only that rank 0 is crowded.
  const IfRejected if_rejected = point.host.empty() ? IfRejected::TryAgain : IfRejected::GiveUp;
  const Greeting greeting{plan.digest(), uint64_t(member)};
  try {
    Channel channel(call_on_rank_zero(point, token, seconds_to_meet(plan), if_rejected));
    channel.write(std::as_bytes(std::span(&greeting, 1)), deadline_in(kGreetingSeconds));
    return channel;
  } catch (const Error& error) {
    fail(error.code(), "cannot join rank 0 {}: {}{}", describe_place(point), error.what(),
         error.code() == ncclTimeout ? "; --rendezvous names its address" : "");
  }
}

}  // namespace

std::vector<Channel> meet(const Plan& plan, int member) {
  const Layout& layout = plan.layout;
  const std::string job = layout.launcher ? layout.launcher->job : "";
  const Token token = token_of_secret("tutti bench " + job, layout.meeting_settings);
  if (member == 0) return await_members(plan, token);
  std::vector<Channel> channels;
  channels.push_back(call_on_first_member(plan, token, member));
  return channels;
}

}  // namespace tutti::cli::bench

#include "control/messages/wording.h"

#include <fmt/core.h>
#include <sys/wait.h>

namespace tutti {
namespace {

constexpr int kMaxRunsListed = 12;

std::string describe_stamp(Collective kind, Stamp stamp) {
  const StampFields fields = fields_of(stamp);
  const Pattern pattern = pattern_of(kind);
  if (kind == Collective::Barrier) return name_of(kind);
  std::string text = pattern.reduces
                         ? fmt::format("{} of {} {} with {}", name_of(kind), fields.count,
                                       name_of(fields.type), name_of(fields.op))
                         : fmt::format("{} of {} bytes", name_of(kind), fields.count);
  if (!pattern.reduces && !is_plain_bytes(fields.type)) {
    text += fmt::format(" as {}", name_of(fields.type));
  }
  if (pattern.root_gives || pattern.root_gets) text += fmt::format(", root {}", fields.root);
  return text;
}

std::string list_differences(const Mismatch& mismatch) {
  const StampFields a = fields_of(mismatch.stamp);
  const StampFields b = fields_of(mismatch.other_stamp);
  std::string text;
  const auto compare = [&](const char* field, const auto& value, const auto& other_value) {
    if (value == other_value) return;
    text += fmt::format("{}the {} is {} on rank {} but {} on rank {}", text.empty() ? "" : ", and ",
                        field, value, mismatch.rank, other_value, mismatch.other_rank);
  };
  const auto named = [](auto value) { return std::string_view(name_of(value)); };
  compare("collective", named(a.kind), named(b.kind));
  if (!text.empty()) return text;
  const bool reduces = pattern_of(a.kind).reduces;
  if (reduces || (!is_plain_bytes(a.type) && !is_plain_bytes(b.type))) {
    compare("data type", named(a.type), named(b.type));
  }
  compare("operator", named(a.op), named(b.op));
  compare("root", a.root, b.root);
  compare(reduces ? "count" : "byte count", a.count, b.count);
  return text.empty() ? fmt::format("ranks {} and {} differed in an earlier call", mismatch.rank,
                                    mismatch.other_rank)
                      : text;
}

}  // namespace

std::string list_ranks(std::span<const int> ranks, size_t total) {
  total = std::max(total, ranks.size());
  std::string text = total == 1 ? "rank " : "ranks ";
  size_t listed = 0;
  for (int runs = 0; listed < ranks.size() && runs < kMaxRunsListed; ++runs) {
    size_t end = listed + 1;
    while (end < ranks.size() && ranks[end] == ranks[end - 1] + 1) ++end;
    if (end - listed <= 3) end = listed + 1;
    text += fmt::format("{}{}", runs == 0 ? "" : ", ", ranks[listed]);
    if (end - listed > 1) text += fmt::format("-{}", ranks[end - 1]);
    listed = end;
  }
  if (listed < total) text += fmt::format(" and {} more", total - listed);
  return text;
}

std::string describe_call(const CallRecord& call) {
  if (call.number == kSetupCallNumber) return "a setup step";
  const std::string what = describe_stamp(call.kind, call.stamp);
  if (!is_point_to_point(call.kind)) return fmt::format("call {} ({})", call.number, what);
  return fmt::format("transfer {} ({} {} rank {})", call.number, what,
                     call.kind == Collective::Send ? "to" : "from", call.peer);
}

std::string describe_fate(Standing standing) {
  const int status = standing.wait_status;
  switch (standing.presence) {
    case Presence::Present:
      return "is running";
    case Presence::Revoked:
      return "revoked the communicator";
    case Presence::Gone:
      return "has left or died";
    case Presence::Finalized:
      return "finalized or destroyed its communicator";
    case Presence::Vanished:
      return "died";
    case Presence::Destroyed:
      return "destroyed its communicator";
    case Presence::Exited:
      return "exited";
    case Presence::Quit:
      return "left after the communicator failed";
    case Presence::Aborted:
      return "aborted the communicator";
    case Presence::Died:
      return WIFSIGNALED(status) ? fmt::format("died, killed by signal {}", WTERMSIG(status))
                                 : fmt::format("died, with exit status {}", WEXITSTATUS(status));
    case Presence::Unreachable:
      break;
  }
  return "is unreachable";
}

std::string name_of(const RankReport& report) {
  return report.member.pid == 0 ? fmt::format("rank {}", report.rank)
                                : introduce(report.rank, report.member);
}

std::string describe_activity(const RankReport& report) {
  const std::string name = name_of(report);
  const CallRecord& last = report.tally.last_call;
  if (report.wait) {
    return fmt::format("{} waits in {} for {}", name, describe_call(report.wait->call),
                       list_ranks(report.wait->absent, size_t(report.wait->absent_count)));
  }
  const bool is_present = report.standing.presence == Presence::Present;
  if (!report.first_hand) {
    return fmt::format("{} {}, and {}", name,
                       is_present ? "does not answer, so it is stopped or cut off"
                                  : describe_fate(report.standing),
                       last.number == 0 ? "has made no call that is known"
                                        : "its last call that is known was " + describe_call(last));
  }
  std::string text = last.number == 0
                         ? name + " has made no call yet"
                         : fmt::format("the last call of {} was {}", name, describe_call(last));
  if (!is_present) return fmt::format("{}, and it {}", text, describe_fate(report.standing));
  if (report.stopped()) {
    return fmt::format("{}, and its process has not run for {:.1f} s", text,
                       report.silent_milliseconds / 1e3);
  }
  if (report.distraction) text += ", and its process waits in " + report.distraction->text;
  return text;
}

std::string describe_cycle(const std::string& ranks, bool in_one_call) {
  return in_one_call
             ? ranks +
                   " have all made this call, and wait for each other's data, which does not move"
             : ranks + " wait for each other, which cannot end unless they call in one order";
}

Fault forgotten_mismatch_fault(uint64_t latest_call_number, int rank, int other_rank) {
  return {ncclInvalidUsage, -1,
          fmt::format("mismatch in call {} or before: ranks {} and {} differed in a call too far "
                      "back to describe; all ranks must make the same calls in the same order",
                      latest_call_number, std::min(rank, other_rank), std::max(rank, other_rank))};
}

Fault mismatch_fault(const Mismatch& mismatch) {
  const Collective kind = fields_of(mismatch.stamp).kind;
  const Collective other_kind = fields_of(mismatch.other_stamp).kind;
  if (is_point_to_point(kind) && is_point_to_point(other_kind)) {
    return {ncclInvalidUsage, -1,
            fmt::format("mismatch in call {} from rank {} to rank {} (Send and Recv): {}; a Recv "
                        "must have the size and type of its Send",
                        mismatch.call_number, mismatch.rank, mismatch.other_rank,
                        list_differences(mismatch))};
  }
  const std::string both = kind == other_kind ? fmt::format(" ({})", name_of(kind)) : "";
  return {ncclInvalidUsage, -1,
          fmt::format("mismatch in call {}{}: {}; all ranks must make the same calls in the same "
                      "order",
                      mismatch.call_number, both, list_differences(mismatch))};
}

Fault departure_fault(const Roster& roster, int rank, Standing standing, const CallRecord& missed) {
  std::string message = roster.name(rank) + " " + describe_fate(standing);
  if (missed.number != 0) message += ", and is missing from " + describe_call(missed);
  return {ncclRemoteError, rank, std::move(message)};
}

Fault timeout_fault(int culprit, double limit_seconds, const std::string& stall) {
  return {ncclTimeout, culprit,
          fmt::format("timed out (TUTTI_TIMEOUT={}): {}", limit_seconds, stall)};
}

}  // namespace tutti

#include "chaos/judge.h"

#include <fmt/core.h>

#include "support/faults.h"

namespace tutti::test::chaos {
namespace {

bool holds(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

std::span<const Complaint> complaints_of(const RankRecord& record) {
  return std::span(record.complaints).first(record.complaint_count);
}

}  // namespace

bool Judge::stall_report_names_culprit(bool in_init_only) const {
  const std::string pid = fmt::format("pid {})", pids_[plan_.process_of[plan_.culprit]]);
  for (const std::string& line : lines_of(ledger_.board.log_of_round(), "stall: ")) {
    const bool in_init = holds(line, "init has waited");
    if (in_init_only && !in_init) continue;
    const std::string absent = line.substr(std::min(line.size(), line.find(" for ")));
    if (holds(absent, pid)) return true;
    // Ranks that have yet to meet know each other by number alone.
    for (int rank = 0; rank < plan_.ranks() && (in_init || holds(line, "Split has")); ++rank) {
      if (plan_.is_guilty(rank) && names_rank(absent, rank)) return true;
    }
  }
  return false;
}

Ruling Judge::rule() const {
  double last_error = 0;
  for (int rank = 0; rank < plan_.ranks(); ++rank) {
    const RankRecord& record = record_of(rank);
    if (record.wrong_result[0] != '\0') {
      return {Verdict::WrongResult, fmt::format("rank {}: {}", rank, record.wrong_result.data())};
    }
    if (!is_witness(rank)) continue;
    last_error = std::max(last_error, record.error_time);
    const bool is_harmless = plan_.mishap == Mishap::None || plan_.mishap == Mishap::StopThenResume;
    for (const Complaint& complaint : complaints_of(record)) {
      const std::string text = fmt::format("rank {}: {}", rank, complaint.message.data());
      if (is_harmless || record.error_time < ledger_.run.mishap_time)
        return {Verdict::FalseAlarm, text};
      if (!is_justified(complaint)) return {Verdict::WrongCulprit, text};
    }
  }
  for (int process = 0; process < plan_.processes(); ++process) {
    const char* leak = ledger_.processes[process].leak.data();
    if (*leak != '\0') return {Verdict::Leak, fmt::format("process {}: {}", process, leak)};
  }
  for (const std::string& line : lines_of(ledger_.board.log_of_round(), kPluginsComplaint)) {
    return {Verdict::Crash, line};
  }
  if (plan_.setting.calm && !ledger_.board.log_of_round().empty()) {
    return {Verdict::FalseAlarm, "a healthy job printed something"};
  }
  if (last_error == 0) return {Verdict::Finished};
  return {Verdict::Blamed, "", last_error - ledger_.run.mishap_time};
}

bool Judge::is_witness(int rank) const {
  return !plan_.is_guilty(rank) || plan_.mishap == Mishap::Mismatch ||
         plan_.mishap == Mishap::StopThenResume;
}

bool Judge::is_justified(const Complaint& complaint) const {
  const std::string message = complaint.message.data();
  const Team& team = plan_.teams[std::max(0, complaint.place)];
  const bool is_mismatch = plan_.mishap == Mishap::Mismatch;
  // Such a message quotes the fault of another communicator, with that one's numbers for the ranks.
  const bool is_quoted = holds(message, "an earlier one in its stream had failed");
  if (is_mismatch && complaint.code == ncclInvalidUsage) {
    const size_t start = message.find("mismatch");
    // A rank may still be in the split when others have used what it made.
    const bool fits =
        complaint.place == plan_.odd_team() || complaint.place == kInSplit || is_quoted;
    return fits && start != std::string::npos &&
           names_rank(message.substr(start),
                      plan_.teams[plan_.odd_team()].position_of(plan_.culprit));
  }
  if (complaint.code != ncclRemoteError) return false;

  Mention first = first_mention_in(message, team);
  // The second half of a split numbers the ranks anew.
  const bool may_be_renumbered = complaint.place == kInSplit || is_quoted;
  // One number may fit two ranks of a process, each in its own communicator.
  const auto order = [&](const Mention& mention) {
    return std::pair(mention.start, mention.rank < 0 || is_witness(mention.rank));
  };
  for (size_t part = is_quoted ? 0 : 1; may_be_renumbered && part < plan_.teams.size(); ++part)
    first = std::ranges::min(first, first_mention_in(message, plan_.teams[part]), {}, order);
  const int named = first.rank;
  if (named < 0) {
    const pid_t pid = pids_[plan_.process_of[plan_.culprit]];
    return holds(message, fmt::format("made the unique id (pid {})", pid));
  }
  // A quoted fault is judged where it first appeared.
  if (!is_witness(named) || is_quoted) return true;
  return gave_up_for_another_reason(named, complaint.place);
}

// A rank that abandons a healthy communicator is rightly named there. One that only passed on that
// communicator's own fault is not.
bool Judge::gave_up_for_another_reason(int rank, int place) const {
  const auto complaints = complaints_of(record_of(rank));
  return !complaints.empty() &&
         std::none_of(complaints.begin(), complaints.end(),
                      [&](const Complaint& complaint) { return complaint.place == place; });
}

// Only a rank that has the right host and pid counts.
Judge::Mention Judge::first_mention_in(const std::string& message, const Team& team) const {
  Mention first;
  for (int position = 0; position < team.size(); ++position) {
    const int rank = team.members()[position];
    const size_t start =
        message.find(fmt::format("rank {} (host {}, pid {})", position, team.host_of(position),
                                 pids_[plan_.process_of[rank]]));
    if (start < first.start) first = {start, rank};
  }
  return first;
}

}  // namespace tutti::test::chaos

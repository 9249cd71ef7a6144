#include "doctor/roll.h"

#include <set>

#include "control/messages/wording.h"
#include "doctor/agent.h"

namespace tutti::cli::doctor {
namespace {

constexpr double kCardSeconds = 5;
constexpr size_t kMostComplaints = 16;

void take_card(Socket socket, int processes, Roll& roll) {
  Channel channel(std::move(socket));
  Json card;
  try {
    card = channel.receive(deadline_in(kCardSeconds));
  } catch (const Error&) {
    return;  // If it was one of the job's, it counts as absent.
  }
  const int rank = integer_from(card["rank"]);
  const auto complain = [&](const std::string& trouble, const char* fix) {
    if (roll.complaints.size() == kMostComplaints) return;
    const std::string host = card["host"].text().value_or("an unknown host");
    roll.complaints.push_back(
        {Status::Problem, "launcher", fmt::format("rank {} on {} {}", rank, host, trouble), fix});
  };
  if (integer_from(card["protocol"]) != kDoctorProtocol) {
    complain("runs an incompatible version of tutti", "install the same version on every host");
  } else if (const int count = integer_from(card["processes"]); count != processes) {
    complain(fmt::format("counts {} processes, and rank 0 counts {}", count, processes),
             "give the launcher the same size on every host");
  } else if (rank < 0 || rank >= processes || roll.attendees.contains(rank)) {
    complain("claims a rank that is not free", "give each host its own node rank");
  } else {
    roll.attendees.emplace(rank, Attendee{std::move(channel), std::move(card)});
  }
}

// Only Slurm says which hosts a job should have.
std::vector<std::string> silent_hosts(const Roll& roll) {
  std::set<std::string> heard;
  for (const auto& [rank, attendee] : roll.attendees) {
    heard.insert(attendee.card["node"].text().value_or(""));
  }
  std::vector<std::string> hosts = hosts_of_slurm_step();
  std::erase_if(hosts, [&](const std::string& host) { return heard.contains(host); });
  return hosts;
}

Check describe_absence(const Roll& roll, double wait_seconds) {
  const std::vector<std::string> hosts = silent_hosts(roll);
  return {
      Status::Problem, "absent",
      fmt::format("{} did not arrive within {} s{}", list_ranks(roll.absent_ranks), wait_seconds,
                  hosts.empty() ? "" : "; nothing came from " + list_words(hosts)),
      "read the output of the absent ranks; check that their host is up and can reach rank 0, "
      "and that TUTTI_SECRET is alike; or raise --wait"};
}

}  // namespace

Roll call_roll(Entrance& entrance, Socket own, int processes, double wait_seconds) {
  Roll roll;
  take_card(std::move(own), processes, roll);
  const Moment deadline = deadline_in(wait_seconds);
  while (roll.attendees.size() < size_t(processes) && ControlClock::now() < deadline) {
    PollSet set;
    for (Entrance::Guest& guest : entrance.admit(set)) {
      take_card(std::move(guest.socket), processes, roll);
    }
  }
  for (int rank = 0; rank < processes; ++rank) {
    if (!roll.attendees.contains(rank)) roll.absent_ranks.push_back(rank);
  }
  if (!roll.absent_ranks.empty()) roll.complaints.push_back(describe_absence(roll, wait_seconds));
  return roll;
}

}  // namespace tutti::cli::doctor

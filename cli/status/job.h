// A job as all its processes' reports show it.
#pragma once

#include <map>
#include <set>

#include "status/evidence.h"

namespace tutti::cli::status {

struct Communicator {
  // For a rank of which nothing is known too.
  RankReport report_on(int rank) const;
  uint64_t most_collectives() const;
  // Empty where the program has given none, and in a dump.
  std::string name() const { return activity.empty() ? "" : activity.begin()->second.name; }

  uint64_t id = 0;
  int size = 0;
  bool counts_replays = false;
  std::optional<Fault> fault;
  std::map<int, RankReport> ranks;
  std::map<int, RankActivity> activity = {};  // Of the ranks that have answered.
};

// Ranks that are meeting to make a communicator.
struct Founding {
  FoundingReport view;  // That of the rank which knows most.
  std::map<int, Member> ranks;
};

struct Job {
  bool is_live = false;
  uint64_t unix_milliseconds = 0;  // Of the latest report.
  std::map<uint64_t, Member> processes;
  std::vector<Communicator> communicators;  // Those in trouble first, then the largest.
  // For each process, its ranks that have an activity: a place in `communicators`, and the rank.
  std::map<uint64_t, std::vector<std::pair<size_t, int>>> seats;
  std::vector<Founding> foundings;
  std::vector<Silence> silences;
  std::set<uint64_t> witnesses;   // The processes that have reported a fault.
  std::set<std::string> reasons;  // For which dumps were written.
};

// The latest first. Dumps belong to one job where shared processes and communicators connect them.
std::vector<Job> assemble_jobs(const Evidence& evidence);

// "running", "waiting", "stopped", "died" and so on: a word that scripts may rely on.
const char* state_of(const RankReport& report) noexcept;

}  // namespace tutti::cli::status

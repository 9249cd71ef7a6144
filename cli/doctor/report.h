// What `tutti doctor` has found, on one host or on all of a job's.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/command.h"
#include "common/json.h"

namespace tutti::cli::doctor {

// Only a problem is a finding. A note is something that works, but not as well as it could.
enum class Status { Ok, Note, Problem };
const char* status_name(Status status);

struct Check {
  Status status = Status::Ok;
  std::string topic;
  std::string message;
  std::string fix = {};
  std::vector<int> hosts = {};  // Positions in Report::hosts. Empty for the job as a whole.
};
using Checks = std::vector<Check>;

// Things that should be alike on all hosts, by name.
using Facts = std::map<std::string, std::string>;

struct Host {
  std::string name;
  std::vector<int> ranks;  // The first one examines the host.
  Facts facts = {};
  bool is_lost = false;

  // "node7 (rank 56)". Names alone may repeat.
  std::string label() const;
};

// One direction between two hosts.
struct Path {
  int from = 0;
  int to = 0;
  std::string address = {};
  std::string error = {};
  double latency_seconds = 0;
  std::optional<double> rate = {};  // Bytes per second; the best of all measurements.
};

struct Report {
  std::vector<Host> hosts;
  Checks checks;
  std::vector<Path> paths;
  std::vector<int> absent_ranks;

  // Checks that say the same become one, about several hosts.
  void add(Check check);
  void add_host_checks(int host, Checks found);
  // The first few labels, and how many more there are.
  std::string list_hosts(const std::vector<int>& chosen) const;
  size_t count(Status status) const;
  Exit verdict() const { return count(Status::Problem) == 0 ? Exit::Clean : Exit::Findings; }
};

// "a, b, c and 5 more".
std::string list_words(const std::vector<std::string>& words);
Json facts_as_json(const Facts& facts);

void show_report(const Report& report, Format format);

}  // namespace tutti::cli::doctor

// The user's jobs on this host, as their notices show them. No process is asked.
#pragma once

#include "common/json.h"

namespace tutti::cli::status {

struct OwnJob {
  std::vector<int> pids;  // Rising.
  int size = 0;           // Of its largest communicator, or of one that is being made.
  size_t communicators = 0;
  std::string command;
};

std::vector<OwnJob> list_own_jobs(std::vector<std::string>& warnings);

std::string to_text(const std::vector<OwnJob>& jobs);
Json to_json(const OwnJob& job);

}  // namespace tutti::cli::status

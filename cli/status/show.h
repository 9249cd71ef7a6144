#pragma once

#include "common/json.h"
#include "status/findings.h"

namespace tutti::cli::status {

struct TextOptions {
  bool all = false;         // No limits, and every rank's last calls.
  std::optional<int> rank;  // Its last calls and statistics, in each communicator.
};

std::string to_text(const Job& job, const Verdict& verdict, const TextOptions& options);
Json to_json(const Job& job, const Verdict& verdict);
std::string to_prometheus(const std::vector<Job>& jobs);
// The lines that say where a communicator's time goes. There are none for dumps.
std::vector<std::string> statistics_lines(const Communicator& communicator,
                                          const TextOptions& options);

// As the library's log writes it.
std::string id_text(uint64_t id);
// "2026-03-01T12:00:00Z".
std::string time_text(uint64_t unix_milliseconds);

}  // namespace tutti::cli::status

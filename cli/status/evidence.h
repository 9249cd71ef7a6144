// What a job's processes say, before it is put together.
#pragma once

#include <map>

#include "control/messages/messages.h"

namespace tutti::cli::status {

// A process that was asked in vain.
struct Silence {
  enum class Cause {
    Stopped,     // The kernel says so.
    Unanswered,  // It took the connection, or its host did not even do that.
    Failed,
  };

  Member process;
  Cause cause = Cause::Unanswered;
  std::string detail;
};

struct Evidence {
  bool is_live = false;
  // A live process gives no reason.
  std::vector<wire::Dump> testimonies;
  std::vector<Silence> silences;
  std::vector<std::string> warnings;
  std::vector<RankActivity> activity = {};
  // For each host, what to add to its clock to get this one's, too much by an answer's way here.
  std::map<uint64_t, Nanoseconds> clock_offsets = {};
};

// Asks the process, or those that it started, and all that share a communicator with them.
Evidence ask_job(int pid, double timeout_seconds, const wire::AskStatus& question = {});
// The same, but it gives nothing where the job has ended since.
std::optional<Evidence> ask_job_again(int pid, double timeout_seconds,
                                      const wire::AskStatus& question = {});
// Without asking any process.
bool is_running(int pid);
// Asks the user's processes on this host, whatever their jobs, and no others.
Evidence ask_own_processes(double timeout_seconds);
// A folder of dumps, or one of them.
Evidence read_dumps(const std::string& path);

}  // namespace tutti::cli::status

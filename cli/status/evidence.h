// What a job's processes say, before it is put together.
#pragma once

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
};

// Asks the process, or those that it started, and all that share a communicator with them.
Evidence ask_job(int pid, double timeout_seconds);
// A folder of dumps, or one of them.
Evidence read_dumps(const std::string& path);

}  // namespace tutti::cli::status

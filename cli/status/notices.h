// Finding a job's processes on this machine, through /proc.
#pragma once

#include "control/messages/messages.h"

namespace tutti::cli::status {

struct Notice {
  wire::Status status;
  int pid = 0;              // Of a process that holds it.
  bool is_stopped = false;  // The process that wrote it is.
};

// Those of the process and its descendants. Throws if there are none, or it is another user's.
std::vector<Notice> find_notices(int pid, std::vector<std::string>& warnings);
// Those of all the user's processes.
std::vector<Notice> find_own_notices(std::vector<std::string>& warnings);

bool shares_our_network(int pid);
// Joins the process's network namespace if this user may. Call it before any thread is started.
void enter_network_of(int pid);

}  // namespace tutti::cli::status

// Starting, signalling and ending processes.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <string>
#include <vector>

namespace tutti::cli {

// What a job's keeper receives when its parent dies.
inline int orphaned_signal() { return SIGRTMIN; }
// What it receives when its parent is signalled, with that signal as the value.
inline int relayed_signal() { return SIGRTMIN + 1; }

// Blocks SIGCHLD, those two and the signals that are passed on, and returns that set.
sigset_t block_job_signals();

// Runs `keep` in a child that adopts orphaned descendants, and returns its exit status. Whichever
// of the two is killed, the other cleans up.
int run_in_keeper(const sigset_t& signals, const std::function<int()>& keep);

// Starts a program that dies with this process. `prepare` runs in the child first.
// Throws InputError if it cannot be run.
pid_t start_program(const std::vector<std::string>& words, const std::function<void()>& prepare);

// Raises the soft limit, if need be, to hold two descriptors for each of so many processes.
void allow_descriptors_for(int processes);

// Kills and reaps this keeper's children, then those that they leave to it.
void kill_descendants();

// Of a wait status: the status as a shell gives it, and "exited with status 3" or the like.
int shell_status_of(int wait_status);
std::string describe_end(int wait_status);

}  // namespace tutti::cli

#include "run/job.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "common/output.h"
#include "run/process.h"

namespace tutti::cli {
namespace {

// After a failure, the other ranks get time to report it, then SIGTERM, then SIGKILL.
constexpr std::chrono::seconds kTimeToReport{1};
constexpr std::chrono::seconds kTimeToStop{5};

}  // namespace

Job::Job(const sigset_t& blocked_signals) : signals_(signalfd(-1, &blocked_signals, SFD_CLOEXEC)) {
  if (!signals_) fail_with_errno("watching for signals");
}

void Job::start_alone(const std::vector<std::string>& words) {
  members_.push_back({start_program(words, [] {})});
}

void Job::start_ranks(const std::vector<std::string>& words, int count) {
  for (int rank = 0; rank < count; ++rank) {
    const std::string number = std::to_string(rank);
    const Fd output = pipes_.emplace_back("[" + number + "] ", STDOUT_FILENO).take_inlet();
    const Fd errors = pipes_.emplace_back("[" + number + "] ", STDERR_FILENO).take_inlet();
    members_.push_back({start_program(words, [&] {
      setenv("RANK", number.c_str(), 1);
      setenv("LOCAL_RANK", number.c_str(), 1);
      if (rank > 0) dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
      dup2(output.get(), STDOUT_FILENO);
      dup2(errors.get(), STDERR_FILENO);
    })});
  }
}

void Job::await() {
  std::vector<pollfd> watched(pipes_.size() + 1, {signals_.get(), POLLIN, 0});
  while (is_running()) {
    for (size_t i = 0; i < pipes_.size(); ++i) watched[i].fd = pipes_[i].outlet();
    if (poll(watched.data(), watched.size(), stop_time_ || relay_.is_waiting() ? 50 : -1) > 0) {
      for (size_t i = 0; i < pipes_.size(); ++i) {
        if (watched[i].revents != 0) pipes_[i].forward();
      }
      if (watched.back().revents != 0) take_signal();
    }
    pass_on_signals();
    press_stragglers();
  }
  if (!pipes_.empty() || is_orphaned_) kill_descendants();
  for (LabelledPipe& pipe : pipes_) pipe.finish();
}

std::vector<int> Job::exit_statuses() const {
  std::vector<int> statuses;
  statuses.reserve(members_.size());
  for (const Member& member : members_) statuses.push_back(shell_status_of(*member.wait_status));
  return statuses;
}

bool Job::is_running() const {
  return std::any_of(members_.begin(), members_.end(),
                     [](const Member& member) { return !member.wait_status; });
}

void Job::signal_members(int signal) const {
  for (const Member& member : members_) {
    if (!member.wait_status) kill(member.pid, signal);
  }
}

void Job::take_signal() {
  signalfd_siginfo info{};
  if (read(signals_.get(), &info, sizeof(info)) != sizeof(info)) return;
  const auto signal = int(info.ssi_signo);
  if (signal == SIGCHLD) {
    // Several ends merge into one signal, which names the earliest.
    reap(pid_t(info.ssi_pid));
    while (reap(-1)) {
    }
  } else if (signal == orphaned_signal()) {
    is_orphaned_ = true;
    begin_stopping({});
  } else if (signal == relayed_signal()) {
    relay_.note(info.ssi_int, SignalRelay::Receiver::Command);
  } else if (signal != SIGPIPE) {
    relay_.note(signal, SignalRelay::Receiver::Keeper);
  }
}

void Job::pass_on_signals() {
  for (const SignalRelay::Due& due : relay_.take_due()) {
    for (const Member& member : members_) {
      const bool has_it = due.has_reached_group && getpgid(member.pid) == getpgrp();
      if (!member.wait_status && !has_it) kill(member.pid, due.signal);
    }
  }
}

bool Job::reap(pid_t which) {
  int status = 0;
  const pid_t ended = waitpid(which, &status, WNOHANG);
  const auto member = std::find_if(members_.begin(), members_.end(), [&](const Member& each) {
    return each.pid == ended && !each.wait_status;
  });
  if (member == members_.end()) return ended > 0;
  member->wait_status = status;
  if (status == 0 || first_failed_rank_) return true;

  const auto rank = size_t(member - members_.begin());
  first_failed_rank_ = int(rank);
  if (pipes_.empty()) {
    if (WIFSIGNALED(status)) print_error("run", "the program " + describe_end(status));
    return true;
  }
  pipes_[2 * rank].finish();
  pipes_[2 * rank + 1].finish();
  print_error("run", fmt::format("rank {} failed first: it {}", rank, describe_end(status)));
  begin_stopping(kTimeToReport);
  return true;
}

void Job::begin_stopping(std::chrono::seconds delay) {
  if (!stop_time_) stop_time_ = std::chrono::steady_clock::now() + delay;
}

void Job::press_stragglers() {
  const auto now = std::chrono::steady_clock::now();
  if (!stop_time_ || now < *stop_time_) return;
  if (!std::exchange(has_asked_to_stop_, true)) signal_members(SIGTERM);
  if (now >= *stop_time_ + kTimeToStop) signal_members(SIGKILL);
}

}  // namespace tutti::cli

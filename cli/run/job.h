#pragma once

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "run/labelled_pipe.h"
#include "run/signal_relay.h"

namespace tutti::cli {

// A program's processes, watched from their keeper.
class Job {
 public:
  explicit Job(const sigset_t& blocked_signals);

  // One process, on the keeper's own input and output.
  void start_alone(const std::vector<std::string>& words);
  // The first rank to fail ends the others, and nothing that the ranks start outlives them.
  void start_ranks(const std::vector<std::string>& words, int count);
  void await();

  std::vector<int> exit_statuses() const;
  std::optional<int> first_failed_rank() const { return first_failed_rank_; }

 private:
  struct Member {
    pid_t pid = 0;
    std::optional<int> wait_status = {};
  };

  bool is_running() const;
  void signal_members(int signal) const;
  void take_signal();
  void pass_on_signals();
  bool reap(pid_t which);
  void begin_stopping(std::chrono::seconds delay);
  void press_stragglers();

  Fd signals_;
  SignalRelay relay_;
  std::vector<Member> members_;
  std::vector<LabelledPipe> pipes_;  // Two per rank.
  std::optional<int> first_failed_rank_;
  std::optional<std::chrono::steady_clock::time_point> stop_time_;
  bool has_asked_to_stop_ = false;
  bool is_orphaned_ = false;
};

}  // namespace tutti::cli

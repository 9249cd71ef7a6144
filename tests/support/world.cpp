#include "support/world.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <span>

#include "support/child.h"
#include "support/options.h"
#include "support/programs.h"
#include "support/system.h"

namespace tutti::test {
namespace {

constexpr size_t kLogBytesShown = 6000;
constexpr size_t kWorkersShown = 8;

std::span<Seat> seats_of(Board& board) { return {board.seats.data(), size_t(board.workers)}; }

std::string describe_activities(Board& board) {
  std::string text;
  size_t shown = 0;
  for (const Seat& seat : seats_of(board)) {
    if (seat.gone || seat.rounds_done == board.round || shown++ >= kWorkersShown) continue;
    text += fmt::format("  {}, after {} barriers, was at: {}\n", seat.name.data(),
                        seat.barriers_reached.load(), seat.activity.data());
  }
  return text;
}

}  // namespace

World::World(Placement placement)
    : placement_(std::move(placement)), board_(new (map_shared(sizeof(Board))) Board) {
  board_->workers = placement_.workers();
  board_->model_bytes = size_t{options().full ? 12U : 3U} << 30;
  board_->model = static_cast<std::byte*>(map_shared(board_->model_bytes));
  board_->log_fd = memfd_create("output of the ranks", 0);
  fcntl(board_->log_fd, F_SETFL, O_APPEND);

  std::fflush(nullptr);
  for (int process = 0; process < placement_.processes; ++process) {
    const pid_t child = fork();
    if (child == 0) run_child(*board_, placement_, process);
    if (child < 0) {
      ADD_FAILURE() << "fork: " << std::strerror(errno);
      kill_all();
      return;
    }
    children_.push_back(child);
  }
}

World::~World() {
  play_round(nullptr);
  close(board_->log_fd);
  munmap(board_->model, board_->model_bytes);
  munmap(board_, sizeof(Board));
}

int World::living_workers() const {
  const auto seats = seats_of(*board_);
  return int(std::count_if(seats.begin(), seats.end(), [](Seat& seat) { return !seat.gone; }));
}

void World::play_round(const Body* body) {
  if (broken_) return;
  for (Seat& seat : seats_of(*board_)) seat.reports = 0;
  board_->body = body;
  ++board_->round;
  board_->round_bell.ring();

  std::string trouble = wait_for_round(body == nullptr);
  if (!trouble.empty()) {
    sleep_seconds(0.2);  // What the other ranks make of it is worth hearing.
    kill_all();
    trouble += "\n" + describe_activities(*board_);
  }
  publish(trouble);
  board_->report_count = 0;
  board_->log_start += board_->log_of_round().size();
}

// Gives the reason if the world cannot go on.
std::string World::wait_for_round(bool last) {
  // The first round includes starting CUDA.
  const double patience = 2 * timeout_seconds(placement_.kind) + (board_->round == 1 ? 10 : 0);
  std::string trouble;
  uint64_t steps_seen = 0;
  double progress_time = now_seconds();
  board_->round_bell.wait_until([&] {
    uint64_t steps = 0;
    bool done = true;
    for (const Seat& seat : seats_of(*board_)) {
      steps += seat.steps + seat.barriers_reached;
      done = done && (seat.gone || seat.rounds_done == board_->round);
    }
    if (std::exchange(steps_seen, steps) != steps) progress_time = now_seconds();
    trouble = reap_exited();
    if (last) done = std::count(children_.begin(), children_.end(), 0) == placement_.processes;

    if (trouble.empty() && board_->halted) trouble = "A rank could not go on.";
    if (trouble.empty() && !done && now_seconds() - progress_time > patience) {
      trouble = fmt::format("No rank made progress for {} s.", patience);
    }
    return done || !trouble.empty();
  });
  return trouble;
}

// Describes an exit that the test did not ask for.
std::string World::reap_exited() {
  for (size_t process = 0; process < children_.size(); ++process) {
    int status = 0;
    if (children_[process] == 0 || waitpid(children_[process], &status, WNOHANG) <= 0) continue;
    children_[process] = 0;
    const Seat& seat = board_->seats[process * placement_.threads_per_process];
    const bool killed = seat.gone && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (killed || (status == 0 && board_->body == nullptr)) continue;
    return fmt::format("The process of {} {}.", seat.name.data(), describe_exit(status));
  }
  return "";
}

void World::kill_all() {
  broken_ = true;
  for (const pid_t child : children_) {
    if (child != 0) kill(child, SIGKILL);
  }
  for (pid_t& child : children_) {
    if (child != 0) waitpid(std::exchange(child, 0), nullptr, 0);
  }
}

void World::publish(const std::string& trouble) const {
  std::string failures;
  for (size_t i = 0; i < std::min(board_->report_count.load(), board_->reports.size()); ++i) {
    failures += fmt::format("{}\n", board_->reports[i].data());
  }
  failures += trouble;

  std::string log = board_->log_of_round();
  for (const std::string& line : lines_of(log, kPluginsComplaint)) failures += line + "\n";
  if (!options().verbose && log.size() > kLogBytesShown) {
    log.replace(kLogBytesShown / 2, log.size() - kLogBytesShown, "\n[...]\n");
  }
  if (!log.empty()) log.insert(0, "The ranks printed:\n");
  const char* const skip_reason = board_->skip_reason.exchange(nullptr);
  if (!failures.empty()) {
    ADD_FAILURE() << failures << log;
  } else if (skip_reason != nullptr) {
    GTEST_SKIP() << skip_reason;
  } else if (options().verbose) {
    std::fputs(log.c_str(), stdout);
  }
}

}  // namespace tutti::test

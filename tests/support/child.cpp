#include "support/child.h"

#include <fmt/core.h>
#include <gtest/gtest-spi.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#include "support/options.h"
#include "support/worker.h"

namespace tutti::test {
namespace {

// Carries failed EXPECTs and ASSERTs to the parent.
class ForwardingReporter : public testing::ScopedFakeTestPartResultReporter {
 public:
  ForwardingReporter() : ScopedFakeTestPartResultReporter(INTERCEPT_ALL_THREADS, nullptr) {}

  void ReportTestPartResult(const testing::TestPartResult& result) override {
    if (!result.failed()) return;
    const std::string text =
        fmt::format("{}:{}: {}", result.file_name(), result.line_number(), result.message());
    if (result.fatally_failed()) halt(text);
    report(text);
  }
};

void play_rounds(Board& board, const Placement& placement, int index) {
  Seat& seat = board.seats[index];
  const int first_rank = index * placement.ranks_per_thread;
  const int last_rank = first_rank + placement.ranks_per_thread - 1;
  const std::string name = first_rank == last_rank
                               ? fmt::format("rank {}", first_rank)
                               : fmt::format("ranks {}-{}", first_rank, last_rank);
  store_text(seat.name, name);
  seat.pid = getpid();
  take_seat(seat);

  note_activity("starting");
  try {
    Worker worker(board, placement, index);
    for (uint32_t round = 1;; ++round) {
      board.round_bell.wait_until([&] { return board.round == round; });
      const Body* body = board.body;
      if (body == nullptr) break;
      note_activity("the start of the test");
      (*body)(worker);
      seat.rounds_done = round;
      board.round_bell.ring();
    }
    note_activity("shutting down");
  } catch (const std::exception& error) {
    halt(error.what());
  }
}

}  // namespace

Environment exchange_environment(const Environment& variables) {
  Environment earlier;
  for (const auto& [name, value] : variables) {
    const char* old_value = std::getenv(name.c_str());
    earlier.emplace(earlier.begin(), name, old_value == nullptr ? "" : old_value);
    if (value.empty()) {
      unsetenv(name.c_str());
    } else {
      setenv(name.c_str(), value.c_str(), 1);
    }
  }
  return earlier;
}

void run_child(Board& board, const Placement& placement, int process) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  signal(SIGPIPE, SIG_DFL);  // Whatever started the tests may have ignored it.
  dup2(board.log_fd, STDOUT_FILENO);
  dup2(board.log_fd, STDERR_FILENO);
  take_board(board);
  const ForwardingReporter reporter;

  exchange_environment({{"NCCL_SOCKET_IFNAME", "lo"},
                        {"TUTTI_DEVICE", placement.on_gpu() ? "" : "host"},
                        {"TUTTI_TIMEOUT", fmt::format("{}", timeout_seconds(placement.kind))},
                        {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}});
  exchange_environment(placement.environment);
  if (!placement.hosts.empty()) {
    exchange_environment({{"NCCL_HOSTID", fmt::format("host{}", placement.hosts[process])}});
  }
  if (placement.enter) placement.enter(process);

  // The first worker has the main thread, which is where the process's signals arrive.
  const int first = process * placement.threads_per_process;
  std::vector<std::thread> threads;
  for (int i = 1; i < placement.threads_per_process; ++i) {
    threads.emplace_back([&, i] { play_rounds(board, placement, first + i); });
  }
  play_rounds(board, placement, first);
  for (std::thread& thread : threads) thread.join();
  std::exit(0);  // Not _exit: the library's destructors and the leak check must run.
}

}  // namespace tutti::test

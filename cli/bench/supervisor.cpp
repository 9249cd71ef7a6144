#include "bench/supervisor.h"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <future>
#include <thread>

#include "base/error.h"
#include "bench/worker.h"
#include "common/output.h"

namespace tutti::cli::bench {
namespace {

constexpr auto kWatchPeriod = std::chrono::milliseconds(100);
constexpr auto kReapPeriod = std::chrono::milliseconds(10);
constexpr double kGraceSeconds = 0.5;

// Lets only the first failure speak, among all threads of all forked processes.
class FirstFailure {
 public:
  FirstFailure()
      : state_(static_cast<State*>(mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE,
                                        MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {
    if (state_ == MAP_FAILED) fail_with_errno("mapping shared memory");
  }
  FirstFailure(const FirstFailure&) = delete;
  FirstFailure& operator=(const FirstFailure&) = delete;
  ~FirstFailure() { munmap(state_, sizeof(State)); }

  [[noreturn]] void end_process(Exit status, const std::string& message) {
    Exit none = Exit::Clean;
    if (state_->status.compare_exchange_strong(none, status)) {
      print_error("bench", message);
      state_->has_spoken = true;
    }
    for (const auto start = Clock::now(); !state_->has_spoken && seconds_since(start) < 1;) {
      std::this_thread::sleep_for(kReapPeriod);
    }
    _exit(int(state_->status.load()));
  }

 private:
  struct State {  // Starts as zeros.
    std::atomic<Exit> status;
    std::atomic<bool> has_spoken;
  };
  State* state_;
};

std::string name_ranks(int first, int count) {
  return count == 1 ? fmt::format("rank {}", first)
                    : fmt::format("ranks {} to {}", first, first + count - 1);
}

struct WatchedThread {
  Progress progress;
  std::future<Exit> result;
  std::string name;
  uint64_t seen_ticks = 0;
  int still_periods = 0;  // Counted, not timed, so that suspending the run is no stall.

  bool has_ended(std::chrono::milliseconds patience = {}) const {
    return result.wait_for(patience) == std::future_status::ready;
  }
};

Exit run_thread(const Plan& plan, int member, WatchedThread& self, FirstFailure& failure) {
  Worker worker(plan, member, self.progress);
  try {
    return worker.run();
  } catch (const InputError& error) {
    failure.end_process(Exit::Unusable, error.what());
  } catch (const std::exception& error) {
    failure.end_process(Exit::Findings, fmt::format("{}, while {}: {}", self.name,
                                                    self.progress.activity(), error.what()));
  }
}

void check_progress(const Plan& plan, WatchedThread& thread, FirstFailure& failure) {
  const uint64_t ticks = thread.progress.ticks();
  const bool is_still = std::exchange(thread.seen_ticks, ticks) == ticks &&
                        !thread.progress.is_waiting() && !thread.has_ended();
  thread.still_periods = is_still ? thread.still_periods + 1 : 0;
  const std::chrono::duration<double> limit(plan.timeout_seconds);
  if (plan.timeout_seconds == 0 || thread.still_periods * kWatchPeriod < limit) return;
  failure.end_process(Exit::Findings,
                      fmt::format("{}, while {}: no progress for {} s; -T sets this limit",
                                  thread.name, thread.progress.activity(), plan.timeout_seconds));
}

Exit run_threads(const Plan& plan, int process, FirstFailure& failure) {
  const Layout& layout = plan.layout;
  if (layout.pretended_hosts > 0) pretend_host(layout.pretended_host_of(process * layout.threads));
  std::vector<WatchedThread> threads(size_t(layout.threads));
  int member = process * layout.threads;
  for (WatchedThread& thread : threads) {
    thread.name = name_ranks(member * layout.ranks_per_thread, layout.ranks_per_thread);
    try {
      thread.result = std::async(std::launch::async, run_thread, std::cref(plan), member++,
                                 std::ref(thread), std::ref(failure));
    } catch (const std::system_error& error) {
      failure.end_process(Exit::Findings, fmt::format("starting a thread: {}", error.what()));
    }
  }
  for (const WatchedThread& awaited : threads) {
    while (!awaited.has_ended(kWatchPeriod)) {
      for (WatchedThread& thread : threads) check_progress(plan, thread, failure);
    }
  }
  return threads.front().result.get();
}

// Forked processes, which outlive neither this object nor this process.
class RankProcesses {
 public:
  explicit RankProcesses(const Plan& plan) : plan_(plan) {}
  RankProcesses(const RankProcesses&) = delete;
  RankProcesses& operator=(const RankProcesses&) = delete;
  ~RankProcesses() {
    std::erase(children_, 0);
    for (const pid_t child : children_) kill(child, SIGKILL);
    for (const pid_t child : children_) waitpid(child, nullptr, 0);
  }

  void start_next(FirstFailure& failure) {
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) fail_with_errno("starting a process");
    if (child > 0) return children_.push_back(child);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(int(Exit::Findings));
    const Exit status = run_threads(plan_, int(children_.size()), failure);
    std::fflush(nullptr);
    _exit(int(status));
  }

  Exit await() {
    size_t running = children_.size();
    while (running > 0 && worst_ == Exit::Clean) running -= reap(0);
    // The first to end may only have noticed a crash, which is then still to be reported.
    for (const auto start = Clock::now(); running > 0 && seconds_since(start) < kGraceSeconds;) {
      const size_t reaped = reap(WNOHANG);
      running -= reaped;
      if (reaped == 0) std::this_thread::sleep_for(kReapPeriod);
    }
    return worst_;
  }

 private:
  size_t reap(int options) {
    int status = 0;
    const pid_t ended = waitpid(-1, &status, options);
    if (ended < 0 && errno != EINTR) fail_with_errno("waiting for a rank");
    const auto child = std::find(children_.begin(), children_.end(), ended);
    if (ended <= 0 || child == children_.end()) return 0;
    *child = 0;
    const bool is_own_status = WIFEXITED(status) && WEXITSTATUS(status) <= int(Exit::Unusable);
    worst_ = std::max(worst_, is_own_status ? Exit(WEXITSTATUS(status)) : Exit::Findings);
    if (is_own_status) return 1;

    const int count = plan_.layout.ranks() / plan_.layout.processes;
    const std::string fate =
        WIFEXITED(status)
            ? fmt::format("exited with status {}", WEXITSTATUS(status))
            : fmt::format("died of signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
    print_error("bench", name_ranks(int(child - children_.begin()) * count, count) + " " + fate);
    return 1;
  }

  const Plan& plan_;
  std::vector<pid_t> children_;  // 0 once reaped.
  Exit worst_ = Exit::Clean;
};

// Both libraries then run the code of a process per GPU with plain buffers, on as many blocks. On
// one host each must use them all. All ranks' blocks have to fit on an H100 together.
void pretend_gpus(const Layout& layout) {
  constexpr int kBlocksOfAllRanks = 128;
  constexpr int kMostBlocks = 32;
  const std::string blocks =
      std::to_string(std::clamp(kBlocksOfAllRanks / layout.ranks(), 1, kMostBlocks));
  setenv("TUTTI_GPU_WAIT", "kernel", 1);
  setenv("TUTTI_SINGLE_COPY", "0", 1);
  setenv("NCCL_P2P_DIRECT_DISABLE", "1", 1);
  setenv("NCCL_MAX_CTAS", blocks.c_str(), 0);
  if (layout.pretended_hosts <= 1)
    setenv("NCCL_MIN_CTAS", std::string(std::getenv("NCCL_MAX_CTAS")).c_str(), 0);
}

void prepare_process(const Plan& plan) {
  if (plan.layout.pretends_gpus) pretend_gpus(plan.layout);
  // Streams share 8 hardware queues by default, where one rank's kernel could block another's.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
  if (plan.device != DeviceChoice::Auto) {
    setenv("TUTTI_DEVICE", plan.device == DeviceChoice::Host ? "host" : "gpu", 1);
  }
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
}

}  // namespace

Exit run_ranks(const Plan& plan) {
  prepare_process(plan);
  FirstFailure failure;
  const Layout& layout = plan.layout;
  if (layout.launcher) return run_threads(plan, layout.launcher->process, failure);
  if (layout.processes == 1) return run_threads(plan, 0, failure);

  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, no status could be read.
  std::fflush(nullptr);
  RankProcesses processes(plan);
  for (int process = 0; process < layout.processes; ++process) processes.start_next(failure);
  return processes.await();
}

}  // namespace tutti::cli::bench

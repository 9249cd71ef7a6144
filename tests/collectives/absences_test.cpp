// A rank is late, stopped or gives up, but lives.
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <optional>
#include <thread>

#include "collectives/scenario.h"
#include "support/child.h"
#include "support/faults.h"
#include "support/graph.h"

namespace tutti::test {
namespace {

constexpr int kAbsentRank = 3;

double cpu_seconds() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return double(used.tv_sec) + 1e-9 * double(used.tv_nsec);
}

// The share of a core that the process uses during `activity`.
double cpu_share_during(auto&& activity) {
  const double cpu_before = cpu_seconds();
  const double start = now_seconds();
  activity();
  return (cpu_seconds() - cpu_before) / (now_seconds() - start);
}

void expect_timeout(Worker& worker) {
  Communicator comm(worker, {.settings = short_waits(true)});
  verify(comm, {{.count = 100}});
  Run run(comm, {{.count = 200}});
  if (worker.drives(1)) return;
  const double start = now_seconds();
  const ncclResult_t returned = run.try_issue({0, 1});
  expect_failure(comm, returned, {ncclTimeout, {}, 1}, start + kShortTimeout);
  EXPECT_GT(now_seconds() - start, kShortTimeout / 2) << "the timeout came early";
  EXPECT_THAT(wait_for_stall_report(worker, 1), testing::HasSubstr("AllReduce"));
  // Another host's answer may miss the first report.
  EXPECT_THAT(worker.board().log_of_round(), testing::HasSubstr("was call 1 (AllReduce of 100 "));
  run.check_failed(0, worker.first_rank());
}

enum class Waiting { InCall, InStream, InReplay };

// Rank 0's second thread aborts while the first waits.
void abort_while_waiting(Communicator& comm, const std::function<ncclResult_t()>& start_call,
                         bool call_blocks, double delay) {
  const int caller = gettid();
  std::atomic<bool> started{false};
  if (!call_blocks) MUST(start_call());
  std::thread aborter([&, handle = comm.handle()] {
    // The handle must not be freed before the call has it, and a call that waits sleeps.
    for (int seen_asleep = 0; call_blocks && seen_asleep < 3; sleep_seconds(0.001)) {
      seen_asleep = started && state_of(caller) == 'S' ? seen_asleep + 1 : 0;
    }
    sleep_seconds(delay);
    const double start = now_seconds();
    MUST(ncclCommAbort(handle));
    EXPECT_LT(now_seconds() - start, prompt_seconds());
  });
  started = true;
  if (call_blocks) {
    EXPECT_NE(start_call(), ncclSuccess);
  }
  comm.worker().first_rank().wait();
  aborter.join();
  comm.release();
}

void expect_abort_without_help(Worker& worker, size_t count, Waiting waiting) {
  Communicator comm(worker, {.members = {0, 1, 2, 3}});
  Run run(comm, {{.count = count, .lane = waiting == Waiting::InCall ? Lane::Usual : Lane::First}});
  std::optional<Graph> graph;
  if (waiting == Waiting::InReplay) graph.emplace(run, std::vector<Step>{{0, 1}});
  const auto start_call = [&] {
    if (!graph) return run.try_issue({0, 1});
    graph->launch();
    return ncclSuccess;
  };
  const bool can_stop = worker.placement().threads_per_process == 1;
  const double delay = 0.005 * worker.random().fraction();
  std::atomic<double>& abort_done = worker.board().marked_time;
  abort_done = 0;
  worker.barrier();

  if (worker.drives(0)) {
    if (can_stop) wait_until_stopped(worker.pid_of(kAbsentRank));
    abort_while_waiting(comm, start_call, waiting == Waiting::InCall, delay);
    run.rewind();
    worker.first_rank().wait();
    abort_done = now_seconds();
    if (can_stop) kill(worker.pid_of(kAbsentRank), SIGCONT);
  } else if (comm.position() >= 0) {
    if (worker.drives(kAbsentRank)) {
      if (can_stop) raise(SIGSTOP);
      holds_within(60, [&] { return abort_done != 0; });
    }
    const double start = now_seconds();
    expect_failure(comm, start_call(), {ncclRemoteError, {"abort"}, 0}, start);
  }
  worker.barrier();
  if (worker.drives(0)) run.check_untouched();
}

void ignore_signal(int) {}

}  // namespace

SCENARIO(F3_SkipsTheLastCall, kThreads2 | kProcesses4 | kFault) { expect_timeout(worker); }

SCENARIO(F6_SleepingRank, kThreads5 | kProcesses4 | kFault) {
  Communicator comm(worker, {.settings = short_waits(false)});
  Run run(comm, {{.count = bulk((options().full ? 16 : 2) * kMiB), .in_place = true}});
  if (worker.drives(kAbsentRank)) {
    EXPECT_THAT(wait_for_stall_report(worker, kAbsentRank), testing::HasSubstr("AllReduce"));
  }
  run.issue();
  run.check();
}

SCENARIO(F6_StoppedRank, kProcesses4 | kFault) {
  Communicator comm(worker, {.settings = short_waits(false)});
  Run run(comm, {{.count = bulk((options().full ? 16 : 2) * kMiB)}, {.count = 1}});
  const double delay = 0.003 * worker.random().fraction();
  std::thread side([&] {
    if (worker.drives(kAbsentRank)) {
      sleep_seconds(delay);
      raise(SIGSTOP);
    } else if (worker.drives(0)) {
      wait_until_stopped(worker.pid_of(kAbsentRank));
      wait_for_stall_report(worker, kAbsentRank);
      sleep_seconds(1.2);  // Longer than it takes to find a death.
      kill(worker.pid_of(kAbsentRank), SIGCONT);
    }
  });
  run.issue({0, 1});
  // If the stop came too late for the first call, the others wait in the second.
  if (worker.drives(kAbsentRank)) side.join();
  run.issue({1, 2});
  run.check();
  if (side.joinable()) side.join();
  EXPECT_THAT(worker.board().log_of_round(), testing::Not(testing::ContainsRegex("died|dead")));
}

SCENARIO(F8_AbortNeedsNoPeer, kThreads5 | kProcesses4 | kFault) {
  const bool on_gpu = worker.placement().on_gpu();
  const size_t runs = options().full ? 1000 : on_gpu ? 4 : worker.scaled(24, 4);
  for (size_t i = 0; i < runs; ++i) {
    const Waiting other = on_gpu ? Waiting::InReplay : Waiting::InCall;
    expect_abort_without_help(worker, i % 2 == 0 ? 16 : 500'000,
                              i % 4 < 2 ? Waiting::InStream : other);
  }
}

// Ranks that keep pace with each other never wait long enough to look at the abort word.
SCENARIO(F8_AbortCutsABacklogShort, kThreads2 | kGpuOnly | kOneHost | kFault) {
  Communicator comm(worker);
  Run run(comm, {{.count = gpus_are_virtual() ? kMiB / 4 : 8 * kMiB, .lane = Lane::First}});
  Graph graph(run, std::vector<Step>(100, {0, 1}));
  for (int replay = 0; replay < (gpus_are_virtual() ? 2 : 200); ++replay) graph.launch();
  worker.barrier();
  const double start = now_seconds();
  if (worker.drives(0)) {
    comm.abort();
    EXPECT_LT(now_seconds() - start, prompt_seconds());
  } else {
    expect_failure(comm, ncclSuccess, {ncclRemoteError, {"abort"}, 0}, start);
  }
  run.check_failed(0, worker.first_rank());
}

// A rank that stops while it is idle fails nobody, so its peers may hear of it from its kernel.
SCENARIO(ReplayAfterRevokeIsBlamedOnTheRevoke,
         kThreads2 | kProcesses2 | kGpuOnly | kOneHost | kFault) {
  Communicator comm(worker);
  Run run(comm, {{.count = 100, .lane = Lane::First}});
  Graph graph(run, {{0, 1}});
  worker.barrier();
  const double start = now_seconds();
  if (worker.drives(0)) {
    MUST(ncclCommRevoke(comm.handle(), 0));
    graph.launch();
  } else {
    expect_failure(comm, ncclSuccess, {ncclRemoteError, {"revoked"}, 0}, start);
  }
  worker.barrier();
  comm.abort();
}

SCENARIO(F9_DestroyFinishesIssuedWork, kThreads2 | kGrouped3 | kProcesses4 | kFault) {
  Communicator comm(worker);
  Program program;
  for (size_t i = 0; i < worker.scaled(100); ++i) {
    program.add({.count = bulk(kMiB / 4), .in_place = true, .lane = Lane::First});
  }
  Run run(comm, program);
  for (Rank& rank : worker.ranks()) rank.delay(worker.kind(), Lane::First, 0.01);
  run.issue();
  comm.destroy();
  run.check_without_waiting();
}

// The network is opened after init has pinned its memory, and unpinning waits for every kernel.
SCENARIO(FailedInitDoesNotWaitForAnotherCommunicator, kNet8 | kGpuOnly | kFault) {
  Communicator comm(worker);
  Run run(comm, {{.count = 100, .lane = Lane::First}});
  ncclUniqueId id{};
  if (worker.drives(0)) MUST(ncclGetUniqueId(&id));
  id = worker.broadcast(id, 0);
  if (worker.drives(0)) run.issue();

  const Environment earlier = exchange_environment({{"NCCL_NET", "NoSuchNetwork"}});
  ncclComm_t second = nullptr;
  EXPECT_NE(ncclCommInitRank(&second, comm.size(), id, comm.position()), ncclSuccess);
  EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("NoSuchNetwork"));
  exchange_environment(earlier);

  worker.barrier();
  if (!worker.drives(0)) run.issue();
  run.check();
}

// By the time that the last rank calls, those that saw the cause have given up too.
SCENARIO(SplitNamesTheLeaverToALateRank, kProcesses4 | kFault) {
  constexpr int kLeaver = 2;
  constexpr int kLateRank = 3;
  Communicator comm(worker);
  if (worker.drives(kLateRank)) worker.barrier();
  if (!worker.drives(kLeaver)) {
    ncclComm_t part = nullptr;
    EXPECT_EQ(ncclCommSplit(comm.handle(), 0, 0, &part, nullptr), ncclRemoteError);
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("rank 2 (host"));
    comm.abort();
  }
  comm.destroy();
  if (!worker.drives(kLateRank)) worker.barrier();
}

SCENARIO(F19_WaitingCostsLittleCpu, kProcesses2 | kFault) {
  constexpr double kSeconds = 0.6;
  Communicator comm(worker);
  verify(comm, {{.count = 2}});
  Run run(comm, {{.count = 2}});
  if (worker.drives(1)) sleep_seconds(kSeconds);
  const double waiting = cpu_share_during([&] {
    run.issue();
    worker.first_rank().wait_asleep();
  });
  run.check();
  if (worker.drives(0)) {
    EXPECT_LT(waiting, with_slack(0.05));
  }
  EXPECT_LT(cpu_share_during([] { sleep_seconds(kSeconds); }), with_slack(0.01));
}

SCENARIO(F19_MoreRanksThanCores, kProcesses16 | kFault) {
  cpu_set_t usual;
  cpu_set_t two;
  ASSERT_EQ(sched_getaffinity(0, sizeof(usual), &usual), 0);
  CPU_ZERO(&two);
  for (int cpu = 0; cpu < CPU_SETSIZE && CPU_COUNT(&two) < 2; ++cpu) {
    if (CPU_ISSET(cpu, &usual)) CPU_SET(cpu, &two);
  }
  ASSERT_EQ(sched_setaffinity(0, sizeof(two), &two), 0);
  Communicator comm(worker);
  Run run(comm, {{.count = 2}});
  const double start = now_seconds();
  for (int i = 0; i < 1000; ++i) run.issue();
  EXPECT_LT(now_seconds() - start, with_slack(5));
  run.check();
  sched_setaffinity(0, sizeof(usual), &usual);
}

SCENARIO(F20_TimerSignals, kProcesses2 | kFault) {
  struct sigaction handler {};
  handler.sa_handler = ignore_signal;  // Without SA_RESTART.
  ASSERT_EQ(sigaction(SIGALRM, &handler, nullptr), 0);
  const itimerval every_millisecond{{0, 1000}, {0, 1000}};
  ASSERT_EQ(setitimer(ITIMER_REAL, &every_millisecond, nullptr), 0);
  {
    Communicator comm(worker);
    verify_works(comm);
  }
  expect_timeout(worker);
  const itimerval never{};
  setitimer(ITIMER_REAL, &never, nullptr);

  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_FALSE(sigismember(&blocked, SIGALRM) || sigismember(&blocked, SIGPIPE));
  sigaction(SIGALRM, nullptr, &handler);
  EXPECT_EQ(handler.sa_handler, &ignore_signal);
  sigaction(SIGPIPE, nullptr, &handler);
  EXPECT_EQ(handler.sa_handler, SIG_DFL);
}

}  // namespace tutti::test

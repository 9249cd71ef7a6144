// A process is killed. Each scenario takes four of the ranks that still live, so that one world
// serves them all. SIGPIPE has its default action throughout.
#include <csignal>
#include <optional>
#include <thread>

#include "collectives/scenario.h"
#include "support/faults.h"
#include "support/graph.h"

namespace tutti::test {
namespace {

constexpr uint32_t kDeaths = kBareProcesses8 | kNet8 | kDeadly;

void die_soon(Worker& worker, double delay) {
  std::thread([&worker, delay] {
    sleep_seconds(delay);
    worker.die();
  }).detach();
}

void expect_death_reported(Communicator& comm, ncclResult_t returned, int victim) {
  Worker& worker = comm.worker();
  const std::string pid = std::to_string(worker.pid_of(comm.members()[victim]));
  comm.wait();
  expect_failure(comm, returned, {ncclRemoteError, {pid, comm.host_of(victim)}, victim},
                 worker.board().marked_time);
}

void expect_survivors_go_on(Worker& worker) {
  worker.barrier();
  Communicator survivors(worker, {.members = worker.living_ranks(3)});
  verify(survivors, {{.count = 1000}});
}

void kill_in_a_loop(Worker& worker, int victim, size_t count, bool replay) {
  Communicator comm(worker, {.members = worker.living_ranks(4)});
  Run run(comm, {{.count = count}});
  std::optional<Graph> graph;
  if (replay) graph.emplace(run, std::vector<Step>{{0, 1}});
  const double delay = 0.02 * worker.random().fraction();

  if (comm.position() >= 0) {
    ncclResult_t returned = ncclSuccess;
    for (int round = 0; returned == ncclSuccess && comm.async_error() == ncclSuccess; ++round) {
      // By its third call, every rank has finished its first.
      if (round == 2 && comm.position() == victim) die_soon(worker, delay);
      if (graph) graph->launch();
      if (!graph) returned = run.try_issue({0, 1});
      comm.wait();
    }
    expect_death_reported(comm, returned, victim);
    run.check_failed(0, worker.first_rank(), {.may_have_finished = true});
    expect_prompt_end(comm, comm.position() % 2 == 1);
  }
  expect_survivors_go_on(worker);
}

}  // namespace

SCENARIO(F5_KilledInLargeCalls, kDeaths | kNetVerbs4) {
  kill_in_a_loop(worker, 2, bulk((options().full ? 16 : 4) * kMiB), false);
}

SCENARIO(F5_FirstRankKilledInSmallCalls, kDeaths) { kill_in_a_loop(worker, 0, 2, false); }

SCENARIO(F20_SurvivorsWriteToADeadHost, kNet8 | kDeadly) {
  kill_in_a_loop(worker, 1, bulk(kMiB), false);
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_FALSE(sigismember(&blocked, SIGPIPE));
  struct sigaction handler {};
  sigaction(SIGPIPE, nullptr, &handler);
  EXPECT_EQ(handler.sa_handler, SIG_DFL);
}

SCENARIO(F21_KilledInReplays, kDeaths | kGpuOnly) { kill_in_a_loop(worker, 1, 1024, true); }

SCENARIO(SurvivorsShrinkAndGrow, kDeaths) {
  std::vector<int> members = worker.living_ranks(4);
  const int newcomer = members.back();
  members.pop_back();
  Communicator comm(worker, {.members = members});
  Run run(comm, {{.count = 100'000}});
  if (comm.position() == 0) worker.die();
  ncclComm_t handle = nullptr;
  if (comm.position() > 0) {
    expect_death_reported(comm, run.try_issue({0, 1}), 0);
    std::vector<int> failed(members.size());
    int count = 0;
    MUST(tuttiCommGetFailedRanks(comm.handle(), failed.data(), comm.size(), &count));
    failed.resize(count);
    ASSERT_THAT(failed, testing::ElementsAre(0));
    MUST(ncclCommShrink(comm.handle(), failed.data(), count, &handle, nullptr, NCCL_SHRINK_ABORT));
  }
  members.erase(members.begin());
  const auto smaller = comm.adopt(members, handle);
  verify_works(*smaller, 0.5);

  ncclUniqueId id{};
  if (smaller->position() == 0) MUST(ncclCommGetUniqueId(handle, &id));
  id = worker.broadcast(id, members[0]);
  if (smaller->position() >= 0) {
    MUST(ncclCommGrow(smaller->handle(), 3, smaller->position() == 0 ? &id : nullptr, -1, &handle,
                      nullptr));
  } else if (worker.drives(newcomer)) {
    MUST(ncclCommGrow(nullptr, 3, &id, 2, &handle, nullptr));
  }
  members.push_back(newcomer);
  verify_works(*comm.adopt(members, handle), 0.5);
}

SCENARIO(F5_KilledWhileOthersWait, kDeaths) {
  Communicator comm(worker, {.members = worker.living_ranks(4), .settings = short_waits(false)});
  Run run(comm, {{.count = 100'000}});
  if (comm.position() == 3) {
    wait_for_stall_report(worker, 3);
    worker.die();
  }
  if (comm.position() >= 0) {
    expect_death_reported(comm, run.try_issue({0, 1}), 3);
    run.check_failed(0, worker.first_rank());
  }
  expect_survivors_go_on(worker);
}

SCENARIO(F9_KilledWhileOthersDestroy, kDeaths) {
  constexpr int kVictim = 2;
  Communicator comm(worker, {.members = worker.living_ranks(4)});
  Run run(comm, {{.count = kMiB / 4, .lane = Lane::First}});
  const size_t calls = comm.position() == kVictim ? 3 : worker.scaled(100, 10);
  for (size_t i = 0; i < calls; ++i) run.issue();
  worker.barrier();
  if (comm.position() == kVictim) {
    sleep_seconds(0.005);
    worker.die();
  }
  if (comm.position() >= 0) {
    const ncclResult_t result = ncclCommDestroy(comm.release());
    EXPECT_THAT(result, testing::AnyOf(ncclSuccess, ncclRemoteError));
    EXPECT_LT(now_seconds() - worker.board().marked_time, prompt_seconds());
    EXPECT_TRUE(names_rank(worker.board().log_of_round(), kVictim));
    worker.first_rank().wait();
  }
  expect_survivors_go_on(worker);
}

}  // namespace tutti::test

// Registered buffers between processes on one GPU, where rank 0's kernel works for all.
#include "collectives/scenario.h"
#include "support/faults.h"
#include "support/graph.h"

namespace tutti::test {
namespace {

constexpr uint32_t kDelegating = kProcesses4 | kGpuOnly | kOneHost;

// The communicator's end takes the registration with it.
struct RegisteredWorld {
  explicit RegisteredWorld(Worker& worker, const Environment& settings = {})
      : arena(worker, Memory::LibraryDevice),
        comm(worker, {.members = worker.living_ranks(4), .settings = settings}) {
    arena.reserve(20 * kMiB);
    const Buffer& buffer = arena.of(worker.first_rank());
    void* handle = nullptr;
    if (comm.position() >= 0) {
      MUST(ncclCommRegister(comm.handle(), buffer.data(), buffer.size(), &handle));
    }
    worker.barrier();
  }

  Arena arena;
  Communicator comm;
};

}  // namespace

SCENARIO(RegisteredReplaysMixWithOtherCalls, kDelegating) {
  RegisteredWorld world(worker);
  Run run(world.comm, {{.count = 5}, {.verb = Verb::AlltoAll, .count = 70'001}}, &world.arena);
  Graph graph(run, {{0, 1}, {1, 2}});
  for (int round = 0; round < 3; ++round) {
    graph.launch();
    run.check();
    verify(world.comm, {{.count = 1000}});
    run.prepare();
  }
}

SCENARIO(RegisteredCallOfALateRank, kDelegating) {
  RegisteredWorld world(worker);
  Run run(world.comm, {{.count = 9}, {.count = 9}, {.count = 9}}, &world.arena);
  run.issue({0, 1});
  if (worker.drives(2)) sleep_seconds(0.05);
  run.issue({1, 2});
  run.issue({2, 3});
  run.check();
}

SCENARIO(F2_AnotherCountInRegisteredBuffers, kDelegating | kFault) {
  RegisteredWorld world(worker);
  verify(world.comm, {{.count = 10}}, &world.arena);
  Run run(world.comm, {{.count = 1024}, {.count = 1023}}, &world.arena);
  const size_t index = worker.drives(2) ? 1 : 0;
  const double start = now_seconds();
  const ncclResult_t returned = run.try_issue({index, index + 1});
  expect_failure(world.comm, returned, {ncclInvalidUsage, {"call 2", "1024", "1023"}, 2}, start);
  run.check_failed(index, worker.first_rank(), {.may_be_refused = returned != ncclSuccess});
}

SCENARIO(F21_EagerCallAgainstARegisteredReplay, kDelegating | kFault) {
  RegisteredWorld world(worker);
  Run run(world.comm, {{.count = 1024}, {.count = 777}}, &world.arena);
  Graph graph(run, {{0, 1}});
  const double start = now_seconds();
  ncclResult_t returned = ncclSuccess;
  if (worker.drives(1)) {
    returned = run.try_issue({1, 2});
  } else {
    graph.launch();
  }
  expect_failure(world.comm, returned, {ncclInvalidUsage, {"1024", "777"}, 1}, start);
}

SCENARIO(F3_SkipsARegisteredReplay, kDelegating | kFault) {
  RegisteredWorld world(worker, short_waits(true));
  Run run(world.comm, {{.count = 200}}, &world.arena);
  Graph graph(run, {{0, 1}});
  if (worker.drives(1)) return;
  const double start = now_seconds();
  graph.launch();
  expect_failure(world.comm, ncclSuccess, {ncclTimeout, {}, 1}, start + kShortTimeout);
}

SCENARIO(F5_AgentKilledInRegisteredCalls, kDelegating | kDeadly) {
  RegisteredWorld world(worker);
  Run run(world.comm, {{.count = 500'000}}, &world.arena);
  ncclResult_t returned = ncclSuccess;
  for (int round = 0; returned == ncclSuccess && world.comm.async_error() == ncclSuccess; ++round) {
    returned = run.try_issue({0, 1});
    if (round == 20 && world.comm.position() == 0) worker.die();
    world.comm.wait();
  }
  expect_failure(world.comm, returned, {ncclRemoteError, {}, 0}, worker.board().marked_time);
  expect_prompt_end(world.comm, true);
}

}  // namespace tutti::test

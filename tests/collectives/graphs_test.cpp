// Calls captured in CUDA graphs.
#include "collectives/scenario.h"
#include "support/graph.h"
#include "support/tuning_log.h"

namespace tutti::test {
namespace {

void verify_replays(Communicator& comm, const Program& program, Capture capture,
                    Arena* arena = nullptr) {
  Run run(comm, program, arena);
  Graph graph(run, program.steps(), capture);
  run.check_untouched();
  for (int replay = 0; replay < 3; ++replay) {
    run.prepare();
    graph.launch();
    run.check();
    if (replay == 1) {
      run.prepare();
      run.issue();
      run.check();
    }
  }
}

Program sample_of_every_verb(Worker& worker, double part) {
  Program program;
  for (const Operation& call :
       worker.sample(every_verb(worker.random(), worker.world_size()), part)) {
    program.add(call);
  }
  return program;
}

}  // namespace

SCENARIO(GraphOfOneSum, kCore | kBareThreads8 | kGpuOnly) {
  verify_replays(worker.everyone(), {{.count = 100}}, Capture::GraphPerRank);
}

SCENARIO(GraphOfEveryCall, kCore | kGpuOnly) {
  verify_replays(worker.everyone(), sample_of_every_verb(worker, 2), Capture::GraphPerRank);
}

SCENARIO(GraphOfGroups, kCore | kGpuOnly) {
  Program program;
  program.add_group(ring_of_transfers({.count = 100'001}, worker.world_size()));
  program.add_group(sample_of_every_verb(worker, 0.5).operations());
  verify_replays(worker.everyone(), program, Capture::GraphPerRank);
}

SCENARIO(GraphOfAllRanksOfAThread, kGrouped3 | kMixed8 | kGpuOnly) {
  verify_replays(worker.everyone(), sample_of_every_verb(worker, 1), Capture::OneGraph);
}

SCENARIO(GraphOfLargeCalls, kThreads2 | kProcesses2 | kGpuOnly) {
  const size_t bytes =
      (worker.placement().processes > 1 && worker.placement().hosts.empty() ? 70 : 20) * kMiB;
  verify_replays(worker.everyone(), {{.count = bytes / 4, .in_place = true}},
                 Capture::GraphPerRank);
}

SCENARIO(GraphOnLibraryMemory, kProcesses2 | kGpuOnly) {
  Arena arena(worker, Memory::LibraryDevice);
  verify_replays(worker.everyone(), {{.count = 5}, {.count = 500'000}}, Capture::GraphPerRank,
                 &arena);
}

// Processes that share a GPU are left to staging.
SCENARIO(GraphRegistersLibraryMemoryUntilItIsFreed, kProcesses2 | kGpuOnly | kOneHost) {
  for (const bool is_allowed : {true, false}) {
    const TuningLog log(worker, "REG");
    Communicator comm(worker, {.settings = {{"NCCL_GRAPH_REGISTER", is_allowed ? "1" : "0"}}});
    const auto count_lines = [&](const char* text) { return lines_of(log.text(), text).size(); };
    const char* const wait = std::getenv("TUTTI_GPU_WAIT");
    const bool has_gpu_each = gpu_count() > 1 || (wait != nullptr && wait == std::string("kernel"));
    const size_t expected = is_allowed && has_gpu_each ? 1 : 0;
    {
      Arena arena(worker, Memory::LibraryDevice);
      verify_replays(comm,
                     {{.count = 600'000}, {.verb = Verb::Transfer, .count = 200'000, .peer = 1}},
                     Capture::GraphPerRank, &arena);
      EXPECT_EQ(count_lines("is mapped by all peers"), expected);
      EXPECT_EQ(count_lines("is no longer mapped"), 0U);
    }
    EXPECT_EQ(count_lines("is no longer mapped"), expected);
  }
}

// The device scalar changes with the inputs, and the host scalar does not.
SCENARIO(GraphReadsItsScalarsInTime, kThreads2 | kProcesses2 | kGpuOnly) {
  verify_replays(worker.everyone(),
                 {{.op = Operator::PreMulDevice, .count = 100},
                  {.op = Operator::PreMulHost, .count = 100},
                  {.op = Operator::PreMulDevice, .count = 300'000}},
                 Capture::GraphPerRank);
}

SCENARIO(GraphIsTheFirstUse, kThreads2 | kProcesses2 | kGpuOnly) {
  Communicator comm(worker);
  verify_replays(comm, sample_of_every_verb(worker, 0.5), Capture::GraphPerRank);
}

// Each step reads the one before it, and no event ties the streams together.
SCENARIO(GraphsKeepIssueOrderAcrossStreams, kThreads2 | kGrouped3 | kProcesses2 | kGpuOnly) {
  const Program program{{.count = 50'000, .lane = Lane::Second},
                        {.count = 50'000, .reads_back = 1},
                        {.count = 50'000, .lane = Lane::Second, .reads_back = 1}};
  Run run(worker.everyone(), program);
  Graph graph(run, {program.steps()[1]});
  for (const Lane slow : {Lane::Second, Lane::First}) {
    run.prepare();
    for (Rank& rank : worker.ranks()) rank.delay(tuttiKindDevice, slow, 0.01);
    run.issue(program.steps()[0]);
    graph.launch(Lane::First);
    run.issue(program.steps()[2]);
    run.check();
  }
}

SCENARIO(GraphOutlivesItsCommunicator, kThreads2 | kGrouped3 | kProcesses2 | kGpuOnly) {
  Communicator comm(worker);
  const Program program{{.count = 100}, {.count = 300'000}};
  Run run(comm, program);
  Graph graph(run, program.steps());
  graph.launch();
  run.check();
  worker.barrier();
  comm.destroy();
}

SCENARIO(GraphOutlastsSuspension, kThreads2 | kProcesses2 | kGpuOnly) {
  Communicator comm(worker);
  const Program program{{.count = 100}, {.count = 300'000}};
  Run run(comm, program);
  Graph graph(run, program.steps());
  MUST(ncclCommSuspend(comm.handle(), NCCL_SUSPEND_MEM));
  MUST(ncclCommResume(comm.handle()));
  worker.barrier();
  graph.launch();
  run.check();
}

SCENARIO(F21_ReplaysMixWithEagerCalls, kCore | kGpuOnly) {
  const Program program{{.count = 1024}, {.count = 3}, {.count = 40'000}, {.count = 2000}};
  const std::vector<Step>& steps = program.steps();
  Run run(worker.everyone(), program);
  Graph small(run, {steps[0]});
  Graph large(run, {steps[2]});
  for (size_t round = 0; round < (options().full ? 1000 : worker.scaled(40)); ++round) {
    run.prepare();
    // Runs of odd and even length, for whatever alternates from call to call.
    for (size_t again = 0; again <= round % 3; ++again) small.launch();
    run.issue(steps[1]);
    large.launch();
    run.issue(steps[3]);
    run.check();
  }
}

}  // namespace tutti::test

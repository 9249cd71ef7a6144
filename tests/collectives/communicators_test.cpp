// Communicators of every size and origin.
#include <numeric>

#include "collectives/scenario.h"

namespace tutti::test {
namespace {

std::vector<int> first_ranks(int count) {
  std::vector<int> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

uint64_t memory_statistic(ncclComm_t comm, ncclCommMemStat_t statistic) {
  uint64_t value = 0;
  MUST(ncclCommMemStats(comm, statistic, &value));
  return value;
}

}  // namespace

SCENARIO(ManyRanks,
         kBareThreads64 | kProcesses16 | kMixed64 | kBareThreads8 | kBareProcesses8 | kNet8) {
  std::vector<Operation> calls = worker.sample(every_verb(worker.random(), worker.world_size()), 4);
  calls.push_back({.count = 3});
  calls.push_back({.count = bulk(200'003)});
  verify_each(worker.everyone(), calls);
}

SCENARIO(ManyRanksOnTheNullStream,
         kBareThreads64 | kBareThreads8 | kGrouped3 | kProcesses2 | kGpuOnly) {
  std::vector<Operation> calls{
      {.count = 3}, {.count = 200'003}, {.verb = Verb::AllGather, .count = 999}};
  for (Operation& call : calls) call.lane = Lane::Null;
  verify_each(worker.everyone(), calls);
}

SCENARIO(EveryRankCount, kBareThreads64 | kMixed64) {
  std::vector<int> sizes = first_ranks(64);
  sizes.erase(sizes.begin());
  for (const int size : worker.sample(sizes, 0.5)) {
    Communicator comm(worker, {.members = first_ranks(size)});
    verify_works(comm, 2);
  }
}

SCENARIO(F22_SharedGpuNeedsNoSetting, kBareThreads8 | kBareProcesses8 | kGpuOnly) {
  for (const int size : {2, 4, 8}) {
    Communicator comm(worker, {.members = first_ranks(size)});
    const size_t largest = (size == 8 && worker.placement().share > 0.1) || options().full ? 64 : 4;
    for (const size_t bytes : {size_t{8}, 64 * kKiB, largest * kMiB}) {
      Run run(comm, {{.count = bytes / 4, .in_place = true}});
      const double start = now_seconds();
      run.issue();
      run.check();
      EXPECT_LT(now_seconds() - start, with_slack(5)) << size << " ranks, " << bytes << " bytes";
    }
  }
}

SCENARIO(Split, kEachSort) {
  const int size = worker.world_size();
  std::vector<int> colors(size);
  std::vector<int> keys(size);
  for (int rank = 0; rank < size; ++rank) {
    colors[rank] = rank == 1 && size > 4 ? NCCL_SPLIT_NOCOLOR : rank % 2 * 1000;
    keys[rank] = rank == 0 ? 5 : -(rank / 4);
  }
  auto parent = std::make_unique<Communicator>(worker);
  const auto halves = parent->split(colors, keys);
  const auto quarters = halves[0]->split(first_ranks(halves[0]->size()), keys);

  Program side_by_side;
  for (const size_t count : {10, 100'000}) {
    for (const auto& half : halves) side_by_side.add({.count = count, .comm = half.get()});
    side_by_side.add({.verb = Verb::AllGather, .count = count, .comm = parent.get()});
  }
  verify(*parent, side_by_side);

  parent.reset();
  for (const auto& half : halves) verify_works(*half, 0.3);
  verify_works(*quarters[0], 0.1);
}

SCENARIO(NonBlocking, kEachSort) {
  Communicator comm(worker, {.blocking = false});
  verify_works(comm, 0.5);
  const std::vector<int> zeros(comm.size());
  verify_works(*comm.split(zeros, zeros)[0], 0.2);
  worker.barrier();
  MUST(comm.for_each_grouped([](Rank&, ncclComm_t handle) { return ncclCommFinalize(handle); }));
}

SCENARIO(SuspendAndResume, kEachSort | kProcesses2) {
  Communicator comm(worker);
  for (int cycle = 0; cycle < 2; ++cycle) {
    verify_works(comm, 0.3);
    worker.barrier();
    EXPECT_EQ(memory_statistic(comm.handle(), ncclStatGpuMemSuspended), 0);
    MUST(comm.for_each_grouped(
        [](Rank&, ncclComm_t handle) { return ncclCommSuspend(handle, NCCL_SUSPEND_MEM); }));
    EXPECT_EQ(memory_statistic(comm.handle(), ncclStatGpuMemSuspended), 1);
    MUST(comm.for_each_grouped([](Rank&, ncclComm_t handle) { return ncclCommResume(handle); }));
    worker.barrier();
  }
  verify_works(comm);
}

// On the GPU a small Send ends before its Recv begins, with its data in staging memory.
SCENARIO(SuspendLosesNoSend, kThreads2 | kProcesses2 | kGpuOnly | kOneHost) {
  Communicator comm(worker);
  Run run(comm, {{.verb = Verb::Transfer, .count = 256, .peer = 1}});
  if (comm.position() == 0) run.issue();
  EXPECT_EQ(ncclCommSuspend(comm.handle(), NCCL_SUSPEND_MEM), ncclInvalidUsage);
  if (comm.position() == 1) run.issue();
  run.check();
}

SCENARIO(MemoryPerRankIsBounded, kCore | kGpuOnly) {
  verify(worker.everyone(), {{.count = 2 * kMiB}});
  const size_t bound = (worker.placement().processes > 1 ? 160
                        : worker.world_size() <= 4       ? 38
                                                         : 32) *
                       kMiB;
  EXPECT_LE(memory_statistic(worker.everyone().handle(), ncclStatGpuMemTotal), bound);
}

SCENARIO(HealthyJobPrintsNothing, kThreads2 | kProcesses4) {
  {
    Communicator comm(worker, {.settings = {{"TUTTI_STALL_REPORT", "600"}}});
    verify_works(comm, 0.2);
    comm.destroy();  // Ranks leave at different times.
  }
  if (std::getenv("NCCL_DEBUG") == nullptr) {
    EXPECT_EQ(worker.board().log_of_round(), "");
  }
}

SCENARIO(F23_PinnedAndManagedMemoryOnBothKinds, kThreads2 | kProcesses2 | kGpuOnly) {
  Communicator on_host(worker, {.kind = tuttiKindHost});
  for (const Memory memory : {Memory::Pinned, Memory::Managed}) {
    Arena arena(worker, memory);
    verify_works(on_host, 0.3, &arena);
    verify_works(worker.everyone(), 0.3, &arena);
  }
}

}  // namespace tutti::test

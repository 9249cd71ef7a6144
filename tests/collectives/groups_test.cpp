// Groups, and the order of calls within and across streams.
#include "collectives/scenario.h"

namespace tutti::test {
namespace {

std::vector<Operation> small_calls(Worker& worker, size_t number, const auto& verbs,
                                   size_t most_bytes) {
  Random& random = worker.random();
  std::vector<Operation> calls(number);
  for (Operation& call : calls) {
    call = random_call(random, random.pick(verbs), random_bytes(random, most_bytes),
                       worker.world_size());
  }
  return calls;
}

// Each worker cuts the same list of calls into groups at places of its own.
void verify_grouped_unevenly(Worker& worker, const std::vector<Operation>& calls) {
  Program program;
  program.add_group(calls);
  Run run(worker.everyone(), program);
  Random own(worker.random().next(), worker.index());
  const size_t longest = worker.index() == 0 ? calls.size() : size_t(worker.index() % 3) * 4 + 1;
  for (size_t first = 0; first < calls.size();) {
    const size_t last = std::min(calls.size(), first + 1 + own.below(longest));
    run.issue({std::exchange(first, last), last});
  }
  run.check();
}

// Each call reads the output of the one before it. `count` is a multiple of the size.
std::vector<Operation> chain_of_calls(size_t count, int size) {
  return {
      {.count = count},
      {.verb = Verb::ReduceScatter, .op = Operator::Avg, .count = count / size, .reads_back = 1},
      {.verb = Verb::AllGather, .count = count / size, .reads_back = 1},
      {.verb = Verb::AlltoAll, .count = count / size, .reads_back = 1},
      {.count = count, .in_place = true, .reads_back = 1},
      {.op = Operator::Max, .count = 5, .in_place = true, .reads_back = 1},
      {.verb = Verb::Broadcast, .count = count, .root = size - 1, .reads_back = 2},
      {.verb = Verb::Reduce, .count = count, .root = 1, .reads_back = 1},
      {.verb = Verb::Scatter, .count = count / size, .root = 1, .reads_back = 1}};
}

}  // namespace

SCENARIO(GroupOfManySmallCalls, kCore) {
  Program program;
  program.add_group(small_calls(worker, worker.scaled(300, 10), kPlainVerbs, 2 * kKiB));
  program.add_group(std::vector(worker.scaled(100, 10), Operation{.count = 33}));
  verify(worker.everyone(), program);
}

SCENARIO(GroupOfEveryCall, kCore) {
  Program program;
  program.add_group(worker.sample(every_verb(worker.random(), worker.world_size()), 2));
  verify(worker.everyone(), program);
}

SCENARIO(GroupsNest, kThreads2 | kGrouped3 | kProcesses2) {
  Program program;
  program.add_group(ring_of_transfers({.count = 50'000}, worker.world_size()));
  Run run(worker.everyone(), program);
  // An inner End that launched its Send alone would never return.
  MUST(in_group([&] {
    const size_t transfers = program.operations().size();
    for (size_t i = 0; i < transfers; ++i) {
      const size_t index = (i + worker.first_rank().number()) % transfers;
      MUST(in_group([&] { return run.try_issue({index, index + 1}); }));
    }
    return ncclSuccess;
  }));
  run.check();
}

SCENARIO(DependentCalls, kCore) {
  for (const size_t per_rank : {16, 50'001}) {
    const auto chain = chain_of_calls(per_rank * worker.world_size(), worker.world_size());
    Program one_by_one;
    for (const Operation& call : chain) one_by_one.add(call);
    verify(worker.everyone(), one_by_one);
  }
}

SCENARIO(DependentCallsInAGroup, kCore) {
  for (const size_t per_rank : {16, 50'001}) {
    Program grouped;
    grouped.add_group(chain_of_calls(per_rank * worker.world_size(), worker.world_size()));
    verify(worker.everyone(), grouped);
  }
}

SCENARIO(RanksGroupCollectivesDifferently, kCore & ~kGrouped3) {
  verify_grouped_unevenly(worker,
                          small_calls(worker, worker.scaled(60, 8), kPlainVerbs, 512 * kKiB));
}

// A group's one-shots share their trips, while a peer may take them one by one.
SCENARIO(RanksGroupShortCallsDifferently, kCore & ~kGrouped3) {
  const size_t number = worker.scaled(200, 50);
  verify_grouped_unevenly(worker, small_calls(worker, number, kPlainVerbs, 6 * kKiB));
  std::vector<Operation> sums(number);
  for (Operation& sum : sums)
    sum.count = 1 + worker.random().below(worker.random().below(1500) + 1);
  verify_grouped_unevenly(worker, sums);
  const std::array rooted{Verb::Broadcast, Verb::Reduce, Verb::AllReduce};
  verify_grouped_unevenly(worker, small_calls(worker, number, rooted, 64 * kKiB));
}

// The other ranks make the same call each time, but the root does not.
SCENARIO(LastCallIntoABufferWins, kThreads2 | kProcesses4 | kGpuOnly) {
  constexpr size_t kCalls = 6;
  constexpr size_t kCount = 1000;
  Communicator& comm = worker.everyone();
  Rank& rank = worker.first_rank();
  Program program;
  for (size_t call = 0; call < kCalls; ++call)
    program.add({.verb = Verb::Broadcast, .count = kCount});
  Run run(comm, program);
  MUST(in_group([&] {
    for (size_t call = 0; call < kCalls; ++call)
      MUST(run.call(comm.position() == 0 ? call : kCalls - 1, rank));
    return ncclSuccess;
  }));
  for (size_t call = 0; call + 1 < kCalls; ++call) run.issue({call, call + 1});
  run.check();
}

SCENARIO(RanksGroupTransfersDifferently, kCore & ~kGrouped3) {
  const std::array verbs{Verb::Transfer};
  verify_grouped_unevenly(worker, small_calls(worker, worker.scaled(80, 10), verbs, 2 * kMiB));
}

// On the GPU, as with NCCL, a group's collectives run before its transfers.
SCENARIO(RanksGroupAnyCallsDifferently, kThreads5 | kProcesses2 | kMixed8 | kHostOnly) {
  const std::array verbs{Verb::Transfer, Verb::AllReduce, Verb::Transfer, Verb::AlltoAllv};
  verify_grouped_unevenly(worker, small_calls(worker, worker.scaled(40, 8), verbs, 512 * kKiB));
}

SCENARIO(CallWaitsForItsStream, kCore) {
  Run run(worker.everyone(),
          {{.count = 9, .lane = Lane::First}, {.count = 90'001, .lane = Lane::First}});
  run.issue();
  run.check();
  // On the GPU, this holds up the copy of one rank's new inputs.
  if (worker.drives(0)) worker.first_rank().delay(worker.kind(), Lane::First, 0.03);
  run.prepare();
  run.issue();
  run.check();
}

// No event ties the streams together: the communicator alone keeps the order.
SCENARIO(IssueOrderAcrossStreams, kCore) {
  for (const size_t per_rank : {16, 50'001}) {
    const auto chain = chain_of_calls(per_rank * worker.world_size(), worker.world_size());
    Program program;
    for (Operation call : chain) {
      // The legacy stream is kept out of processes where it would wait for a peer's kernel.
      const bool may_use_null = !worker.placement().on_gpu() ||
                                worker.placement().workers() == worker.placement().processes;
      call.lane = std::array{Lane::First, Lane::Second,
                             Lane::Null}[program.steps().size() % (may_use_null ? 3 : 2)];
      program.add(call);
    }
    Run run(worker.everyone(), program);
    for (Rank& rank : worker.ranks()) rank.delay(worker.kind(), Lane::First, 0.005);
    run.issue();
    run.check();
  }
}

SCENARIO(TwoCommunicators, kCore) {
  std::vector<int> reversed = worker.living_ranks();
  std::reverse(reversed.begin(), reversed.end());
  Communicator other(worker, {.members = reversed});
  std::vector<Operation> calls = small_calls(worker, worker.scaled(24, 6), kDataVerbs, kMiB);
  for (size_t i = 1; i < calls.size(); i += 2) calls[i].comm = &other;

  for (const bool two_streams : {false, true}) {
    if (two_streams) {
      for (Operation& call : calls) call.lane = call.comm == nullptr ? Lane::First : Lane::Second;
    }
    verify_each(worker.everyone(), calls);
    Program grouped;
    grouped.add_group(calls);
    verify(worker.everyone(), grouped);
  }
}

// A group's work waits for all of its streams, and they all wait for it.
SCENARIO(GroupTiesItsStreams, kThreads2 | kGrouped3 | kProcesses2) {
  Communicator other(worker);
  Program program;
  program.add({.count = 70'001, .lane = Lane::Second, .comm = &other});
  program.add_group({{.count = 70'001, .lane = Lane::First, .reads_back = 1},
                     {.count = 3, .lane = Lane::Second}});
  program.add({.count = 70'001, .lane = Lane::Second, .reads_back = 2, .comm = &other});
  for (const Lane slow : {Lane::First, Lane::Second}) {
    Run run(worker.everyone(), program);
    for (Rank& rank : worker.ranks()) rank.delay(worker.kind(), slow, 0.01);
    run.issue();
    run.check();
  }
}

SCENARIO(RefusedCallDropsItsGroup, kThreads2 | kProcesses2) {
  Communicator& comm = worker.everyone();
  Run run(comm, {{.count = 100}});
  MUST(ncclGroupStart());
  MUST(run.call(0, worker.first_rank()));
  EXPECT_EQ(ncclBcast(nullptr, 0, ncclFloat32, comm.size(), comm.handle(), nullptr),
            ncclInvalidArgument);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
  run.check_untouched();
  verify_works(comm, 0.1);
}

SCENARIO(HostStreamsOverlapWithTheCaller, kThreads2 | kProcesses2 | kHostOnly) {
  Run run(worker.everyone(), {{.count = 200'000, .lane = Lane::First}});
  tuttiStream_t stream = worker.first_rank().stream(tuttiKindHost, Lane::First);
  std::atomic<int> status{-1};
  if (worker.drives(0)) {
    run.issue();
    const auto note = [](ncclResult_t result, void* to) {
      *static_cast<std::atomic<int>*>(to) = result;
    };
    MUST(tuttiStreamAddCallback(stream, note, &status));
    EXPECT_EQ(tuttiStreamQuery(stream), ncclInProgress);
    EXPECT_EQ(status, -1);
  }
  worker.barrier();
  if (!worker.drives(0)) run.issue();
  run.check();
  EXPECT_EQ(tuttiStreamQuery(stream), ncclSuccess);
  EXPECT_EQ(status, worker.drives(0) ? ncclSuccess : -1);
}

SCENARIO(EveryCallOnAHostStream, kCore | kHostOnly) {
  std::vector<Operation> calls = worker.sample(every_verb(worker.random(), worker.world_size()));
  for (Operation& call : calls) call.lane = Lane::First;
  verify_each(worker.everyone(), calls);
}

}  // namespace tutti::test

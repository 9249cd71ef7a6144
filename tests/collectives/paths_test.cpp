// The paths that settings force, which this machine would not choose by itself.
#include "collectives/scenario.h"
#include "support/programs.h"
#include "support/tuning_log.h"

namespace tutti::test {
namespace {

void verify_with(Worker& worker, const Environment& settings) {
  Communicator comm(worker, {.settings = settings});
  std::vector<Operation> calls = worker.sample(every_verb(worker.random(), comm.size()), 2);
  for (const Verb verb : worker.sample(std::vector(kPlainVerbs.begin(), kPlainVerbs.end()), 0.5)) {
    calls.push_back(random_call(worker.random(), verb, 5 * kMiB, comm.size()));
    calls.back().type = ncclInt64;
    calls.back().count = count_for_bytes(verb, ncclInt64, bulk(5 * kMiB), comm.size()) + 1;
  }
  calls.push_back({.count = 3});
  calls.push_back({.type = ncclBfloat16, .op = Operator::Avg, .count = 100'003, .in_place = true});
  calls.push_back({.count = bulk(2 * kMiB) + 3, .in_place = true});
  verify_each(comm, calls);
}

// For a communicator that has made an AllReduce of three floats. Processes that take turns on one
// GPU have only OneShot, whatever is asked for.
void expect_to_have_run(std::string algorithm, const TuningLog& log) {
  std::transform(algorithm.begin(), algorithm.end(), algorithm.begin(), ::toupper);
  const std::set<std::string> ran = log.algorithms_of("AllReduce", 3 * sizeof(float));
  if (log.text().find("only OneShot is used") != std::string::npos) {
    EXPECT_THAT(ran, testing::IsSubsetOf({"ONESHOT"}));
  } else {
    EXPECT_THAT(ran, testing::ElementsAre(algorithm));
  }
}

void verify_in_any_order(Worker& worker, const char* list, const char* algorithm) {
  const TuningLog log(worker);
  verify_with(worker, {{"NCCL_ALGO", list}, {"TUTTI_DETERMINISTIC", "0"}});
  expect_to_have_run(algorithm, log);
}

// On each protocol and number of channels, for the collectives that have a choice of algorithm.
void verify_forced(Worker& worker, const char* algorithm) {
  std::vector<Environment> choices;
  for (const char* protocol : kProtocols) {
    for (const char* channels : kChannelCounts) {
      choices.push_back(forcing(algorithm, protocol, channels));
    }
  }
  Random& random = worker.random();
  for (const Environment& settings :
       worker.sample(choices, worker.placement().hosts.empty() ? 0.3 : 1)) {
    const TuningLog log(worker);
    Communicator comm(worker, {.settings = settings});
    std::vector<Operation> calls;
    for (const Verb verb : kPlainVerbs) {
      for (const size_t most : {4 * kKiB, 200 * kKiB, bulk(2 * kMiB)}) {
        calls.push_back(random_call(random, verb, 1 + random.below(most), comm.size()));
      }
    }
    calls = worker.sample(calls, 2);
    calls.push_back({.count = 3});
    calls.push_back({.verb = random.pick(kReducingVerbs),
                     .type = ncclFloat16,
                     .op = Operator::Avg,
                     .count = 2053,
                     .root = random.below(comm.size())});
    calls.push_back({.count = bulk(300'007), .in_place = true});
    verify_each(comm, calls);
    expect_to_have_run(algorithm, log);
  }
}

// Every other rank groups each call with a ring, and so walks its plan. The rest have it unrolled.
void verify_against_walkers(Worker& worker, const char* protocol, Verb ring, const char* list) {
  Communicator comm(
      worker,
      {.settings = {{"TUTTI_SINGLE_COPY", "0"}, {"NCCL_ALGO", list}, {"NCCL_PROTO", protocol}}});
  Random& random = worker.random();
  for (const Verb verb : kPlainVerbs) {
    // The second comparison is only for the collective that was the ring in the first.
    if ((verb == Verb::Broadcast) == (ring == Verb::Broadcast)) continue;
    for (const size_t most : {4 * kKiB, 3 * kMiB}) {
      Run run(comm, {{.verb = ring, .count = 100},
                     random_call(random, verb, most / 2 + random.below(most / 2), comm.size())});
      if (comm.position() % 2 == random.below(2)) {
        run.issue({0, 2});
      } else {
        run.issue();
      }
      run.check();
    }
  }
}

constexpr uint32_t kForced = kThreads5 | kProcesses4 | kEveryNet;

}  // namespace

SCENARIO(WithoutSingleCopy, kEachSort | kProcesses2 | kOneHost) {
  verify_with(worker, {{"TUTTI_SINGLE_COPY", "0"}});
}

SCENARIO(WithoutPeerAccess, kThreads2 | kGrouped3 | kProcesses2 | kMixed8 | kGpuOnly | kOneHost) {
  verify_with(worker, {{"NCCL_P2P_DISABLE", "1"}});
}

SCENARIO(WithoutSharedMemory, kProcesses2 | kOneHost) {
  verify_with(worker, {{"NCCL_SHM_DISABLE", "1"}});
}

SCENARIO(NeverOneShot, kEachSort) { verify_with(worker, {{"TUTTI_ONE_SHOT_BYTES", "0"}}); }

SCENARIO(OneShotWherePossible, kThreads2 | kGrouped3 | kProcesses4) {
  verify_with(worker, {{"TUTTI_ONE_SHOT_BYTES", "1073741824"}});
}

SCENARIO(SmallBuffers, kThreads2 | kProcesses2) {
  verify_with(worker, {{"NCCL_BUFFSIZE", "262144"}, {"TUTTI_SINGLE_COPY", "0"}});
}

SCENARIO(UnrolledCallsMeetWalkedOnes,
         kThreads2 | kThreads5 | kProcesses4 | kBareProcesses8 | kGpuOnly | kOneHost) {
  for (const char* protocol : {"LL128", "Simple"}) {
    verify_against_walkers(worker, protocol, Verb::Broadcast, "Direct;broadcast:Ring");
    verify_against_walkers(worker, protocol, Verb::AllGather, "Direct;allgather:Ring");
  }
}

SCENARIO(UnrolledCallsShareALaunch, kThreads2 | kThreads5 | kProcesses4 | kGpuOnly | kOneHost) {
  Communicator comm(worker, {.settings = {{"TUTTI_SINGLE_COPY", "0"}, {"NCCL_ALGO", "Direct"}}});
  Random& random = worker.random();
  std::vector<Operation> group(40);
  for (Operation& call : group) {
    call = random_call(random, random.pick(kPlainVerbs), random_bytes(random, 300 * kKiB),
                       comm.size());
  }
  Program program;
  program.add_group(group);
  verify(comm, program);
}

// A tile carries 512, 960 or 1,024 bytes, by its protocol.
SCENARIO(UnrolledCallsEndNearTiles, kThreads2 | kThreads5 | kProcesses4 | kGpuOnly | kOneHost) {
  Random& random = worker.random();
  for (const auto& [protocol, tile] : {std::pair{"LL", 512}, {"LL128", 960}, {"Simple", 1024}}) {
    Communicator comm(worker, {.settings = {{"TUTTI_SINGLE_COPY", "0"},
                                            {"NCCL_ALGO", "Direct"},
                                            {"NCCL_PROTO", protocol}}});
    std::vector<Operation> cases(worker.scaled(100, 40));
    for (Operation& call : cases) {
      const int root = random.below(comm.size());
      call = {.verb = random.one_in(4) ? Verb::Transfer : random.pick(kPlainVerbs),
              .type = ncclInt8,
              .count = size_t(std::max(tile * random.below(9) + random.below(35) - 17, 1)),
              .root = root,
              .peer = (root + 1) % comm.size(),
              .in_place = random.one_in(2),
              .misaligned = !random.one_in(4)};
    }
    verify_each(comm, cases);
  }
}

SCENARIO(Ring, kEachSort | kProcesses2) { verify_in_any_order(worker, "Ring", "Ring"); }

SCENARIO(Tree, kEachSort) { verify_in_any_order(worker, "allreduce:Tree", "Tree"); }

SCENARIO(ForcedOneShot, kForced) { verify_forced(worker, "OneShot"); }
SCENARIO(ForcedDirect, kForced) { verify_forced(worker, "Direct"); }
SCENARIO(ForcedRing, kForced) { verify_forced(worker, "Ring"); }
SCENARIO(ForcedTree, kForced) { verify_forced(worker, "Tree"); }
SCENARIO(ForcedButterfly, kEveryNet) { verify_forced(worker, "Butterfly"); }
SCENARIO(ForcedHierarchical, kEveryNet) { verify_forced(worker, "Hierarchical"); }
SCENARIO(ForcedNested, kEveryNet | kNet11) { verify_forced(worker, "Nested"); }
SCENARIO(ForcedNestedNarrow, kEveryNet) { verify_forced(worker, "NestedNarrow"); }
SCENARIO(ForcedNestedTree, kEveryNet | kNet11) { verify_forced(worker, "NestedTree"); }
SCENARIO(ForcedNestedButterfly, kEveryNet | kNet11) { verify_forced(worker, "NestedButterfly"); }
SCENARIO(ForcedNestedDeep, kNet11) { verify_forced(worker, "NestedDeep"); }

}  // namespace tutti::test

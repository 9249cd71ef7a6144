// The paths that settings force, which this machine would not choose by itself.
#include "collectives/scenario.h"
#include "support/programs.h"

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
    Communicator comm(worker, {.settings = settings});
    std::vector<Operation> calls;
    for (const Verb verb : kPlainVerbs) {
      for (const size_t most : {4 * kKiB, 200 * kKiB, bulk(2 * kMiB)}) {
        calls.push_back(random_call(random, verb, 1 + random.below(most), comm.size()));
      }
    }
    calls = worker.sample(calls, 2);
    calls.push_back({.count = 1});
    calls.push_back({.count = bulk(300'007), .in_place = true});
    verify_each(comm, calls);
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

SCENARIO(Ring, kEachSort | kProcesses2) { verify_with(worker, {{"NCCL_ALGO", "Ring"}}); }

SCENARIO(Tree, kEachSort) { verify_with(worker, {{"NCCL_ALGO", "allreduce:Tree"}}); }

SCENARIO(ForcedOneShot, kForced) { verify_forced(worker, "OneShot"); }
SCENARIO(ForcedDirect, kForced) { verify_forced(worker, "Direct"); }
SCENARIO(ForcedRing, kForced) { verify_forced(worker, "Ring"); }
SCENARIO(ForcedTree, kForced) { verify_forced(worker, "Tree"); }
SCENARIO(ForcedButterfly, kEveryNet) { verify_forced(worker, "Butterfly"); }
SCENARIO(ForcedHierarchical, kEveryNet) { verify_forced(worker, "Hierarchical"); }

}  // namespace tutti::test

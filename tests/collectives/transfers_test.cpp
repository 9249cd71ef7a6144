// Send and Recv.
#include "collectives/scenario.h"

namespace tutti::test {
namespace {

Operation random_transfer(Worker& worker, size_t most_bytes) {
  Random& random = worker.random();
  Operation transfer =
      random_call(random, Verb::Transfer, random_bytes(random, most_bytes), worker.world_size());
  if (random.one_in(10)) transfer.count = 0;
  return transfer;
}

}  // namespace

SCENARIO(SendBetweenEveryPair, kCore) {
  std::vector<Operation> cases;
  for (int from = 0; from < worker.world_size(); ++from) {
    for (int to = 0; to < worker.world_size(); ++to) {
      for (const size_t count : {0, 5, 100'003}) {
        cases.push_back({.verb = Verb::Transfer, .count = count, .root = from, .peer = to});
      }
    }
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(SendToSelf, kCore) {
  Program program;
  for (const bool same_buffer : {false, true}) {
    std::vector<Operation> group;
    for (int rank = 0; rank < worker.world_size(); ++rank) {
      for (const size_t count : {70'001, 0, 3}) {
        group.push_back({.verb = Verb::Transfer,
                         .count = count,
                         .root = rank,
                         .peer = rank,
                         .in_place = same_buffer});
      }
    }
    program.add_group(group);
  }
  verify(worker.everyone(), program);
}

// Every rank sends before it receives, or after: only a group that progresses as one gets through.
SCENARIO(SendAroundARing, kCore | kBareThreads8 | kBareThreads64 | kMixed64) {
  const size_t largest = bulk(std::min(24 * kMiB, 64 * kMiB / worker.world_size()));
  for (const size_t bytes : {size_t{1}, 60 * kKiB, largest + 1}) {
    Program program;
    program.add_group(ring_of_transfers({.type = ncclUint8, .count = bytes}, worker.world_size()));
    verify(worker.everyone(), program);
  }
}

// As PyTorch makes an uneven all-to-all. On a GPU, small transfers have a kernel of their own,
// which a rank gives up if it also has an empty one.
SCENARIO(SmallSendsBetweenAllPairs, kCore | kBareProcesses8) {
  const int size = worker.world_size();
  for (const size_t most : {size_t{40}, 3 * kKiB, 40 * kKiB}) {
    for (const bool has_empty : {false, true}) {
      std::vector<Operation> group;
      for (int pair = 0; pair < size * size; ++pair) {
        Operation& transfer = group.emplace_back(random_transfer(worker, most));
        transfer.count = std::max<size_t>(transfer.count, 1);
        transfer.root = pair / size;
        transfer.peer = pair % size;
      }
      if (has_empty) group.push_back({.verb = Verb::Transfer});
      Program program;
      for (int repeat = 0; repeat < 3; ++repeat) program.add_group(group);
      verify(worker.everyone(), program);
    }
  }
}

// As a pipeline's stages swap several tensors. They differ in how many lanes they take.
SCENARIO(SmallSendsBetweenNeighbours, kCore) {
  const int size = worker.world_size();
  std::vector<Operation> group;
  for (int turn = 0; turn < 7 * size; ++turn) {
    Operation& transfer = group.emplace_back(random_transfer(worker, 20 * kKiB));
    transfer.count = std::max<size_t>(transfer.count, 1);
    transfer.root = turn % size;
    transfer.peer = (turn + 1) % size;
  }
  Program program;
  for (int repeat = 0; repeat < 3; ++repeat) program.add_group(group);
  verify(worker.everyone(), program);
}

SCENARIO(SendsKeepTheirOrder, kCore) {
  std::vector<Operation> transfers;
  for (size_t i = 0; i < worker.scaled(60, 8); ++i) {
    transfers.push_back(random_transfer(worker, 256 * kKiB));
    transfers.back().root = i % 5 == 4 ? 1 : 0;
    transfers.back().peer = i % 5 == 4 ? 0 : worker.world_size() - 1;
  }
  verify_each(worker.everyone(), transfers);
  Program grouped;
  grouped.add_group(transfers);
  verify(worker.everyone(), grouped);
}

// They are more than the receiver has slots for.
SCENARIO(SmallSendsWaitForALateReceiver, kThreads2 | kProcesses2) {
  Program program;
  for (int i = 0; i < 40; ++i)
    program.add({.verb = Verb::Transfer, .count = 100, .root = 0, .peer = 1});
  Run run(worker.everyone(), program);
  if (worker.drives(1)) sleep_seconds(0.2);
  run.issue();
  run.check();
}

SCENARIO(HundredsOfTransfersInAGroup, kCore) {
  std::vector<Operation> transfers(worker.scaled(600, 40));
  for (Operation& transfer : transfers) transfer = random_transfer(worker, 32 * kKiB);
  Program program;
  program.add_group(transfers);
  verify(worker.everyone(), program);
}

// All the sends come first, as in a hand-written all-to-all, and each is too large to be buffered.
SCENARIO(SendsBeforeReceives, kThreads5 | kProcesses2 | kProcesses4) {
  const int size = worker.world_size();
  std::vector<Operation> transfers;
  for (int pair = 0; pair < size * size; ++pair) {
    transfers.push_back(
        {.verb = Verb::Transfer, .count = 300'001, .root = pair / size, .peer = pair % size});
  }
  Program program;
  program.add_group(transfers);
  Run run(worker.everyone(), program);
  MUST(in_group([&] {
    const auto first_send = size_t(worker.everyone().position()) * size;
    for (size_t i = 0; i < transfers.size(); ++i) {
      MUST(run.call((first_send + i) % transfers.size(), worker.first_rank()));
    }
    return ncclSuccess;
  }));
  run.check();
}

// A pipeline: each stage passes on what it received.
SCENARIO(SendOnWhatWasReceived, kCore) {
  for (const size_t count : {11, 400'009}) {
    Program program;
    for (int hop = 0; hop <= worker.world_size(); ++hop) {
      program.add({.verb = Verb::Transfer,
                   .count = count,
                   .root = hop % worker.world_size(),
                   .peer = (hop + 1) % worker.world_size(),
                   .reads_back = hop == 0 ? 0U : 1U});
    }
    verify(worker.everyone(), program);
  }
}

}  // namespace tutti::test

// One-sided calls on GPUs.
#include "collectives/team_windows.h"
#include "support/faults.h"

namespace tutti::test {
namespace {

constexpr size_t kPutRoom = 70'000;

// The ranks that the caller's one-sided calls reach.
ncclTeam reach_of(ncclComm_t comm) {
  return properties_of(comm).hostRmaSupport ? ncclTeamWorld(comm) : ncclTeamLsa(comm);
}

bool has_puts(const Communicator& comm) {
  return properties_of(comm.handle()).hostRmaSupport || has_device_api(comm);
}

// The rank so many places further on among those.
int neighbour(ncclComm_t comm, int places) {
  const ncclTeam team = reach_of(comm);
  return ncclTeamRankToWorld(comm, team, (team.rank + team.nRanks + places) % team.nRanks);
}

std::vector<uint8_t> pattern_of_rank(int rank, size_t size = kPutRoom) {
  std::vector<uint8_t> bytes(size);
  for (size_t at = 0; at < bytes.size(); ++at)
    bytes[at] = uint8_t(1 + (at * 7 + size_t(rank) * 31) % 251);
  return bytes;
}

ncclResult_t wait_for(int signals, int peer, Rank& rank, ncclComm_t comm) {
  ncclWaitSignalDesc_t awaited{signals, peer, 0, 0};
  return ncclWaitSignal(1, &awaited, comm, rank.stream(tuttiKindDevice));
}

}  // namespace

// Each rank puts overlapping ranges to every rank in its reach, itself included, in a part of the
// target that is its own.
SCENARIO(PutsLandInOrder,
         kThreads2 | kGrouped3 | kProcesses2 | kProcesses4 | kEveryNet | kGpuOnly) {
  Communicator& comm = worker.everyone();
  if (!has_puts(comm)) return;
  const int team = reach_of(comm.handle()).nRanks;
  EXPECT_TRUE(team == comm.size() || worker.placement().hosts.empty());
  TeamWindows sources(comm, kPutRoom);
  TeamWindows targets(comm, kPutRoom * team);
  struct Put {
    size_t from, to, bytes;
  };
  std::vector<Put> puts{{0, 16, 65'536}, {5, 5, 0}};
  for (const size_t most : {60'000, 3000, 20}) {
    const size_t bytes = 1 + worker.random().below(most);
    puts.push_back(
        {worker.random().below(kPutRoom - bytes), worker.random().below(kPutRoom - bytes), bytes});
  }
  for (Rank& rank : worker.ranks()) {
    sources.write(rank, pattern_of_rank(rank.number()));
    targets.write(rank, {0});
  }
  worker.barrier();
  MUST(in_group([&] {
    return comm.for_each_grouped([&](Rank& rank, ncclComm_t handle) {
      const size_t own_part = kPutRoom * size_t(reach_of(handle).rank);
      std::vector<ncclWaitSignalDesc_t> awaited;
      for (const Put& put : puts) {
        for (int places = 0; places < team; ++places) {
          MUST(ncclPutSignal(sources.data(rank) + put.from, put.bytes, ncclUint8,
                             neighbour(handle, places), targets.handle(rank), own_part + put.to, 0,
                             0, 0, handle, rank.stream(tuttiKindDevice)));
          awaited.push_back({1, neighbour(handle, places), 0, 0});
        }
      }
      return ncclWaitSignal(int(awaited.size()), awaited.data(), handle,
                            rank.stream(tuttiKindDevice));
    });
  }));
  for (Rank& rank : worker.ranks()) {
    std::vector<uint8_t> expected(kPutRoom * team);
    for (int member = 0; member < team; ++member) {
      const auto theirs = pattern_of_rank(rank.number() / team * team + member);
      for (const Put& put : puts)
        std::memcpy(&expected[kPutRoom * member + put.to], &theirs[put.from], put.bytes);
    }
    EXPECT_TRUE(targets.read(rank) == expected);
  }
  worker.barrier();
}

// Every rank has finished its puts before any waits, and a signal on another counter vouches for
// them. The second put covers part of the first, at another alignment.
SCENARIO(PutsEndWithNoCallFromTheirTarget, kProcesses2 | kEveryNet | kGpuOnly) {
  constexpr size_t kBytes = 2'500'000;
  constexpr size_t kCovered = 300'001;
  Communicator comm(worker, {.signals = 2});
  if (!has_puts(comm)) return;
  TeamWindows sources(comm, kBytes);
  TeamWindows targets(comm, kBytes);
  for (Rank& rank : worker.ranks()) sources.write(rank, pattern_of_rank(rank.number(), kBytes));
  for (Rank& rank : worker.ranks()) {
    ncclComm_t handle = comm.handle(rank);
    const auto put = [&](size_t bytes, size_t offset) {
      MUST(ncclPutSignal(sources.data(rank), bytes, ncclUint8, neighbour(handle, 1),
                         targets.handle(rank), offset, 0, 0, 0, handle,
                         rank.stream(tuttiKindDevice)));
    };
    put(kBytes, 0);
    put(kCovered, kBytes - kCovered);
    MUST(ncclSignal(neighbour(handle, 1), 1, 0, 0, handle, rank.stream(tuttiKindDevice)));
    rank.wait();
  }
  worker.barrier();
  for (Rank& rank : worker.ranks()) {
    ncclComm_t handle = comm.handle(rank);
    ncclWaitSignalDesc_t last{1, neighbour(handle, -1), 1, 0};
    MUST(ncclWaitSignal(1, &last, handle, rank.stream(tuttiKindDevice)));
    const std::vector<uint8_t> theirs = pattern_of_rank(last.peer, kBytes);
    std::vector<uint8_t> expected = theirs;
    std::copy_n(theirs.begin(), kCovered, expected.end() - kCovered);
    EXPECT_TRUE(targets.read(rank) == expected);
    MUST(wait_for(2, last.peer, rank, handle));
    rank.wait();
  }
  worker.barrier();
}

// Each replay passes the ranks' bytes one place on around the ring.
SCENARIO(PutsInAGraph, kThreads2 | kProcesses4 | kGpuOnly) {
#if TUTTI_HAS_CUDA
  Communicator& comm = worker.everyone();
  if (!has_puts(comm)) return;
  Rank& rank = worker.first_rank();
  ncclComm_t handle = comm.handle();
  CUstream stream = rank.stream(tuttiKindDevice);
  TeamWindows windows(comm, 2);
  windows.write(rank, {uint8_t(rank.number()), 0xff});
  MUST_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  const auto put = [&](size_t from, int peer) {
    MUST(ncclPutSignal(windows.data(rank) + from, 1, ncclUint8, peer, windows.handle(rank),
                       1 - from, 0, 0, 0, handle, stream));
  };
  put(0, neighbour(handle, 1));
  MUST(wait_for(1, neighbour(handle, -1), rank, handle));
  put(1, rank.number());
  MUST(wait_for(1, rank.number(), rank, handle));
  MUST(ncclSignal(neighbour(handle, -1), 0, 0, 0, handle, stream));  // Its next put may come.
  MUST(wait_for(1, neighbour(handle, 1), rank, handle));
  CUgraph graph = nullptr;
  CUgraphExec ready = nullptr;
  MUST_CUDA(cuStreamEndCapture(stream, &graph));
  MUST_CUDA(cuGraphInstantiateWithFlags(&ready, graph, 0));
  MUST_CUDA(cuGraphUpload(ready, stream));
  rank.wait();
  worker.barrier();
  const int replays = reach_of(handle).nRanks + 1;
  for (int replay = 0; replay < replays; ++replay) MUST_CUDA(cuGraphLaunch(ready, stream));
  EXPECT_EQ(windows.read(rank)[0], neighbour(handle, -1));
  worker.barrier();
  MUST_CUDA(cuGraphExecDestroy(ready));
  MUST_CUDA(cuGraphDestroy(graph));
#else
  static_cast<void>(worker);
#endif
}

SCENARIO(PutsSayWhatIsWrong, kProcesses2 | kOneHost | kGpuOnly | kFault) {
  const Communicator comm(worker);
  Rank& rank = worker.first_rank();
  const int peer = 1 - rank.number();
  const auto signal = [&] { return ncclSignal(peer, 0, 0, 0, comm.handle(), nullptr); };
  EXPECT_REFUSED(signal(), ncclInvalidUsage, has_puts(comm) ? "register a window" : "ncclSend");
  if (!has_puts(comm)) return;
  const Buffer memory(rank, Memory::LibraryDevice, 4096);
  ncclWindow_t window = nullptr;
  MUST(ncclCommWindowRegister(comm.handle(), memory.data(), rank.number() == 0 ? 4096 : 100,
                              &window, NCCL_WIN_COLL_SYMMETRIC));
  const auto put = [&] {
    return ncclPutSignal(memory.data(), 8, ncclUint8, peer, window, 96, 0, 0, 0, comm.handle(),
                         rank.stream(tuttiKindDevice));
  };
  if (rank.number() == 0) {
    EXPECT_REFUSED(put(), ncclInvalidArgument,
                   "at offset 96 ends outside the window, which has 100");
    MUST(wait_for(1, peer, rank, comm.handle()));
  } else {
    EXPECT_EQ(put(), ncclSuccess);
  }
  rank.wait();
  MUST(ncclCommWindowDeregister(comm.handle(), window));
}

SCENARIO(PutsPastASmallerWindowOnAnotherHostFail, kProcesses2 | kGpuOnly | kFault) {
  if (worker.placement().hosts.empty()) return;
  Communicator comm(worker);
  Rank& rank = worker.first_rank();
  const Buffer memory(rank, Memory::Device, 4096);
  ncclWindow_t window = nullptr;
  MUST(ncclCommWindowRegister(comm.handle(), memory.data(), rank.number() == 0 ? 4096 : 100,
                              &window, NCCL_WIN_COLL_SYMMETRIC));
  worker.barrier();
  const ncclResult_t returned =
      rank.number() == 0 ? ncclPutSignal(memory.data(), 8, ncclUint8, 1, window, 96, 0, 0, 0,
                                         comm.handle(), rank.stream(tuttiKindDevice))
                         : wait_for(1, 0, rank, comm.handle());
  expect_failure(comm, returned, {ncclInvalidUsage, {"8 bytes at offset 96", "has 100"}},
                 now_seconds());
  expect_prompt_end(comm, true);
  rank.wait();
}

SCENARIO(PutsToAWindowThatGoesBeforeItsWaitFail, kProcesses2 | kGpuOnly | kFault) {
  if (worker.placement().hosts.empty()) return;
  Communicator comm(worker, {.signals = 2});
  Rank& rank = worker.first_rank();
  const cudaStream_t stream = rank.stream(tuttiKindDevice);
  const Buffer memory(rank, Memory::Device, 4096);
  ncclWindow_t window = nullptr;
  MUST(
      ncclCommWindowRegister(comm.handle(), memory.data(), 4096, &window, NCCL_WIN_COLL_SYMMETRIC));
  if (ncclWaitSignalDesc_t vouching{1, 0, 1, 0}; rank.number() == 1) {
    MUST(ncclWaitSignal(1, &vouching, comm.handle(), stream));
    MUST(ncclCommWindowDeregister(comm.handle(), window));
  }
  worker.barrier();
  const ncclResult_t returned =
      rank.number() == 0
          ? ncclPutSignal(memory.data(), 8, ncclUint8, 1, window, 0, 0, 0, 0, comm.handle(), stream)
          : ncclSuccess;
  expect_failure(comm, returned, {ncclInvalidUsage, {"before a put from rank 0 had landed"}},
                 now_seconds());
  expect_prompt_end(comm, true);
  rank.wait();
}

SCENARIO(PutsEndBeforeTheirTargetLeaves, kProcesses2 | kEveryNet | kGpuOnly) {
  constexpr size_t kBytes = 1'000'000;
  Communicator comm(worker);  // Its end must succeed on every rank.
  if (!has_puts(comm)) return;
  TeamWindows windows(comm, 2 * kBytes);
  for (Rank& rank : worker.ranks()) {
    ncclComm_t handle = comm.handle(rank);
    MUST(ncclPutSignal(windows.data(rank), kBytes, ncclUint8, neighbour(handle, 1),
                       windows.handle(rank), kBytes, 0, 0, 0, handle,
                       rank.stream(tuttiKindDevice)));
    rank.wait();
  }
  worker.barrier();
}

SCENARIO(PutsThatNeverComeAreReported, kThreads2 | kProcesses2 | kGpuOnly | kFault) {
  Communicator comm(worker, {.settings = short_waits(false)});
  if (!has_puts(comm)) return;
  Rank& rank = worker.first_rank();
  const TeamWindows windows(comm, 1);
  if (rank.number() == 0) {
    const ncclResult_t returned = wait_for(1, 1, rank, comm.handle());
    worker.barrier();
    expect_failure(comm, returned, {ncclRemoteError, {}, 1}, now_seconds());
  } else {
    EXPECT_THAT(wait_for_stall_report(worker, 1), testing::HasSubstr("ncclWaitSignal"));
    worker.barrier();
  }
  expect_prompt_end(comm, true);
  rank.wait();
}

}  // namespace tutti::test

#include "collectives/client_kernels.h"

namespace tutti::test {

// In each round a thread writes its word, and adds up that word of every rank of the LSA team.
extern "C" __global__ void client_read_peers(const __grid_constant__ ClientArguments given) {
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  ncclWindow_t window = ncclFindWindow(ncclCoopCta{}, given.comm, given.words + thread);
  const size_t offset = thread * sizeof(uint32_t);
  const ncclTeam team = ncclTeamLsa(given.comm);
  ncclLsaBarrierSession<ncclCoopCta> barrier({}, given.comm, ncclTeamTagLsa{}, blockIdx.x);
  for (uint32_t round = given.first_round; round < given.first_round + given.rounds; ++round) {
    __stcg(static_cast<uint32_t*>(ncclGetLocalPointer(window, offset)),
           client_word(given.comm.rank, round, thread));
    barrier.sync({}, cuda::memory_order_acq_rel);
    for (int peer = 0; peer < team.nRanks; ++peer) {
      const int world_rank = ncclTeamRankToWorld(given.comm, team, peer);
      const void* place = round % 2 == 0 ? ncclGetPeerPointer(window, offset, world_rank)
                                         : ncclGetPeerPointer(window, offset, team, peer);
      given.sums[thread] += *static_cast<const uint32_t*>(place);
    }
    barrier.sync({}, cuda::memory_order_acq_rel);
  }
}

// The same sums, from values of 12 bytes that the ranks send each other.
extern "C" __global__ void client_exchange(const __grid_constant__ ClientArguments given) {
  struct Parts {
    uint32_t low, middle, high;
  };
  const uint32_t thread = blockIdx.x * blockDim.x + threadIdx.x;
  const ncclTeam team = ncclTeamLsa(given.comm);
  ncclLLA2ASession<ncclCoopCta> exchange({}, given.comm, team, given.exchange, blockIdx.x,
                                         team.nRanks * kClientThreads);
  for (uint32_t round = given.first_round; round < given.first_round + given.rounds; ++round) {
    const uint32_t word = client_word(given.comm.rank, round, thread);
    exchange.bcast(team.rank * kClientThreads + int(threadIdx.x),
                   Parts{word & 0xff, word & 0xff00, word & 0xffff0000});
    for (int peer = 0; peer < team.nRanks; ++peer) {
      const auto parts = exchange.recv<Parts>(peer * kClientThreads + int(threadIdx.x));
      given.sums[thread] += parts.low + parts.middle + parts.high;
    }
    exchange.endEpoch({});
  }
}

// Keeps its place on the GPU until the CPU has set the word, or for about 10 s.
extern "C" __global__ void client_linger(const __grid_constant__ LingerArguments given) {
  if (threadIdx.x != 0) return;
  for (int naps = 0; naps < 100'000 && *given.may_end == 0; ++naps) __nanosleep(100'000);
}

}  // namespace tutti::test

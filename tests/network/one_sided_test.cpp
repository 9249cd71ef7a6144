// One-sided calls between processes, on one host and on two.
#include <tutti.h>

#include <numeric>

#include "control/job.h"

namespace tutti::test {
namespace {

TEST(OneSided, CarriesPutsBetweenProcessesAndNamesThePeerThatDies) {
  for (const int hosts : {1, 2}) {
    run_job({2, 1, hosts}, [](Actor& actor) {
      setenv("NCCL_HOSTID", actor.settings.host_id.c_str(), 1);
      setenv("NCCL_SOCKET_IFNAME", "lo", 1);
      setenv("TUTTI_DEVICE", "host", 1);
      ncclComm_t comm = nullptr;
      ASSERT_EQ(ncclCommInitRank(&comm, 2, actor.next_id(), actor.rank), ncclSuccess);
      constexpr size_t kCount = 300'000;
      const int peer = 1 - actor.rank;
      std::vector<int> memory(2 * kCount);
      ncclWindow_t window = nullptr;
      ASSERT_EQ(ncclCommWindowRegister(comm, memory.data(), 2 * kCount * sizeof(int), &window,
                                       NCCL_WIN_COLL_SYMMETRIC),
                ncclSuccess);
      std::iota(memory.begin(), memory.begin() + kCount, actor.rank * 1'000'000);
      ncclWaitSignalDesc_t wait{1, peer, 0, 0};
      EXPECT_EQ(ncclPutSignal(memory.data(), kCount, ncclInt, peer, window, kCount * sizeof(int), 0,
                              0, 0, comm, nullptr),
                ncclSuccess);
      EXPECT_EQ(ncclWaitSignal(1, &wait, comm, nullptr), ncclSuccess);
      std::vector<int> expected(kCount);
      std::iota(expected.begin(), expected.end(), peer * 1'000'000);
      EXPECT_TRUE(std::equal(expected.begin(), expected.end(), memory.begin() + kCount));

      actor.barrier();
      if (actor.rank == 1) actor.die();
      EXPECT_EQ(ncclWaitSignal(1, &wait, comm, nullptr), ncclRemoteError);
      EXPECT_THAT(ncclGetLastError(nullptr),
                  testing::AllOf(testing::HasSubstr("rank 1 (host"), testing::HasSubstr("died")));
      ncclCommAbort(comm);
    });
  }
}

}  // namespace
}  // namespace tutti::test

// Through the public interface.
#include <tutti.h>

#include <numeric>

#include "rdma/rig.h"

namespace tutti::test {
namespace {

TEST(Programs, SendFromRegisteredBuffersWithNoChunks) {
  run_job({1, 1, 1}, [](Actor& /*actor*/) {
    setenv("NCCL_IBVERBS_LIB", FAKE_VERBS_LIBRARY, 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
    std::array<ncclComm_t, 2> comms{};
    ASSERT_EQ(tuttiCommInitAll(comms.data(), 2, nullptr, tuttiKindHost, nullptr), ncclSuccess);
    constexpr size_t kCount = size_t{1} << 20;
    std::array<std::vector<int>, 2> data{std::vector<int>(kCount), std::vector<int>(kCount)};
    const auto trips_of_a_send = [&](int first_value) {
      const uint64_t before = fake_verbs::counts().posts;
      std::iota(data[0].begin(), data[0].end(), first_value);
      ncclGroupStart();
      ncclSend(data[0].data(), kCount, ncclInt, 1, comms[0], nullptr);
      ncclRecv(data[1].data(), kCount, ncclInt, 0, comms[1], nullptr);
      EXPECT_EQ(ncclGroupEnd(), ncclSuccess);
      EXPECT_TRUE(data[0] == data[1]);
      return fake_verbs::counts().posts - before;
    };
    EXPECT_GE(trips_of_a_send(1), 64U);
    std::array<void*, 2> handles{};
    for (const size_t rank : {0, 1}) {
      ncclCommRegister(comms[rank], data[rank].data(), kCount * sizeof(int), &handles[rank]);
    }
    EXPECT_LE(trips_of_a_send(2), 6U);
    for (const size_t rank : {0, 1}) ncclCommDeregister(comms[rank], handles[rank]);
    EXPECT_GE(trips_of_a_send(3), 64U);
    for (ncclComm_t comm : comms) EXPECT_EQ(ncclCommDestroy(comm), ncclSuccess);
    EXPECT_EQ(fake_verbs::counts().live_objects, 0U);
  });
}

}  // namespace
}  // namespace tutti::test

// A forked child may touch whatever it inherited, and its parent never notices.
#include "guest/job.h"

namespace tutti::guest {
namespace {

void in_child(const std::function<void()>& body) {
  Job({0}, [&](Rank& /*rank*/) { body(); }).expect_success();
}

TEST(Fork, GivesTheChildACopyOfAllocatedMemory) {
  constexpr size_t kCount = 1 << 18;
  run_job({0}, [](Rank& /*rank*/) {
    int* values = nullptr;
    ASSERT_OK(ncclMemAlloc(reinterpret_cast<void**>(&values), kCount * sizeof(int)));
    values[0] = values[kCount / 2] = values[kCount - 1] = 7;  // With untouched pages between.
    auto& parent_has_freed = shared<std::atomic<bool>>();
    Job child({0}, [&](Rank& /*rank*/) {
      EXPECT_TRUE(eventually([&] { return parent_has_freed.load(); }));
      EXPECT_EQ(std::count(values, values + kCount, 7), 3);
      EXPECT_EQ(size_t(std::count(values, values + kCount, 0)), kCount - 3);
    });
    // Each of these ranks takes the same address for a buffer of its own.
    run_job({0, 0, 0}, [&](Rank& rank) {
      expect_sum(rank.join(), kCount, values);
      EXPECT_OK(ncclMemFree(values));
    });
    EXPECT_EQ(std::count(values, values + kCount, 7), 3);
    values[1] = 7;
    EXPECT_OK(ncclMemFree(values));
    parent_has_freed = true;
    child.expect_success();
  });
}

TEST(Fork, RefusesTheParentsBusyStreamAndCommunicator) {
  for (const Hosts& hosts : kOneHostAndTwo) {
    run_job(hosts, [](Rank& rank) {
      ncclComm_t comm = rank.join();
      tuttiStream_t stream = nullptr;
      void* registration = nullptr;
      int value = 1;
      ASSERT_OK(tuttiStreamCreate(&stream));
      ASSERT_OK(ncclCommRegister(comm, &value, sizeof value, &registration));
      if (rank.number == 1) rank.barrier();
      EXPECT_OK(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, stream));
      in_child([&] {
        ncclResult_t state = ncclSuccess;
        ncclComm_t part = nullptr;
        EXPECT_OK(ncclCommGetAsyncError(comm, &state));
        for (const ncclResult_t result :
             {state, tuttiStreamSynchronize(stream), tuttiStreamQuery(stream),
              tuttiStreamAddCallback(
                  stream, [](ncclResult_t, void*) {}, nullptr),
              tuttiCommSynchronize(comm), tuttiBarrier(comm, stream),
              tuttiCommPostNote(comm, 0, "x", 1), ncclCommSplit(comm, 0, 0, &part, nullptr),
              ncclCommSuspend(comm, NCCL_SUSPEND_MEM),
              ncclCommRegister(comm, &value, 1, reinterpret_cast<void**>(&part))}) {
          EXPECT_EQ(result, ncclInvalidUsage);
        }
        EXPECT_OK(ncclCommDeregister(comm, registration));
        EXPECT_OK(tuttiStreamDestroy(stream));
        EXPECT_OK(ncclCommAbort(comm));

        ncclComm_t own = nullptr;
        ASSERT_OK(ncclCommInitAll(&own, 1, nullptr));
        ASSERT_OK(tuttiStreamCreate(&stream));
        EXPECT_OK(tuttiBarrier(own, stream));
        EXPECT_OK(tuttiStreamSynchronize(stream));
      });
      if (rank.number == 0) rank.barrier();
      EXPECT_OK(tuttiStreamSynchronize(stream));
      EXPECT_EQ(value, 2);
      expect_sum(comm);
    });
  }
}

TEST(Fork, LeavesAnOpenGroupAndAnUnfinishedInitToTheParent) {
  run_job({0, 0}, [](Rank& rank) {
    ncclComm_t old = rank.join();
    ncclComm_t comm = nullptr;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclUniqueId id = rank.next_id();
    if (rank.number == 1) rank.barrier();
    EXPECT_OK(ncclGroupStart());
    EXPECT_OK(ncclCommDestroy(old));
    EXPECT_OK(ncclCommInitRankConfig(&comm, 2, id, rank.number, &config));
    in_child([] { EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage); });
    EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
    ncclResult_t state = ncclInProgress;
    in_child([&] {
      EXPECT_OK(ncclCommGetAsyncError(comm, &state));
      EXPECT_EQ(state, ncclInvalidUsage);
    });
    if (rank.number == 0) rank.barrier();
    EXPECT_TRUE(eventually([&] {
      return ncclCommGetAsyncError(comm, &state) == ncclSuccess && state != ncclInProgress;
    }));
    expect_sum(comm);
  });
}

}  // namespace
}  // namespace tutti::guest

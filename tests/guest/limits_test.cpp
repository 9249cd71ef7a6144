// A process's rights and limits may shrink after init, and nothing of the library's may grow.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <list>
#include <numeric>

#include "guest/job.h"

namespace tutti::guest {
namespace {

// For all of the process's threads, as a sandbox does.
void refuse_system_call(unsigned number) {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{steps.size(), steps.data()};
  ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
  ASSERT_EQ(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program), 0);
}

// Large enough to be read in place, where the kernel allows that.
void expect_large_copies(Rank& rank, ncclComm_t comm, bool scatters) {
  constexpr size_t kCount = 1 << 18;
  std::vector<int> all(kCount * size_t(rank.size));
  std::iota(all.begin(), all.end(), 0);
  std::vector<int> own(kCount);
  const int* const expected = all.data() + kCount * size_t(rank.number);
  if (scatters) {
    ASSERT_OK(ncclScatter(all.data(), own.data(), kCount, ncclInt32, 0, comm, nullptr));
  } else if (rank.number > 0) {
    ASSERT_OK(ncclRecv(own.data(), kCount, ncclInt32, 0, comm, nullptr));
  } else {
    for (int peer = 1; peer < rank.size; ++peer) {
      ASSERT_OK(
          ncclSend(all.data() + kCount * size_t(peer), kCount, ncclInt32, peer, comm, nullptr));
    }
    return;
  }
  EXPECT_TRUE(std::equal(own.begin(), own.end(), expected));
}

TEST(Sandbox, ThatIsEnteredAfterInitChangesNoResult) {
  if (prctl(PR_GET_SECCOMP) < 0) GTEST_SKIP() << "this kernel has no seccomp";
  for (const unsigned refused : {SYS_process_vm_readv, SYS_ppoll, SYS_sched_yield, SYS_madvise}) {
    for (const Hosts& hosts : {Hosts{0, 0, 0}, Hosts{0, 1, 0}}) {
      for (const bool scatters : {false, true}) {
        SCOPED_TRACE(testing::Message() << "system call " << refused << ", scatters " << scatters);
        run_job(hosts, [&](Rank& rank) {
          ncclComm_t comm = rank.join();
          refuse_system_call(refused);
          for (int call = 0; call < 2; ++call) expect_large_copies(rank, comm, scatters);
          expect_sum(comm, 1 << 16);
          EXPECT_OK(ncclCommDestroy(comm));
        });
      }
    }
  }
}

TEST(Sandbox, ThatAllowsNoDescriptorLeavesOpenConnectionsWorking) {
  run_job({0, 1}, [](Rank& rank) {
    ncclComm_t comm = rank.join();
    expect_sum(comm);
    rank.barrier();
    set_limit(RLIMIT_NOFILE, 0);
    sleep_seconds(0.1 * rank.number);
    expect_sum(comm);
    if (rank.number == 1) {
      EXPECT_OK(ncclCommAbort(comm));
    } else {
      int value = 0;
      EXPECT_EQ(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, comm, nullptr),
                ncclRemoteError);
    }
    rank.barrier();
  });
}

TEST(Sandbox, ThatRefusesSocketsIsBlamedOnItsOwnRank) {
  if (prctl(PR_GET_SECCOMP) < 0) GTEST_SKIP() << "this kernel has no seccomp";
  for (const Hosts& hosts : kOneHostAndTwo) {
    run_job(hosts, [](Rank& rank) {
      ncclComm_t comm = rank.join();
      if (rank.number == 1) refuse_system_call(SYS_socket);
      ncclComm_t part = nullptr;
      EXPECT_EQ(ncclCommSplit(comm, 0, 0, &part, nullptr),
                rank.number == 1 ? ncclSystemError : ncclRemoteError);
      EXPECT_THAT(tuttiGetThreadError(nullptr), HasSubstr("not permitted"));
      EXPECT_TRUE(rank.number == 1 || culprit() == 1);
      rank.barrier();
    });
  }
}

TEST(Sandbox, ThatAllowsNoFileSizeGivesErrorsAndNoSignal) {
  run_job({0, 0}, [](Rank& rank) {
    ncclComm_t comm = rank.join();
    if (rank.number == 0) set_limit(RLIMIT_FSIZE, 0);
    expect_sum(comm, 1 << 18);
    rank.barrier();
    ncclComm_t part = nullptr;
    const ncclResult_t split = ncclCommSplit(comm, 0, 0, &part, nullptr);
    const std::string error = tuttiGetThreadError(nullptr);
    const ncclResult_t destroyed = ncclCommDestroy(comm);
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
    EXPECT_EQ(split, rank.number == 0 ? ncclSystemError : ncclRemoteError);
    EXPECT_THAT(error, HasSubstr("RLIMIT_FSIZE"));
    EXPECT_EQ(destroyed, ncclSuccess);
  });
}

TEST(Growth, OfTheAllocatorsFileStopsInALoop) {
  run_job({0, 0}, [](Rank& rank) {
    ncclComm_t comm = rank.join();
    set_limit(RLIMIT_FSIZE, 16 << 20);
    std::array<void*, 3> live{};
    for (size_t round = 0; round < 90; ++round) {
      void*& memory = live[round % live.size()];
      const size_t count = (64 + round * 37 % 200) << 10;
      EXPECT_OK(ncclMemFree(memory));
      ASSERT_OK(ncclMemAlloc(&memory, count * sizeof(int)));
      expect_sum(comm, count, static_cast<int*>(memory));
    }
  });
}

void create_and_free_everything(Rank& rank, ncclComm_t parent, bool aborts) {
  ncclComm_t comm = rank.join();
  ncclComm_t part = nullptr;
  tuttiStream_t stream = nullptr;
  void* memory = nullptr;
  void* registration = nullptr;
  ncclRedOp_t op{};
  float factor = 2;
  ASSERT_OK(ncclCommSplit(parent, 0, 0, &part, nullptr));
  ASSERT_OK(tuttiStreamCreate(&stream));
  ASSERT_OK(ncclMemAlloc(&memory, 1 << 18));
  ASSERT_OK(ncclCommRegister(parent, memory, 1 << 18, &registration));
  ASSERT_OK(ncclRedOpCreatePreMulSum(&op, &factor, ncclFloat, ncclScalarHostImmediate, parent));
  // The parent's calls are small, as its connections keep what they may have to send again.
  ASSERT_OK(ncclAllReduce(memory, memory, 16, ncclFloat, op, parent, stream));
  ASSERT_OK(tuttiStreamDestroy(stream));
  expect_sum(parent, 16, static_cast<int*>(memory));
  expect_sum(part, 1 << 16, static_cast<int*>(memory));
  EXPECT_OK(ncclRedOpDestroy(op, parent));
  EXPECT_OK(ncclCommDeregister(parent, registration));
  EXPECT_OK(ncclMemFree(memory));
  rank.barrier();
  EXPECT_OK(ncclCommDestroy(part));
  EXPECT_OK((aborts ? ncclCommAbort : ncclCommDestroy)(comm));
}

TEST(Growth, OfMemoryDescriptorsMappingsAndThreadsStopsInALoop) {
  constexpr int kRounds = 18;
  std::list<Job> jobs;
  for (const Hosts& hosts : kOneHostAndTwo) {
    jobs.emplace_back(hosts, [](Rank& rank) {
      ncclComm_t parent = rank.join();
      const auto use_after = [&](int rounds) {
        for (int round = 0; round < rounds; ++round)
          create_and_free_everything(rank, parent, round % 2 == 0);
        sleep_seconds(0.2);
        const size_t heap = mallinfo2().uordblks;
        return std::array{heap, count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                          test::lines_of(test::contents_of("/proc/self/maps")).size()};
      };
      const auto before = use_after(kRounds / 3);
      const auto after = use_after(kRounds);
      // The C library's caches of blocks and stacks vary, so these allow for some growth.
      EXPECT_LT(after[0], before[0] + size_t{kRounds} * 4096);
      for (size_t i = 1; i < after.size(); ++i) EXPECT_LT(after[i], before[i] + kRounds / 2) << i;
      rank.barrier();
    });
  }
  for (Job& job : jobs) job.expect_success();
}

}  // namespace
}  // namespace tutti::guest

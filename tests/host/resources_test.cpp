// Memory and cores.
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <random>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "base/cpu_quota.h"
#include "base/error.h"
#include "host/links/stager.h"
#include "host/rank/allocation.h"
#include "host/rig.h"
#include "host/submit/host_executor.h"
#include "host/wait/cores.h"

namespace tutti::host::test {
namespace {

size_t resident_pages(void* memory, size_t bytes) {
  std::vector<unsigned char> pages(divide_up(bytes, size_t(sysconf(_SC_PAGESIZE))));
  EXPECT_EQ(mincore(memory, bytes, pages.data()), 0);
  return size_t(std::count_if(pages.begin(), pages.end(), [](int page) { return page % 2 == 1; }));
}

TEST(Memory, ARankStaysWithin32MiBWhateverIsAskedFor) {
  for (const int ranks : {1, 2, 3, 8, 256, 1024}) {
    for (const size_t buffer_bytes : {1 << 10, 1 << 22, 1 << 30}) {
      const Geometry geometry(ranks, buffer_bytes);
      const size_t control =
          size_t(ranks) * ((1 + geometry.channels) * sizeof(Queue) + sizeof(Receipt) +
                           kSendDepth * (kApartBytes + geometry.letter_bytes));
      EXPECT_LT(2 * geometry.slots * geometry.slot_bytes + geometry.slot_bytes +
                    geometry.slots * geometry.line_slot_bytes +
                    (kInStepPayloads + kLargePayloadDepth + 1) * geometry.payload_bytes +
                    kBoardDepth * kSmallPayloadBytes + control,
                size_t{31} << 20);
      EXPECT_LE(geometry.slot_bytes * kQueueDepth, buffer_bytes);
    }
  }
}

TEST(Memory, SuspendingFreesTheStagingPagesAndCallsStillWork) {
  Rig rig(2, Placement::Containers);
  const auto sum = [&](int rank) {
    for (const size_t count : {500, 200000}) {
      std::vector<float> data(count, 1);
      rig.call(rank, call_of(Collective::AllReduce, data.data(), data.data(), count));
      EXPECT_EQ(data.back(), 2);
    }
  };
  const Segment& segment = HostExecutor::of({&rig.executor(0), {}}).lane().context().segment;
  const size_t bytes = 2 * rig.executor(0).memory_use().suspendable_bytes;

  const size_t at_first = resident_pages(segment.payload(0, 0, true), bytes);
  EXPECT_LT(at_first * size_t(sysconf(_SC_PAGESIZE)), bytes / 10);
  rig.on_every_rank(sum);
  EXPECT_GT(resident_pages(segment.payload(0, 0, true), bytes), at_first);
  for (int rank = 0; rank < 2; ++rank) rig.executor(rank).suspend();
  EXPECT_EQ(resident_pages(segment.payload(0, 0, true), bytes), 0U);
  for (int rank = 0; rank < 2; ++rank) rig.executor(rank).resume();
  rig.on_every_rank(sum);
}

// Slots and trays that lie in the suspended rank's memory are in its peer's hands by then.
TEST(Memory, ARankThatSuspendsAloneKeepsWhatItsPeerHasSent) {
  Rig rig(2, Placement::Containers);
  for (const size_t count : {500, 500, 500, 500, 200000, 200000, 200000}) {
    rig.on_every_rank([&](int rank) {
      std::vector<float> data(count, 1);
      if (rank == 0) {
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
        rig.executor(0).suspend();
        rig.executor(0).resume();
      }
      rig.call(rank, call_of(Collective::AllReduce, data.data(), data.data(), count));
      EXPECT_EQ(size_t(std::count(data.begin(), data.end(), 2.0F)), count);
    });
  }
}

TEST(Memory, FreeingAnAllocationFreesItsPages) {
  constexpr size_t kBytes = 1 << 20;
  void* const memory = allocate_memory(kBytes);
  std::memset(memory, 1, kBytes);
  const int file = allocation_at(reinterpret_cast<uintptr_t>(memory)).file;
  struct stat before {};
  struct stat after {};
  fstat(file, &before);
  EXPECT_TRUE(free_memory(memory));
  fstat(file, &after);
  EXPECT_GE(size_t(before.st_blocks - after.st_blocks) * 512, kBytes);
  EXPECT_FALSE(free_memory(memory));
}

TEST(Memory, AllocationsNeverShareARangeOfTheFileAndReuseFreedOnes) {
  constexpr size_t kPage = 64 << 10;
  std::mt19937 random(4);
  std::array<std::pair<std::byte*, size_t>, 20> blocks{};
  for (int step = 0; step < 2000; ++step) {
    auto& [memory, bytes] = blocks[random() % blocks.size()];
    const auto address = reinterpret_cast<uintptr_t>(memory);
    if (memory != nullptr) {
      ASSERT_EQ(allocation_at(address + bytes - 1).address, address);
      // Freeing a range that another allocation shares would have zeroed it.
      for (size_t at = 0; at < bytes; at += kPage) ASSERT_EQ(memory[at], std::byte(bytes / kPage));
      ASSERT_TRUE(free_memory(std::exchange(memory, nullptr)));
      ASSERT_EQ(allocation_at(address).serial, 0);
      continue;
    }
    bytes = (1 + random() % 8) * kPage;
    memory = static_cast<std::byte*>(allocate_memory(bytes));
    for (size_t at = 0; at < bytes; at += kPage) memory[at] = std::byte(bytes / kPage);
    ASSERT_LT(allocation_at(reinterpret_cast<uintptr_t>(memory)).file_offset,
              2 * blocks.size() * 8 * kPage);
  }
  for (const auto& [memory, bytes] : blocks) free_memory(memory);
}

TEST(Memory, MoreThanTheMachineHasIsRefused) { EXPECT_THROW(allocate_memory(SIZE_MAX), Error); }

// The share of copies that bypass the cache, where each way has this cost.
double share_bypassed(BypassTrial& trial, double cached, double bypassed) {
  constexpr int kCopies = 20 * kCopiesPerVerdict;
  int count = 0;
  for (int copy = 0; copy < kCopies; ++copy) {
    const bool is_timed = trial.wants_timing();
    const double interruption = copy % 5 == 0 ? 100 : 0;
    count += trial.bypasses() ? 1 : 0;
    if (is_timed) trial.note((trial.bypasses() ? bypassed : cached) + interruption);
  }
  return double(count) / kCopies;
}

TEST(Staging, BypassesTheCacheOnlyWhileThatIsMuchFaster) {
  BypassTrial trial;
  EXPECT_EQ(share_bypassed(trial, 0.04, 0.06), 0);
  EXPECT_GT(share_bypassed(trial, 0.3, 0.06), 0.95);
  EXPECT_LT(share_bypassed(trial, 0.04, 0.06), 0.06);
  EXPECT_LT(share_bypassed(trial, 0.3, 0.25), 0.05);
}

CpuShare share_of(std::initializer_list<int> cores, double quota = HUGE_VAL) {
  CpuShare share{{}, quota};
  for (const int core : cores) CPU_SET(core, &share.cores);
  return share;
}

TEST(Cores, RanksSpinOnlyWhileEachCanHaveACore) {
  const auto spins = [](const std::vector<CpuShare>& ranks) {
    return patience_among(ranks).spins > 0;
  };
  EXPECT_TRUE(spins({share_of({0}), share_of({1})}));
  EXPECT_TRUE(spins({share_of({0, 1, 2}, 2), share_of({0, 1, 2}, 2)}));
  EXPECT_FALSE(spins({share_of({3}), share_of({3})}));
  EXPECT_FALSE(spins({share_of({0, 1, 2}, 1.5), share_of({0, 1, 2})}));
}

TEST(Cores, CrowdingIsRanksPerCore) {
  EXPECT_EQ(crowding_among(std::vector{share_of({0, 1, 2}), share_of({1})}), 1);
  EXPECT_EQ(crowding_among(std::vector{share_of({0}), share_of({1}), share_of({1})}), 2);
  EXPECT_EQ(crowding_among(std::vector{share_of({0}), share_of({0, 1}), share_of({1})}), 1.5);
}

TEST(Cores, OnlyTheLastRankToPostWakesASleeper) {
  Rig rig(3);
  Context& sleeper = static_cast<HostExecutor&>(rig.executor(0)).lane().context();
  const std::atomic<uint32_t>& asleep = sleeper.segment.state(0).asleep;
  float value = 1;
  const Call reduce = call_of(Collective::Reduce, &value, nullptr, 1, 0);
  static_cast<HostExecutor&>(rig.executor(0)).lane().board().post(stamp_of(reduce), 0);
  sleeper.bells.announce_sleep();

  ASSERT_TRUE(rig.call(1, reduce));
  EXPECT_NE(asleep, 0U);
  ASSERT_TRUE(rig.call(2, reduce));
  EXPECT_EQ(asleep, 0U);
}

TEST(Cores, AYieldIsFutileOnlyIfARankAwakeOnThisCoreMissedIt) {
  Rig rig(2);
  Context& peer = static_cast<HostExecutor&>(rig.executor(1)).lane().context();
  std::thread([&] {
    const CpuShare one_core = share_of({sched_getcpu()});
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core.cores, &one_core.cores), 0);
    EXPECT_EQ(yield_core(peer.segment, 1, {}).effect, Yield::Harmless);
    EXPECT_EQ(yield_core(peer.segment, 0, {}).effect, Yield::Futile);
    peer.bells.announce_sleep();
    EXPECT_EQ(yield_core(peer.segment, 0, {}).effect, Yield::Harmless);
  }).join();
}

TEST(Cores, OnlyRepeatedSlowYieldsPauseYielding) {
  using namespace std::chrono_literals;
  const Instant start{1h};
  const auto pays_after = [&](auto time, auto gap, auto later) {
    YieldRecord record;
    record.note(start, start + time);
    record.note(start + time + gap, start + 2 * time + gap);
    return record.pays(start + 2 * time + gap + later);
  };
  EXPECT_FALSE(pays_after(3ms, 1ms, 20ms));
  EXPECT_TRUE(pays_after(3ms, 1ms, 1s));
  EXPECT_TRUE(pays_after(3ms, 1s, 0ms));
  EXPECT_TRUE(pays_after(100us, 1ms, 0ms));
}

TEST(Cores, TheTightestQuotaAmongTheCgroupsCounts) {
  std::string root = testing::TempDir() + "tutti-cgroup-XXXXXX";
  ASSERT_NE(mkdtemp(root.data()), nullptr);
  std::vector<std::string> made{root};
  for (const char* folder : {"/pod", "/pod/job", "/cpu"}) {
    ASSERT_EQ(mkdir(made.emplace_back(root + folder).c_str(), 0700), 0);
  }
  const auto write = [&](const char* name, const char* text) {
    std::ofstream(made.emplace_back(root + name)) << text;
    return made.back();
  };
  write("/pod/cpu.max", "250000 100000\n");
  write("/pod/job/cpu.max", "max 100000\n");
  write("/cpu/cpu.cfs_quota_us", "50000\n");
  write("/cpu/cpu.cfs_period_us", "100000\n");

  EXPECT_EQ(cgroup_quota_cores(write("/v2", "0::/pod/job\n"), root), 2.5);
  EXPECT_EQ(cgroup_quota_cores(write("/v1", "3:cpuset:/\n2:cpu,cpuacct:/docker/x\n"), root), 0.5);
  EXPECT_EQ(cgroup_quota_cores(write("/none", "nonsense\n0::/\n"), root), HUGE_VAL);
  for (; !made.empty(); made.pop_back()) std::remove(made.back().c_str());
}

}  // namespace
}  // namespace tutti::host::test

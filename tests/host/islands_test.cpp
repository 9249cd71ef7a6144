// What only a stand-in for the network shows of calls across islands.
#include <gmock/gmock.h>

#include <cmath>
#include <future>
#include <thread>

#include "host/rig.h"

namespace tutti::host::test {
namespace {

Settings forcing(const char* algorithm) {
  Settings settings;
  settings.algorithms = algorithm;
  settings.deterministic = false;
  return settings;
}

TEST(Islands, OnlyWhatIsYetToBeReducedIsStaged) {
  constexpr size_t kCount = 1 << 16;
  constexpr size_t kBytes = kCount * sizeof(float);
  for (const bool in_place : {false, true}) {
    Rig rig(Hosts{0, 1}, forcing("Ring"));
    rig.on_every_rank([&](int rank) {
      std::vector<float> input(kCount, 1);
      std::vector<float> output(3 * kCount);
      float* const sum = in_place ? input.data() : &output[2 * kCount];
      EXPECT_TRUE(rig.call(rank, call_of(Collective::AllReduce, input.data(), sum, kCount)));
      EXPECT_TRUE(rig.call(rank, call_of(Collective::AllGather, sum, output.data(), kCount)));
    });
    // Each rank sends and receives one message's worth in each call.
    EXPECT_EQ(rig.network().staged_bytes, kBytes);
    EXPECT_EQ(rig.network().direct_bytes, 7 * kBytes);
  }
}

TEST(Islands, ResultsArriveInPlaceAlthoughPartialSumsRestThere) {
  constexpr size_t kCount = 1 << 16;
  for (const bool in_place : {false, true}) {
    Rig rig(Hosts{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, forcing("Nested"));
    rig.on_every_rank([&](int rank) {
      std::vector<float> input(kCount, float(rank));
      std::vector<float> output(kCount);
      std::vector<float>& sum = in_place ? input : output;
      EXPECT_TRUE(rig.call(rank, call_of(Collective::AllReduce, input.data(), sum.data(), kCount)));
      EXPECT_EQ(sum, std::vector<float>(kCount, 45));
    });
    // The way down is half of all bytes, and on the way up inputs leave without a copy too.
    EXPECT_GT(rig.network().direct_bytes, 2 * rig.network().staged_bytes);
  }
}

TEST(Islands, AWaitNamesThePeersThatHoldItUp) {
  const auto absent_for = [](int waiter, const std::vector<int>& callers) {
    Rig rig(Hosts{0, 1, 0, 1}, forcing("OneShot"));
    std::vector<std::future<bool>> calls;
    for (const int rank : callers) {
      calls.push_back(std::async(std::launch::async, [&rig, rank] {
        return rig.call(rank, call_of(Collective::Barrier, nullptr, nullptr, 0));
      }));
    }
    // The first reports may come before the others have called.
    std::vector<int> absent;
    for (int look = 0; look < 200 && (absent.size() != 1 || absent[0] == 2); ++look) {
      absent = rig.next_wait_of(waiter).absent_ranks;
    }
    rig.fail();
    for (auto& call : calls) EXPECT_FALSE(call.get());
    return absent;
  };
  EXPECT_THAT(absent_for(1, {0, 1, 2}), testing::ElementsAre(3));
  EXPECT_THAT(absent_for(0, {0, 2}), testing::ElementsAre(1));
}

TEST(Islands, StoppingTakesBackEveryBufferAndSpoilsTheOutputs) {
  constexpr size_t kCount = 1000;
  Rig rig(Hosts{0, 1});
  const std::vector<float> input(kCount, 1);
  std::vector<float> output(3 * kCount);
  const std::array tasks{
      Task{&rig.executor(0), call_of(Collective::AllGather, input.data(), output.data(), kCount)},
      Task{&rig.executor(0), call_of(Collective::Recv, {}, &output[2 * kCount], kCount, 1)}};
  auto group = std::async(std::launch::async, [&] { return submit(tasks); });
  rig.next_wait_of(0);
  rig.fail();
  rig.executor(0).stop();
  EXPECT_EQ(rig.network().stops, 1);
  EXPECT_EQ(std::count_if(output.begin(), output.end(), [](float x) { return std::isnan(x); }),
            3 * kCount);
  EXPECT_EQ(group.get(), &rig.executor(0));

  // A rank with nothing under way must leave its earlier messages to be delivered.
  rig.executor(1).stop();
  EXPECT_FALSE(rig.call(1, call_of(Collective::Barrier, nullptr, nullptr, 0)));
  EXPECT_EQ(rig.network().stops, 1);
}

TEST(Islands, ARankSleepsOnMemoryAndOnTheNetworkAtOnce) {
  Rig rig(Hosts{0, 0, 1});
  for (const int first : {1, 2}) {
    std::array<float, 3> values{};
    const std::array tasks{Task{&rig.executor(0), call_of(Collective::Recv, {}, &values[1], 1, 1)},
                           Task{&rig.executor(0), call_of(Collective::Recv, {}, &values[2], 1, 2)}};
    auto receiver = std::async(std::launch::async, [&] { return submit(tasks); });
    EXPECT_THAT(rig.next_wait_of(0).absent_ranks, testing::SizeIs(1));
    for (const int sender : {first, 3 - first}) {
      const auto value = float(sender);
      EXPECT_TRUE(rig.call(sender, call_of(Collective::Send, &value, {}, 1, 0)));
    }
    EXPECT_EQ(receiver.get(), nullptr);
    EXPECT_THAT(values, testing::ElementsAre(0, 1, 2));
  }
}

}  // namespace
}  // namespace tutti::host::test

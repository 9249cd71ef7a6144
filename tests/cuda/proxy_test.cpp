#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "cuda/emulated_rank.h"

namespace tutti::cuda {
namespace {

using enum Collective;

Call call_of(Collective kind, int root, const void* input, void* output, size_t count) {
  return {kind, DataType::Int32, ReduceOp::Sum, root, input, output, count, {}};
}

int32_t value_at(int rank, size_t index) { return int32_t((index * 7 + size_t(rank) * 13) % 101); }

// Straight from the definitions of the collectives.
int32_t expected_at(const Call& call, int rank, int ranks, size_t index) {
  const size_t count = call.count;
  const auto giver = int(index / count);
  if (call.kind == Broadcast) return value_at(call.root, index);
  if (call.kind == Scatter) return value_at(call.root, rank * count + index);
  if (call.kind == AllGather || call.kind == Gather) return value_at(giver, index % count);
  if (call.kind == AlltoAll) return value_at(giver, rank * count + index % count);
  int32_t sum = 0;
  for (int other = 0; other < ranks; ++other) {
    const int factor = call.op == ReduceOp::PreMulSum ? other + 2 : 1;
    sum += factor * value_at(other, call.kind == ReduceScatter ? rank * count + index : index);
  }
  return call.op == ReduceOp::Avg ? sum / ranks : sum;
}

void check_collective(EmulatedRank& self, Call call, bool in_place) {
  const int rank = self.session().rank();
  const int ranks = self.session().size();
  const Pattern pattern = pattern_of(call.kind);
  const size_t inputs = call.count * pattern.input_segments(ranks);
  const size_t outputs = call.count * pattern.output_segments(ranks);
  std::vector<int32_t> memory(inputs + outputs, -1);
  int32_t* input = memory.data();
  int32_t* output = input + inputs;
  if (in_place && call.kind != AlltoAll) {
    output = memory.data() + (pattern.scatters ? rank * call.count : 0);
    input = memory.data() + (pattern.gathers ? rank * call.count : 0);
  }
  for (size_t index = 0; index < inputs; ++index) input[index] = value_at(rank, index);
  if (pattern.gives(rank, call.root)) call.input = input;
  if (pattern.gets(rank, call.root)) call.output = output;
  call.scalar.value = uint64_t(rank) + 2;
  self.run({call});
  ASSERT_FALSE(self.session().failed()) << self.session().fault()->message;
  for (size_t index = 0; call.output != nullptr && index < outputs; ++index) {
    if (output[index] == expected_at(call, rank, ranks, index)) continue;
    FAIL() << name_of(call.kind) << " of " << call.count << ", rank " << rank << ", at " << index;
  }
}

void check_random_collectives(EmulatedRank& self, unsigned seed) {
  constexpr std::array<size_t, 4> kCounts{1, 777, 9001, 140'001};
  constexpr std::array kOperators{ReduceOp::Sum, ReduceOp::Avg, ReduceOp::PreMulSum};
  std::mt19937 random(seed);
  for (int index = 0; index < 2 * kScheduledCollectiveCount; ++index) {
    Call call = call_of(Collective(index % kScheduledCollectiveCount), 0, nullptr, nullptr, 0);
    const Pattern pattern = pattern_of(call.kind);
    if (pattern.reduces) call.op = kOperators[random() % kOperators.size()];
    if (pattern.root_gives || pattern.root_gets) call.root = int(random() % self.session().size());
    call.count = kCounts[random() % kCounts.size()];
    check_collective(self, call, random() % 2 == 0);
  }
  self.run({Call{}, Call{}});  // Barriers.
  EXPECT_FALSE(self.session().failed());
}

TEST(Proxy, RunsEveryAlgorithmOnUnevenHosts) {
  unsigned seed = 0;
  for (const char* algorithms : {"", "Ring", "Tree", "Hierarchical", "OneShot", "Butterfly"}) {
    Settings settings;
    settings.algorithms = algorithms;
    settings.deterministic = false;
    SCOPED_TRACE(algorithms);
    run_emulated({0, 1, 2, 1, 1}, settings,
                 [seed = ++seed](EmulatedRank& self) { check_random_collectives(self, seed); });
  }
}

TEST(Proxy, PacksMessagesWithinAHostWhereTheProtocolAsks) {
  unsigned seed = 0;
  for (const char* algorithms : {"Ring", "Tree", "Hierarchical", "OneShot"}) {
    Settings settings;
    settings.algorithms = algorithms;
    settings.deterministic = false;
    settings.protocols = ++seed % 2 == 0 ? "LL" : "LL128";
    SCOPED_TRACE(algorithms);
    run_emulated({0, 1, 1, 1}, settings, [seed](EmulatedRank& self) {
      check_random_collectives(self, seed);
      EXPECT_EQ(self.packed_messages() > 0, self.session().rank() > 0);
    });
  }
}

TEST(Proxy, MovesAGroupsTransfersTogether) {
  run_emulated({0, 1, 1}, {}, [](EmulatedRank& self) {
    const int rank = self.session().rank();
    std::deque<std::vector<int32_t>> sent;
    std::deque<std::vector<int32_t>> received;
    std::vector<Call> calls;
    for (const size_t count : {1'300'000, 0, 5}) {
      for (int peer = 0; peer < 3; ++peer) {
        calls.push_back(call_of(Recv, peer, nullptr, received.emplace_back(count).data(), count));
        calls.push_back(call_of(Send, peer, sent.emplace_back(count, 10 * rank + peer + 1).data(),
                                nullptr, count));
      }
    }
    self.run(calls);
    for (size_t index = 0; index < received.size(); ++index) {
      const std::vector<int32_t> expected(received[index].size(), int(index % 3) * 10 + rank + 1);
      EXPECT_TRUE(received[index] == expected) << index;
    }
  });
}

TEST(Proxy, AMismatchFailsEveryRankAndSpoilsItsOutput) {
  for (const size_t odd_count : {999, 3'000'000}) {
    Settings settings;
    settings.protocols = odd_count == 999 ? "LL" : "";
    run_emulated({0, 0, 1}, settings, [&](EmulatedRank& self) {
      std::vector<float> data(self.session().rank() == 1 ? odd_count : 1000, 1);
      Call call = call_of(AllReduce, 0, data.data(), data.data(), data.size());
      call.type = DataType::Float32;
      self.run({call});
      ASSERT_TRUE(self.session().failed());
      EXPECT_EQ(self.session().fault()->code, ncclInvalidUsage);
      EXPECT_TRUE(std::all_of(data.begin(), data.end(), [](float x) { return std::isnan(x); }));
    });
  }
}

}  // namespace
}  // namespace tutti::cuda

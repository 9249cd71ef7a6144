// Every way that data can travel between ranks, against sums worked out by hand.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "host/rig.h"
#include "host/submit/host_executor.h"
#include "schedule/schedule.h"

namespace tutti::host::test {
namespace {

enum class Memory { Plain, Allocated, AllocatedOnRankZero };

struct Route {
  const char* name;
  Placement placement;
  Memory memory;
  const char* algorithm = "";
  const char* protocol = "";
};

class Words {
 public:
  Words(size_t count, bool allocated)
      : plain_(allocated ? 0 : count),
        data_(allocated ? static_cast<uint32_t*>(allocate_memory(count * 4)) : plain_.data()) {}
  Words(const Words&) = delete;
  Words& operator=(const Words&) = delete;
  ~Words() { free_memory(data_); }
  uint32_t* data() const { return data_; }

 private:
  std::vector<uint32_t> plain_;
  uint32_t* data_;
};

uint32_t word_of(int rank, size_t index) { return uint32_t(index * 7 + 1) * uint32_t(rank + 1); }

struct Case {
  Collective kind;
  ReduceOp op;
  size_t count;
  int root;
  bool in_place;
};

bool is_one_of(Collective kind, std::initializer_list<Collective> kinds) {
  return std::find(kinds.begin(), kinds.end(), kind) != kinds.end();
}

// With PreMulSum, rank r's factor is r + 1.
uint32_t expected_word(const Case& test, int ranks, int rank, size_t index) {
  using enum Collective;
  const size_t own = size_t(rank) * test.count;
  if (test.kind == Broadcast) return word_of(test.root, index);
  if (test.kind == Scatter) return word_of(test.root, own + index);
  if (test.kind == AlltoAll) return word_of(int(index / test.count), own + index % test.count);
  if (test.kind == AllGather || test.kind == Gather) {
    return word_of(int(index / test.count), index % test.count);
  }
  const auto n = uint32_t(ranks);
  const uint32_t base = word_of(0, test.kind == ReduceScatter ? own + index : index);
  if (test.op == ReduceOp::PreMulSum) return base * (n * (n + 1) * (2 * n + 1) / 6);
  return base * (n * (n + 1) / 2) / (test.op == ReduceOp::Avg ? n : 1);
}

void check_rank(Rig& rig, int rank, const Case& test, bool allocated) {
  using enum Collective;
  const size_t all = test.count * size_t(rig.ranks());
  const size_t own = test.count * size_t(rank);
  const bool scatters = is_one_of(test.kind, {ReduceScatter, AlltoAll, Scatter});
  const bool gathers = is_one_of(test.kind, {AllGather, AlltoAll, Gather});
  const bool gives = rank == test.root || !is_one_of(test.kind, {Broadcast, Scatter});
  const bool gets = rank == test.root || !is_one_of(test.kind, {Reduce, Gather});
  const size_t input_count = scatters ? all : test.count;
  const size_t output_count = gathers ? all : test.count;

  const Words memory(2 * all + 2, allocated);
  uint32_t* const input = memory.data() + 1 + (test.in_place && gathers && !scatters ? own : 0);
  uint32_t* const output =
      memory.data() + 1 + (test.in_place ? (scatters && !gathers ? own : 0) : all);
  for (size_t i = 0; gives && i < input_count; ++i) input[i] = word_of(rank, i);

  const Call call{test.kind,
                  DataType::Uint32,
                  test.op,
                  test.root,
                  gives ? input : nullptr,
                  gets ? output : nullptr,
                  test.count,
                  {uint64_t(rank + 1), false},
                  nullptr};
  ASSERT_TRUE(rig.call(rank, call));
  size_t wrong = 0;
  for (size_t i = 0; gets && i < output_count; ++i) {
    wrong += output[i] != expected_word(test, rig.ranks(), rank, i) ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0U) << name_of(test.kind) << " " << name_of(test.op) << " of " << test.count
                       << (test.in_place ? " in place" : "") << ", root " << test.root << ", rank "
                       << rank << " of " << rig.ranks();
  EXPECT_EQ(memory.data()[0] | memory.data()[2 * all + 1], 0U);
}

std::vector<Case> cases_for(int ranks) {
  constexpr std::array kOps{ReduceOp::Sum, ReduceOp::Sum, ReduceOp::Avg, ReduceOp::PreMulSum};
  std::mt19937 random(static_cast<unsigned>(ranks));
  std::vector<Case> cases;
  for (int k = 0; k < kScheduledCollectiveCount; ++k) {
    const auto kind = Collective(k);
    const bool rooted = is_one_of(
        kind, {Collective::Broadcast, Collective::Reduce, Collective::Gather, Collective::Scatter});
    for (const size_t count : {1, 13, 1100, ranks == 2 ? 70001 : 9001}) {
      for (const bool in_place : {false, true}) {
        cases.push_back({kind, kOps[random() % kOps.size()], count,
                         rooted ? int(random() % unsigned(ranks)) : 0, in_place});
      }
    }
  }
  return cases;
}

Settings forcing(const char* algorithm, const char* protocol) {
  Settings settings;
  settings.algorithms = algorithm;
  settings.protocols = protocol;
  settings.buffer_bytes = 8 << 10;  // Small messages then take many slices.
  return settings;
}

Tuner& tuner_of(Rig& rig, int rank) {
  return const_cast<Tuner&>(static_cast<HostExecutor&>(rig.executor(rank)).lane().tuner());
}

class OnRoute : public testing::TestWithParam<Route> {
 protected:
  static Rig make_rig(int ranks) {
    return Rig(ranks, GetParam().placement, forcing(GetParam().algorithm, GetParam().protocol));
  }
  static bool allocates(int rank) {
    return GetParam().memory == Memory::Allocated ||
           (GetParam().memory == Memory::AllocatedOnRankZero && rank == 0);
  }
};

TEST_P(OnRoute, EveryCollectiveIsRight) {
  for (const int ranks : {1, 2, 5}) {
    Rig rig = make_rig(ranks);
    const std::vector<Case> cases = cases_for(ranks);
    rig.on_every_rank([&](int rank) {
      for (const Case& test : cases) check_rank(rig, rank, test, allocates(rank));
    });
    EXPECT_EQ(rig.requests() > 0, ranks > 1 && GetParam().memory != Memory::Plain);
    if (*GetParam().algorithm == '\0' || ranks == 1) continue;
    for (const SizeRange& range : tuner_of(rig, 0).table()[{Collective::AllReduce}]) {
      EXPECT_STREQ(name_of(range.choice.algorithm), GetParam().algorithm);
    }
  }
}

TEST_P(OnRoute, OneThreadDrivesEveryRanksTransfersAndCollectivesInAnyOrder) {
  constexpr int kRanks = 3;
  constexpr std::array<size_t, 6> kCounts{70001, 0, 12, 13, 1100, 1};
  constexpr size_t kRoom = 70001;
  Rig rig = make_rig(kRanks);
  std::vector<std::unique_ptr<Words>> inputs;
  std::vector<std::vector<uint32_t>> outputs;
  std::vector<Task> tasks;
  const auto add = [&](int rank, Call call) {
    call.type = DataType::Uint32;
    tasks.push_back({&rig.executor(rank), call});
  };
  const auto new_output = [&](size_t count) { return outputs.emplace_back(count).data(); };

  for (int rank = 0; rank < kRanks; ++rank) {
    uint32_t* input = inputs.emplace_back(std::make_unique<Words>(kRoom, allocates(rank)))->data();
    for (size_t i = 0; i < kRoom; ++i) input[i] = word_of(rank, i);
    for (int peer = 0; peer < kRanks; ++peer) {
      for (const size_t count : kCounts)
        add(rank, call_of(Collective::Send, input, {}, count, peer));
    }
    add(rank, call_of(Collective::AllReduce, input, new_output(kRoom), kRoom));
    add(rank, call_of(Collective::Barrier, nullptr, nullptr, 0));
    for (int peer = 0; peer < kRanks; ++peer) {
      for (const size_t count : kCounts) {
        add(rank, call_of(Collective::Recv, {}, new_output(count), count, peer));
      }
    }
  }
  ASSERT_EQ(submit(tasks), nullptr);

  size_t wrong = 0;
  for (const Task& task : tasks) {
    const auto* output = static_cast<const uint32_t*>(task.call.output);
    for (size_t i = 0; output != nullptr && i < task.call.count; ++i) {
      const bool is_sum = task.call.kind == Collective::AllReduce;
      wrong += output[i] != (is_sum ? 6 * word_of(0, i) : word_of(task.call.root, i)) ? 1 : 0;
    }
  }
  EXPECT_EQ(wrong, 0U);
}

// Short messages take a short cut, which must not pass a long one or a full row of notices.
TEST_P(OnRoute, EachRanksGroupsOfShortAndLongTransfersKeepTheirOrder) {
  constexpr std::array<size_t, 8> kCounts{0, 1, 2, 12, 13, 1025, 4097, 66000};
  Rig rig = make_rig(2);
  rig.on_every_rank([&](int rank) {
    const Words input(kCounts.back() + 64, allocates(rank));
    for (size_t i = 0; i < kCounts.back() + 64; ++i) input.data()[i] = word_of(rank, i);
    std::mt19937 random(5);
    for (const size_t messages : {1, 2, 3, 40, 1, 5}) {
      std::vector<std::vector<uint32_t>> outputs(messages);
      std::vector<Task> tasks;
      for (size_t m = 0; m < messages; ++m) {
        const size_t count = kCounts[random() % kCounts.size()];
        outputs[m].resize(count);
        Executor* const own = &rig.executor(rank);
        tasks.push_back({own, call_of(Collective::Recv, {}, outputs[m].data(), count, 1 - rank)});
        tasks.push_back({own, call_of(Collective::Send, input.data() + m, {}, count, 1 - rank)});
      }
      ASSERT_EQ(submit(tasks), nullptr);
      size_t wrong = 0;
      for (size_t m = 0; m < messages; ++m) {
        for (size_t i = 0; i < outputs[m].size(); ++i) {
          wrong += outputs[m][i] != word_of(1 - rank, m + i) ? 1 : 0;
        }
      }
      EXPECT_EQ(wrong, 0U) << messages << " messages";
    }
  });
}

INSTANTIATE_TEST_SUITE_P(
    Host, OnRoute,
    testing::Values(Route{"Threads", Placement::Threads, Memory::Plain},
                    Route{"KernelReads", Placement::Processes, Memory::Plain},
                    Route{"Mapped", Placement::Containers, Memory::Allocated},
                    Route{"MappedAndKernel", Placement::Processes, Memory::AllocatedOnRankZero},
                    Route{"MappedAndSlots", Placement::Containers, Memory::AllocatedOnRankZero},
                    Route{"Slots", Placement::Containers, Memory::Plain},
                    Route{"Ring", Placement::Threads, Memory::Plain, "Ring"},
                    Route{"Tree", Placement::Threads, Memory::Plain, "Tree"},
                    Route{"LL", Placement::Threads, Memory::Plain, "Ring", "LL"},
                    Route{"LL128", Placement::Threads, Memory::Plain, "Direct", "LL128"}),
    [](const auto& route) { return route.param.name; });

TEST(Routes, EveryAlgorithmIsRightAcrossIslandsOverANetworkThatBuffersNothing) {
  constexpr std::array kProtocols{"Simple", "LL", "LL128"};
  size_t turn = 0;
  for (int algorithm = 0; algorithm < kAlgorithmCount; ++algorithm, ++turn) {
    for (const Hosts& hosts : {Hosts{0, 1}, Hosts{0, 1, 2, 3, 4}, Hosts{0, 1, 0, 2, 1, 0},
                               Hosts{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 3}}) {
      // Only those that keep the order on many hosts treat more than eight differently.
      if (hosts.size() > 8 && !keeps_order(Algorithm(algorithm), JobShape{11, 10})) continue;
      Settings settings = forcing(name_of(Algorithm(algorithm)), kProtocols[turn % 3]);
      const int channels = 1 + int(turn + hosts.size()) % 3;
      settings.min_ctas = settings.max_ctas = channels;
      SCOPED_TRACE(settings.algorithms + " " + settings.protocols);
      Rig rig(hosts, settings);
      std::vector<Case> cases = cases_for(rig.ranks());
      std::erase_if(cases, [&](const Case& test) {
        return test.count > 10000 || !implements(Algorithm(algorithm), test.kind);
      });
      rig.on_every_rank([&](int rank) {
        std::set<Algorithm> ran;
        tuner_of(rig, rank).set_observer(
            [&](CallClass, size_t, const Choice& choice) { ran.insert(choice.algorithm); });
        for (const Case& test : cases) check_rank(rig, rank, test, false);
        tuner_of(rig, rank).set_observer({});
        EXPECT_EQ(ran, std::set{Algorithm(algorithm)});
      });
      EXPECT_EQ(rig.network().lanes_used, channels);
    }
  }
}

TEST(Routes, ThreeLevelsOfGroupsAreRightOverANetworkThatBuffersNothing) {
  Hosts hosts(65);
  std::iota(hosts.begin(), hosts.end(), 0);
  for (const char* algorithm : {"Nested", "NestedDeep"}) {
    Rig rig(hosts, forcing(algorithm, ""));
    rig.on_every_rank([&](int rank) {
      check_rank(rig, rank, {Collective::AllReduce, ReduceOp::Avg, 3001, 0, true}, false);
      check_rank(rig, rank, {Collective::Reduce, ReduceOp::Sum, 3001, 64, false}, false);
      check_rank(rig, rank, {Collective::ReduceScatter, ReduceOp::Sum, 5, 0, true}, false);
    });
  }
}

// Each change in their number divides the slots anew, while a peer may still be in the last call.
TEST(Routes, CallsWithFewAndWithManyChannelsAlternate) {
  Rig rig(Hosts{0, 1, 0, 1}, forcing("Ring", ""));
  rig.on_every_rank([&](int rank) {
    // The cost model's own number of channels depends on the machine's cores.
    Tuner& tuner = tuner_of(rig, rank);
    ChoiceTable table = tuner.table();
    table[{Collective::AllReduce, true}] =
        table[{Collective::AllReduce}] = {{4096, {Algorithm::Ring, Protocol::Simple, 1, 4096}},
                                          {SIZE_MAX, {Algorithm::Ring, Protocol::Simple, 3, 4096}}};
    tuner.adopt(std::move(table));
    for (int turn = 0; turn < 6; ++turn) {
      const size_t count = turn % 2 == 0 ? 100'000 : 900;
      check_rank(rig, rank, {Collective::AllReduce, ReduceOp::Sum, count, 0, turn < 2}, false);
    }
  });
  EXPECT_EQ(rig.network().lanes_used, 3);
}

TEST(Routes, OutputsThatBypassTheCacheAreRight) {
  const auto check = [](Rig rig, Collective kind, size_t count) {
    rig.on_every_rank([&](int rank) {
      check_rank(rig, rank, {kind, ReduceOp::Sum, count, 0, false}, false);
    });
  };
  check(Rig(4, Placement::Threads), Collective::AllGather, 270001);
  check(Rig(4, Placement::Containers), Collective::AllGather, 270001);
  check(Rig(Hosts{0, 1, 0, 1}), Collective::AllReduce, 1080001);
}

TEST(Routes, AnAllocationIsShownToEachPeerOnce) {
  Rig rig(3, Placement::Containers);
  rig.on_every_rank([&](int rank) {
    const Words memory(50000, true);
    for (size_t offset = 0; offset < 5; ++offset) {
      uint32_t* const buffer = memory.data() + offset;
      EXPECT_TRUE(rig.call(rank, call_of(Collective::AllReduce, buffer, buffer, 40000)));
    }
  });
  EXPECT_EQ(rig.requests(), 3 * 2);
}

TEST(Routes, ManyRanksAgree) {
  Rig rig(70, Placement::Containers);
  rig.on_every_rank([&](int rank) {
    check_rank(rig, rank, {Collective::AllReduce, ReduceOp::Sum, 2, 0, false}, false);
    check_rank(rig, rank, {Collective::AllReduce, ReduceOp::Avg, 5001, 0, true}, true);
    check_rank(rig, rank, {Collective::AlltoAll, ReduceOp::Sum, 33, 0, false}, false);
  });
}

}  // namespace
}  // namespace tutti::host::test

#include "tuning/tuner.h"

#include <gmock/gmock.h>

#include "base/call.h"
#include "base/error.h"
#include "base/log.h"
#include "schedule/cases.h"
#include "tuning/cost_model.h"

namespace tutti::tuner_test {
namespace {

using enum Algorithm;
using enum Collective;
using schedule_cases::even_layout;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr size_t kCapacity = 1 << 20;
constexpr Medium kConcurrentMedia[] = {Medium::CpuMemory, Medium::OneGpu, Medium::PeerGpus,
                                       Medium::StagedGpus};

Fabric fabric_of(int hosts, int ranks_per_host, Medium medium = Medium::CpuMemory) {
  return {medium, even_layout(hosts, ranks_per_host), kCapacity};
}

Settings asking_for(const char* algorithms, const char* protocols = "") {
  Settings settings;
  settings.algorithms = algorithms;
  settings.protocols = protocols;
  return settings;
}

std::vector<Algorithm> candidates(const Tuner& tuner, CallClass calls) {
  std::vector<Algorithm> found;
  for (const SizeRange& range : tuner.table()[calls]) {
    const Algorithm algorithm = range.choice.algorithm;
    if (std::find(found.begin(), found.end(), algorithm) == found.end()) found.push_back(algorithm);
  }
  return found;
}

size_t largest_one_shot(const Tuner& tuner) {
  size_t bytes = 0;
  for (size_t bit = size_t{1} << 39; bit > 0; bit /= 2) {
    if (tuner.plan({AllReduce}, bytes + bit).algorithm == OneShot) bytes += bit;
  }
  return bytes;
}

TEST(Tuner, UsesOnlyOneShotThenDirectOnOneHost) {
  for (const Medium medium : kConcurrentMedia) {
    for (const int ranks : {2, 3, 8, 64, 1024}) {
      const Tuner tuner(fabric_of(1, ranks, medium), {});
      for (int kind = 0; kind < kScheduledCollectiveCount; ++kind) {
        EXPECT_THAT(candidates(tuner, {Collective(kind)}), ElementsAre(OneShot, Direct));
        EXPECT_EQ(tuner.plan({Collective(kind)}, kCapacity + 1).algorithm, Direct);
      }
    }
  }
}

TEST(Tuner, LeavesOneShotNearTheIntendedSizes) {
  for (const int ranks : {2, 4, 8}) {
    const size_t on_cpu = largest_one_shot(Tuner(fabric_of(1, ranks), {}));
    EXPECT_GE(on_cpu, 1024U);
    EXPECT_LE(on_cpu, 8192U);
    const size_t on_gpu = largest_one_shot(Tuner(fabric_of(1, ranks, Medium::OneGpu), {}));
    // Measured: the ranks share the bandwidth, and each writes to all.
    EXPECT_NEAR(double(on_gpu * ranks * ranks) / (4 << 20), 1, 0.5);
  }
}

TEST(Tuner, TableAgreesWithTheCostModelOnSeededClusters) {
  const Freedom without_lines{~just(Protocol::LL128)};
  std::mt19937 random(4);
  for (int round = 0; round < 30; ++round) {
    Fabric fabric{kConcurrentMedia[round % 4], schedule_cases::seeded_layout(2 + 9 * round, random),
                  kCapacity};
    fabric.layout.host_of_rank[0] = -1;  // Makes sure of a second host.
    const Tuner tuner(fabric, {});
    const Cluster cluster = describe_cluster(fabric.medium, fabric.layout);
    for (int trial = 0; trial < 100; ++trial) {
      const auto kind = Collective(random() % kScheduledCollectiveCount);
      const size_t bytes = 1 + random() % (size_t{2} << (trial % 32));
      const Algorithm chosen = tuner.plan({kind}, bytes).algorithm;
      ASSERT_TRUE(implements(chosen, kind));
      const Choice& choice = tuner.plan({kind}, bytes);
      ASSERT_TRUE(choice.channels >= 1 && choice.channels <= kMostChannels);
      ASSERT_TRUE(choice.chunk_bytes > 0 && choice.chunk_bytes % kChunkUnit == 0);
      ASSERT_NE(choice.protocol, Protocol::LL128);
      EXPECT_THAT(tuner.choices(kind), testing::Contains(choice));
      for (int other = 0; other < kAlgorithmCount; ++other) {
        if (!implements(Algorithm(other), kind)) continue;
        EXPECT_LE(
            tuner.predict_seconds({kind}, bytes),
            1.25 * predict_best(cluster, Algorithm(other), kind, bytes, without_lines).seconds);
      }
    }
  }
}

TEST(Tuner, TakesFewHopsAndMessagesForSmallCallsAcrossHosts) {
  EXPECT_EQ(Tuner(fabric_of(2, 1), {}).plan({AllReduce}, 8).algorithm, OneShot);
  EXPECT_EQ(Tuner(fabric_of(2, 8), {}).plan({AllReduce}, 8).algorithm, OneShot);
  const Tuner tuner(fabric_of(64, 8), {});
  EXPECT_EQ(tuner.plan({AllReduce}, 8).algorithm, Butterfly);
  EXPECT_EQ(tuner.plan({AllReduce}, 8).channels, 1);
  EXPECT_EQ(tuner.plan({Barrier}, 0), tuner.plan({AllReduce}, 8));
  EXPECT_THAT(tuner.plan({AllReduce}, size_t{1} << 32).algorithm,
              testing::AnyOf(Ring, Hierarchical, Nested));
}

TEST(Tuner, KeepsSmallCallsToFewConnectionsOnSharedCores) {
  for (Fabric fabric : {fabric_of(64, 1), fabric_of(32, 8), fabric_of(256, 1)}) {
    fabric.crowding = fabric.layout.ranks() / 2.0;
    const Algorithm algorithm = Tuner(fabric, {}).plan({AllReduce}, 8).algorithm;
    EXPECT_LE(most_remote_peers(algorithm, AllReduce, fabric.layout), 32) << name_of(algorithm);
  }
}

TEST(Tuner, FollowsTheMeasuredLink) {
  const auto tuner_for = [](LinkCosts link) {
    Fabric fabric = fabric_of(8, 1);
    fabric.network = link;
    return Tuner(fabric, {});
  };
  const Tuner fast = tuner_for({10e-6, 5e-6, 3e9});
  const Tuner delayed = tuner_for({5e-3, 5e-6, 3e9});
  const Tuner narrow = tuner_for({10e-6, 5e-6, 1e7});
  EXPECT_EQ(delayed.plan({AllReduce}, 256 << 10).algorithm, OneShot);
  EXPECT_THAT(narrow.plan({AllReduce}, 16 << 10).algorithm, testing::AnyOf(Direct, Ring));
  const auto in_flight = [](const Choice& choice) { return choice.channels * choice.chunk_bytes; };
  EXPECT_GE(in_flight(delayed.plan({AllReduce}, 1 << 30)),
            8 * in_flight(fast.plan({AllReduce}, 1 << 30)));
}

TEST(Tuner, KeepsAllChannelsChunksWithinTheBufferThatTheyDivide) {
  Fabric fabric = fabric_of(4, 2);
  fabric.network.latency = 5e-3;
  fabric.most_bytes_of_all_chunks = 1'000'000;
  const Tuner tuner(fabric, {});
  for (const auto& [up_to_bytes, choice] : tuner.table()[{AllReduce}]) {
    EXPECT_LE(choice.channels * choice.chunk_bytes, 1'000'000U) << up_to_bytes;
  }
  const Choice& largest = tuner.plan({AllReduce}, 1 << 30);
  EXPECT_GT(largest.channels * largest.chunk_bytes, 990'000U);
}

TEST(Tuner, UsesRingsOnOneHostOnlyWhereNotAllReachEachOther) {
  Fabric fabric = fabric_of(1, 4, Medium::PeerGpus);
  fabric.layout.rings = {{0, 1, 2, 3}, {0, 3, 2, 1}};
  EXPECT_THAT(candidates(Tuner(fabric, {}), {AllReduce}), ElementsAre(OneShot, Direct));
  fabric.layout.wiring = Wiring::PartialMesh;
  const Tuner tuner(fabric, {});
  EXPECT_EQ(tuner.plan({AllReduce}, 1 << 30), (Choice{Ring, Protocol::Simple, 2, kMostChunkBytes}));
  EXPECT_EQ(tuner.plan({AlltoAll}, 1 << 30).algorithm, Direct);
  EXPECT_THAT(tuner.rules().reasons, ElementsAre(HasSubstr("not all GPUs reach each other")));
  EXPECT_THAT(candidates(tuner, {AllReduce, true}), ElementsAre(OneShot, Direct));
}

TEST(Overrides, Ll128NeedsWholeLines) {
  const auto uses_lines = [](bool keeps_lines_whole, const char* protocols) {
    Fabric fabric = fabric_of(4, 8);
    fabric.keeps_lines_whole = keeps_lines_whole;
    const Tuner tuner(fabric, asking_for("", protocols));
    return std::ranges::any_of(tuner.table()[{AllReduce}], [](const SizeRange& range) {
      return range.choice.protocol == Protocol::LL128;
    });
  };
  EXPECT_TRUE(uses_lines(true, ""));
  EXPECT_FALSE(uses_lines(false, "LL128"));
  EXPECT_FALSE(uses_lines(false, "^LL"));
  EXPECT_FALSE(uses_lines(true, "^LL128"));
}

TEST(Overrides, FixEveryPartOfTheChoiceWithinTheExecutorsLimits) {
  Settings settings = asking_for("Tree", "LL");
  settings.min_ctas = settings.max_ctas = 3;
  settings.buffer_bytes = 100'000;
  Fabric fabric = fabric_of(3, 2);
  for (const size_t bytes : {size_t{1}, size_t{1} << 30}) {
    EXPECT_EQ(Tuner(fabric, settings).plan({Reduce}, bytes),
              (Choice{Tree, Protocol::LL, 3, 49'920}));
  }
  fabric.most_channels = 2;
  fabric.most_chunk_bytes = 4096;
  EXPECT_EQ(Tuner(fabric, settings).plan({Reduce}, 1), (Choice{Tree, Protocol::LL, 2, 4096}));
}

TEST(Tuner, KeepsToOneShotOnATimeSlicedGpu) {
  const Tuner tuner(fabric_of(1, 4, Medium::TimeSlicedGpu), asking_for("ring", "simple"));
  EXPECT_THAT(candidates(tuner, {AllReduce}), ElementsAre(OneShot));
  EXPECT_EQ(tuner.plan({AllGather}, kMaxSegmentBytes).algorithm, OneShot);
  EXPECT_NEAR(tuner.predict_seconds({AllReduce}, 8), 3 * 150e-6, 50e-6);
  EXPECT_GT(tuner.predict_seconds({AllReduce}, 256 << 20), 4 * 3 * 150e-6);
}

TEST(Tuner, NeverPicksAOneShotPathThatIsMissing) {
  const Tuner tuner({Medium::CpuMemory, even_layout(1, 4), 0}, asking_for("oneshot"));
  EXPECT_THAT(candidates(tuner, {AllReduce}), ElementsAre(Direct));
}

TEST(Tuner, PredictsEveryKindOfCallEvenForOneRank) {
  for (const Fabric& fabric : {fabric_of(1, 1), fabric_of(1, 1, Medium::TimeSlicedGpu),
                               fabric_of(1, 4, Medium::OneGpu), fabric_of(3, 2)}) {
    const Tuner tuner(fabric, {});
    for (int k = 0; k <= int(Recv); ++k) {
      const auto kind = Collective(k);
      const double small = tuner.predict_seconds({kind}, 0);
      EXPECT_GT(small, 0) << name_of(kind);
      EXPECT_LT(small, 1e-3) << name_of(kind);
      if (kind == Barrier) continue;
      EXPECT_GT(tuner.predict_seconds({kind}, 1 << 30), 2 * small) << name_of(kind);
    }
  }
}

TEST(Overrides, OneShotBytesMovesTheThresholdWithinTheCapacity) {
  for (const size_t bytes : {size_t{0}, size_t{1}, size_t{100'001}, SIZE_MAX}) {
    Settings settings;
    settings.one_shot_bytes = bytes;
    EXPECT_EQ(largest_one_shot(Tuner(fabric_of(1, 4), settings)), std::min(bytes, kCapacity));
  }
}

TEST(Overrides, FollowNcclSyntax) {
  const struct {
    const char* algorithms;
    const char* protocols;
    Collective kind;
    std::vector<Algorithm> expected;
  } cases[] = {
      {"Ring", "", AllReduce, {Ring}},
      {"hIeRaRcHiCaL", "", ReduceScatter, {Hierarchical}},
      {"NVLS, Tree,", "", Broadcast, {Tree}},
      {"^Ring", "", AllReduce, {OneShot, Direct}},
      {"^OneShot", "", AlltoAll, {Direct}},
      {"oneshot,ring", "", AllGather, {OneShot, Ring}},
      {"ring;allreduce:tree", "", AllReduce, {Tree}},
      {"ring;allreduce:tree;", "", Reduce, {Ring}},
      {"ring;allreduce:^tree", "", AllReduce, {OneShot, Direct}},
      {"broadcast:ring", "", AllReduce, {OneShot, Direct}},
      {"", "Simple", AllReduce, {Direct}},
      {"", "^LL128;allgather:^ll", AllGather, {Direct}},
      {"ring", "LL", AllReduce, {Ring}},
      {"oneshot,ring", "LL", AllReduce, {OneShot, Ring}},
  };
  for (const auto& [algorithms, protocols, kind, expected] : cases) {
    EXPECT_EQ(candidates(Tuner(fabric_of(1, 4), asking_for(algorithms, protocols)), {kind}),
              expected)
        << algorithms << " with " << protocols;
  }
}

TEST(Overrides, ForcedOneShotYieldsPastItsCapacity) {
  for (const Settings& settings : {asking_for("OneShot"), asking_for("", "LL")}) {
    const Tuner tuner(fabric_of(1, 4), settings);
    EXPECT_EQ(tuner.plan({AllReduce}, kCapacity).algorithm, OneShot);
    EXPECT_EQ(tuner.plan({AllReduce}, kCapacity + 1).algorithm, Direct);
  }
}

TEST(Overrides, WhatTuttiLacksWarnsOnceAndFallsBack) {
  const auto warning_for = [](const Settings& settings) {
    log::warn("nothing");
    EXPECT_THAT(candidates(Tuner(fabric_of(1, 4), settings), {AllGather}),
                ElementsAre(OneShot, Direct));
    return std::string(log::last_error());
  };
  EXPECT_THAT(warning_for(asking_for("NVLS,PAT")), HasSubstr("NCCL_ALGO=NVLS,PAT allows nothing"));
  EXPECT_EQ(warning_for(asking_for("NVLS,PAT")), "nothing");
  EXPECT_THAT(warning_for(asking_for("allgather:tree")), HasSubstr("for AllGather;"));
  EXPECT_EQ(warning_for(asking_for("Tree")), "nothing");
  EXPECT_EQ(warning_for(asking_for("^NVLS", "^LL128")), "nothing");
}

TEST(Overrides, BadTextIsAnErrorThatNamesIt) {
  const std::pair<Settings, const char*> cases[] = {
      {asking_for("rnig"), "NCCL_ALGO=rnig: unknown name \"rnig\"; use one of OneShot, Direct"},
      {asking_for("allreduse:ring"), "unknown collective \"allreduse\""},
      {asking_for("ring;tree"), "only the first entry"},
      {asking_for("ring,^tree"), "unknown name \"^tree\""},
      {asking_for("allreduce:"), "leaves nothing"},
      {asking_for("", "ring"), "NCCL_PROTO=ring: unknown name"},
      {asking_for("", "^LL,LL128,Simple"), "leaves nothing"},
  };
  for (const auto& [settings, expected] : cases) {
    try {
      candidates(Tuner(fabric_of(1, 1), settings), {AllReduce});
      ADD_FAILURE() << "no error, expected " << expected;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), ncclInvalidUsage);
      EXPECT_THAT(error.what(), HasSubstr(expected));
    }
  }
}

TEST(OrderOfASum, MattersOnlyWhereFloatsAreAddedOrMultiplied) {
  const auto matters = [](Collective kind, DataType type, ReduceOp op) {
    return class_of({.kind = kind, .type = type, .op = op, .scalar = {}}).order_matters;
  };
  for (const ReduceOp op : {ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Avg, ReduceOp::PreMulSum}) {
    EXPECT_TRUE(matters(ReduceScatter, DataType::Float8e5m2, op));
    EXPECT_FALSE(matters(AllReduce, DataType::Int64, op));
  }
  EXPECT_FALSE(matters(AllReduce, DataType::Float16, ReduceOp::Max));
  EXPECT_FALSE(matters(Reduce, DataType::Float64, ReduceOp::Min));
  EXPECT_FALSE(matters(AllGather, DataType::Float32, ReduceOp::Sum));
}

TEST(OrderOfASum, IsKeptWhateverTheSettingsAndTheNetwork) {
  std::mt19937 random(9);
  for (int round = 0; round < 24; ++round) {
    Fabric fabric{kConcurrentMedia[round % 4], schedule_cases::seeded_layout(2 + 5 * round, random),
                  kCapacity};
    if (round % 6 == 0) fabric.layout = Layout::on_one_host(2 + round);
    fabric.layout.wiring = Wiring(random() % 3);
    fabric.network = {1e-6 * double(1 + random() % 2000), 2e-6, 1e7 * double(1 + random() % 5000)};
    const char* const named[] = {"", "Ring", "Tree", "Butterfly,Direct", "^Nested", "OneShot"};
    const Tuner tuner(fabric, asking_for(named[random() % 6], round % 5 == 0 ? "Simple" : ""));
    for (const Collective kind : {AllReduce, Reduce, ReduceScatter}) {
      for (const Algorithm algorithm : candidates(tuner, {kind, true})) {
        auto sample = schedule_cases::case_of(algorithm, kind, fabric.layout);
        sample.claim.keeps_order = true;
        EXPECT_EQ(find_flaw(sample.claim, sample.schedules()), std::nullopt) << sample.name();
      }
    }
  }
}

TEST(OrderOfASum, OverrulesNcclAlgoWithAReasonButNoWarning) {
  log::warn("nothing");
  Settings settings = asking_for("Ring");
  const Tuner tuner(fabric_of(3, 2), settings);
  EXPECT_STREQ(log::last_error(), "nothing");
  EXPECT_THAT(tuner.rules().reasons,
              testing::Contains(HasSubstr("NCCL_ALGO=Ring is overruled for floating-point Reduce, "
                                          "ReduceScatter, AllReduce")));
  EXPECT_THAT(candidates(tuner, {AllReduce}), ElementsAre(Ring));
  EXPECT_THAT(candidates(tuner, {AllReduce, true}), testing::Not(testing::Contains(Ring)));
  settings.deterministic = false;
  EXPECT_THAT(candidates(Tuner(fabric_of(3, 2), settings), {AllReduce, true}), ElementsAre(Ring));
}

}  // namespace
}  // namespace tutti::tuner_test

#include "control/setup/survey.h"

#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <barrier>
#include <thread>

#include "base/log.h"
#include "machines.h"
#include "schedule/cases.h"

namespace tutti::survey_test {
namespace {

using enum Algorithm;
using enum Collective;
using schedule_cases::even_layout;
using testing::HasSubstr;

struct Table {
  explicit Table(int ranks) : turn(ranks), words(size_t(ranks)) {}
  std::barrier<> turn;
  std::vector<std::span<const std::byte>> words;
};

// Ranks are threads, and can only gather.
class TableSession final : public Session {
 public:
  TableSession(Table& table, int rank, uint64_t id) : table_(table), rank_(rank), id_(id) {}
  int rank() const noexcept override { return rank_; }
  int size() const noexcept override { return int(table_.words.size()); }
  uint64_t id() const noexcept override { return id_; }
  const Member& member(int) const noexcept override { return member_; }
  std::vector<std::byte> all_gather_bytes(std::span<const std::byte> mine) override {
    table_.words[rank_] = mine;
    table_.turn.arrive_and_wait();
    std::vector<std::byte> all;
    for (const auto word : table_.words) all.insert(all.end(), word.begin(), word.end());
    table_.turn.arrive_and_wait();
    return all;
  }
  Fd broadcast_descriptor(int, int) override { return {}; }
  std::optional<uint64_t> request(int, std::span<const std::byte>, int) override { return {}; }
  void set_observer(SessionObserver*) noexcept override {}
  void raise(const Fault&) noexcept override {}
  void raise(const Mismatch&) noexcept override {}
  std::optional<Fault> fault() const override { return {}; }
  void throw_if_failed() const override {}
  bool failed() const noexcept override { return false; }
  void record_call(Collective, Stamp, int) noexcept override {}
  void still_waiting(const Wait&) noexcept override {}

 private:
  Table& table_;
  int rank_;
  uint64_t id_;
  Member member_{};
};

template <typename Result>
std::vector<Result> on_all_ranks(int ranks, uint64_t id,
                                 const std::function<Result(Session&)>& body) {
  Table table(ranks);
  std::vector<Result> results(table.words.size());
  std::vector<std::thread> threads;
  threads.reserve(results.size());
  for (int rank = 0; rank < ranks; ++rank) {
    threads.emplace_back([&, rank] {
      TableSession session(table, rank, id);
      results[rank] = body(session);
    });
  }
  for (std::thread& thread : threads) thread.join();
  return results;
}

TEST(Survey, RanksAgreeOnRingsEvenIfOneSeesAnotherMachine) {
  namespace made_up = topology::made_up;
  const std::string xml = made_up::eight_gpus(made_up::cube_mesh);
  const Fd file(memfd_create("topology", 0));
  ASSERT_EQ(write(file.get(), xml.data(), xml.size()), std::ssize(xml));
  const std::vector<int> host_of{0, 1, 0, 0, 1, 0, 0, 0, 0, 2, 0};
  const std::vector<int> gpu_of{3, 0, 6, 0, 1, 5, 1, 7, 2, 0, 4};
  for (const int blind_rank : {-1, 2}) {
    const auto layouts = on_all_ranks<Layout>(11, 0, [&](Session& session) {
      Settings settings;
      if (session.rank() != blind_rank)
        settings.topology_file = fmt::format("/proc/self/fd/{}", file.get());
      Layout layout{host_of};
      arrange_layout(session, layout, settings, made_up::gpu_id(gpu_of[session.rank()]));
      return layout;
    });
    const Layout& layout = layouts[0];
    for (const Layout& other : layouts) EXPECT_EQ(other.rings, layout.rings);
    // A rank that knows of no link takes no peer access, and all go by the most cautious view.
    EXPECT_EQ(layout.wiring, blind_rank < 0 ? Wiring::PartialMesh : Wiring::Pcie);
    EXPECT_EQ(layout.forbidden_peers.at(3), 0b101010U);  // GPU 0 has no NVLink to 6, 5 and 7.
    for (int channel = 0; channel < kMostChannels; ++channel) {
      const std::vector<int> ring = ring_of(layout, channel);
      EXPECT_EQ(std::set(ring.begin(), ring.end()).size(), 11U);
      for (int place = 0; place < 7 && blind_rank < 0; ++place) {
        EXPECT_GT(made_up::cube_mesh(gpu_of[ring[place]], gpu_of[ring[place + 1]]), 0);
      }
    }
  }
}

const Fabric& fabric() {
  static const Fabric two_by_two{Medium::CpuMemory, even_layout(2, 2)};
  return two_by_two;
}

std::string mock_path(int version) {
  return fmt::format("{}/libnccl-tuner-v{}.so", MOCK_FOLDER, version);
}

// `choice` gives each rank's NCCL_TUNER_PLUGIN, and `fault` is one of the mock's.
Tuner tuner_with(const std::function<std::string(int)>& choice, uint64_t fault = 0,
                 const char* algorithms = "") {
  log::warn("nothing");
  const auto tuners = on_all_ranks<std::optional<Tuner>>(4, fault, [&](Session& session) {
    Settings settings;
    settings.tuner_plugin = choice(session.rank());
    settings.algorithms = algorithms;
    return agree_on_tuner(session, fabric(), settings);
  });
  for (const auto& tuner : tuners) EXPECT_EQ(tuner->table(), tuners[0]->table());
  return *tuners[0];
}

TEST(TunerPlugin, EveryVersionSteersToTheByte) {
  const Tuner own(fabric(), {});
  for (int version = 3; version <= 6; ++version) {
    std::optional<Tuner> tuner = tuner_with([&](int) { return mock_path(version); });
    for (const size_t bytes : {1000, 4001, 70'004}) {
      const Choice& choice = tuner->plan({AllReduce}, bytes);
      EXPECT_EQ(choice, (Choice{Tree, Protocol::LL, 3, version == 6 ? 6144 : choice.chunk_bytes}));
    }
    for (const size_t bytes : {999, 70'005, 1 << 30}) {
      EXPECT_EQ(tuner->plan({AllReduce}, bytes), own.plan({AllReduce}, bytes));
    }
    EXPECT_EQ(tuner->plan({AllGather}, 70'004 / 4).algorithm,
              Ring);  // It sees the size of all segments.
    EXPECT_EQ(tuner->plan({AllGather}, 70'008 / 4), own.plan({AllGather}, 70'008 / 4));
    EXPECT_STREQ(log::last_error(), "nothing");
    const auto* contexts = static_cast<const int*>(
        dlsym(dlopen(mock_path(version).c_str(), RTLD_NOW), "mock_tuner_contexts"));
    EXPECT_EQ(*contexts, 1);
    tuner.reset();
    EXPECT_EQ(*contexts, 0);
  }
}

TEST(TunerPlugin, StaysWithinNcclAlgo) {
  EXPECT_EQ(
      tuner_with([](int) { return mock_path(6); }, 0, "^Tree").plan({AllReduce}, 4096).algorithm,
      Ring);
  EXPECT_EQ(
      tuner_with([](int) { return mock_path(6); }, 0, "Direct").plan({AllReduce}, 4096).algorithm,
      Direct);
}

TEST(TunerPlugin, WhatCannotBeFollowedWarnsAndLeavesTheModelsChoice) {
  const auto expect_ignored = [](const Tuner& tuner, const char* warning) {
    tuner.plan({AllReduce}, 123'456);
    EXPECT_EQ(tuner.table(), Tuner(fabric(), {}).table());
    EXPECT_THAT(log::last_error(), HasSubstr(warning));
  };
  uint64_t fault = 1;
  for (const char* warning :
       {"failed with result 2", "getCollInfo fails", "size alone", "123456 bytes"}) {
    expect_ignored(tuner_with([](int) { return mock_path(5); }, fault++), warning);
  }
  expect_ignored(tuner_with([](int rank) { return rank == 2 ? "none" : mock_path(4); }),
                 "ranks 0 and 2 got different advice");
  expect_ignored(tuner_with([](int) { return "no-such"; }), "libnccl-tuner-no-such.so");
  expect_ignored(tuner_with([](int) { return FAKE_NVML; }), "no usable ncclTunerPlugin");
}

TEST(TuningFile, CountsOnlyWhereAllRanksGetTheSameFromIt) {
  const Fd file(memfd_create("table", 0));
  const std::string path = fmt::format("/proc/self/fd/{}", file.get());
  const auto append = [&](const std::string& text) {
    ASSERT_EQ(write(file.get(), text.data(), text.size()), std::ssize(text));
  };
  const auto algorithm_without_rank = [&](int left_out) {
    return on_all_ranks<Algorithm>(4, 0, [&](Session& session) {
      Settings settings;
      if (session.rank() != left_out) settings.tuning_file = path;
      return agree_on_tuner(session, fabric(), settings).plan({AllReduce}, 8).algorithm;
    });
  };
  const Algorithm usual = Tuner(fabric(), {}).plan({AllReduce}, 8).algorithm;
  ASSERT_NE(usual, Tree);
  append("tutti-tuning 1\nAllReduce 1 99 Tree auto cpu 4 2 Z80\n");
  EXPECT_THAT(algorithm_without_rank(-1), testing::Each(usual));
  const std::string warning = log::last_error();
  ASSERT_THAT(warning, HasSubstr("measured on Z80, and this is "));
  const size_t start = warning.find("this is ") + strlen("this is ");
  append("AllReduce 1 99 Tree auto cpu 4 2 " + warning.substr(start, warning.rfind(';') - start));
  EXPECT_THAT(algorithm_without_rank(-1), testing::Each(Tree));
  EXPECT_THAT(algorithm_without_rank(3), testing::Each(usual));
  EXPECT_THAT(log::last_error(), HasSubstr("ranks 0 and 3 different choices"));
}

}  // namespace
}  // namespace tutti::survey_test

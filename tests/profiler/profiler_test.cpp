// What profiler plugins and NVTX tools are told, as tools/ records it.
#include <fmt/core.h>
#include <sys/mman.h>

#include <fstream>
#include <thread>

#include "base/fd.h"
#include "comm/ranks.h"

namespace tutti::comm_test {
namespace {

using testing::ElementsAre;
using testing::ElementsAreArray;
using testing::MatchesRegex;
using testing::StartsWith;
using Lines = std::vector<std::string>;

constexpr int kAllEvents = 0xffff;
constexpr int kKernelEvents = 1 << 6;

class Recording {
 public:
  Recording(const std::string& plugin, int mask)
      : plugin_("NCCL_PROFILER_PLUGIN", plugin.c_str()),
        mask_("RECORDER_MASK", std::to_string(mask).c_str()) {}

  Lines of_rank(int rank) const {
    const std::string prefix = std::to_string(rank) + ' ';
    Lines lines;
    std::ifstream stream(path_);
    for (std::string line; std::getline(stream, line);) {
      if (line.starts_with(prefix)) lines.push_back(line.substr(prefix.size()));
    }
    return lines;
  }

  Lines starting_with(std::string_view start, int rank = 0) const {
    Lines lines = of_rank(rank);
    std::erase_if(lines, [&](const std::string& line) { return !line.starts_with(start); });
    return lines;
  }

  void expect_all_events_stopped(int rank = 0) const {
    EXPECT_EQ(starting_with("+", rank).size(), starting_with("-", rank).size());
    EXPECT_EQ(of_rank(rank).back(), "finalize");
  }

 private:
  Fd file_{memfd_create("recording", 0)};
  std::string path_ = "/proc/self/fd/" + std::to_string(file_.get());
  Variable path_variable_{"RECORDER_FILE", path_.c_str()};
  Variable plugin_;
  Variable mask_;
};

// An all-reduce alone, and then an exchange in a group.
void run_named_job() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.commName = "mine";
  Ranks ranks(2, &config);
  on_threads(2, [&](int rank) {
    std::array<float, 3> values{1, 2, float(rank)};
    ncclCollConfig_t tagged = NCCL_COLLCONFIG_INITIALIZER;
    tagged.userProfilerTag = 42;
    EXPECT_OK(ncclAllReduceConfig(values.data(), values.data(), 3, ncclFloat32, ncclSum,
                                  ranks[rank], nullptr, &tagged));
    EXPECT_THAT(values, ElementsAre(2, 4, 1));
    std::array<int64_t, 2> words{rank, -1};
    ncclGroupStart();
    EXPECT_OK(ncclSend(&words[0], 1, ncclInt64, 1 - rank, ranks[rank], nullptr));
    EXPECT_OK(ncclRecv(&words[1], 1, ncclInt64, 1 - rank, ranks[rank], nullptr));
    EXPECT_OK(ncclGroupEnd());
    EXPECT_EQ(words[1], 1 - rank);
  });
}

TEST(Profiler, GetsNcclsHierarchyOfEvents) {
  const Recording recording("recorder-v7", kAllEvents);
  run_named_job();
  const char* const collective =
      ".Coll in CollApi seq=0 count=3 root=0 in_place=1 AllReduce "
      "ncclFloat32 channels=1 OneShot/[A-Z128]+ group=1 tag=42";
  std::vector<testing::Matcher<std::string>> expected;
  for (const char* pattern : {"init mine hosts=1 ranks=2",
                              ".GroupApi depth=1",
                              "state 23",
                              ".CollApi in GroupApi AllReduce 3 ncclFloat32",
                              "-CollApi",
                              "state 24",
                              ".Group",
                              collective,
                              ".Kernel in Coll",
                              "took [1-9][0-9]*",
                              "-Kernel",
                              "-Coll",
                              "-Group",
                              "-GroupApi",
                              ".GroupApi depth=2",
                              "state 23",
                              ".P2pApi in GroupApi Send 1 ncclInt64",
                              "-P2pApi",
                              ".P2pApi in GroupApi Recv 1 ncclInt64",
                              "-P2pApi",
                              "state 24",
                              ".Group",
                              ".P2p in P2pApi count=1 peer=0 Send ncclInt64",
                              ".P2p in P2pApi count=1 peer=0 Recv ncclInt64",
                              ".Kernel in P2p",
                              ".Kernel in P2p",
                              "took [1-9][0-9]*",
                              "-Kernel",
                              "took [1-9][0-9]*",
                              "-Kernel",
                              "-P2p",
                              "-P2p",
                              "-Group",
                              "-GroupApi",
                              "finalize"}) {
    expected.emplace_back(MatchesRegex(pattern));
  }
  EXPECT_THAT(recording.of_rank(1), ElementsAreArray(expected));
}

TEST(Profiler, OfEachVersionGetsItsOwnLayout) {
  for (int version = 1; version <= 6; ++version) {
    SCOPED_TRACE(version);
    const Recording recording("recorder-v" + std::to_string(version), kAllEvents);
    run_named_job();
    const std::string collective =
        std::string("+Coll in ") + (version < 5 ? "Group" : "CollApi") +
        " seq=0 count=3 root=0 in_place=1 " +
        (version == 1
             ? "func=4 type=7 of mine"
             : "AllReduce ncclFloat32 channels=" + std::to_string(int(version > 2)) + " OneShot/");
    EXPECT_THAT(recording.starting_with("+Coll "), ElementsAre(StartsWith(collective)));
    const std::string transfer =
        std::string("+P2p in ") + (version < 5 ? "Group" : "P2pApi") + " count=1 peer=1 ";
    EXPECT_THAT(recording.starting_with("+P2p "),
                ElementsAre(transfer + (version == 1 ? "func=6 type=4" : "Send ncclInt64"),
                            transfer + (version == 1 ? "func=7 type=4" : "Recv ncclInt64")));
    EXPECT_EQ(recording.starting_with("+Kernel").size(), version < 3 ? 0 : 3);
    EXPECT_EQ(recording.starting_with("took").size(), version < 4 ? 0 : 3);
    EXPECT_EQ(recording.starting_with("+GroupApi").size(), version < 5 ? 0 : 2);
    EXPECT_EQ(recording.starting_with("+").size(), recording.starting_with("-").size());
    EXPECT_EQ(recording.starting_with("finalize", version < 4 ? -1 : 0).size(),
              version < 4 ? 2 : 1);
    EXPECT_EQ(recording.starting_with("init mine hosts=1 ranks=2").size(), version >= 4);
  }
}

TEST(Profiler, GetsOnlyWhatItAsksForAndItsAncestors) {
  const struct {
    int mask;
    Lines events;
  } cases[] = {{0, {}},
               {1 << 10, {"+GroupApi", "+GroupApi", "+P2pApi", "+P2pApi"}},
               {1 << 1, {"+GroupApi", "+CollApi", "+Group", "+Coll", "+GroupApi", "+Group"}}};
  for (const auto& each : cases) {
    const Recording recording("recorder-v6", each.mask);
    run_named_job();
    Lines names = recording.starting_with("+");
    for (std::string& name : names) name = name.substr(0, name.find(' '));
    EXPECT_EQ(names, each.events) << each.mask;
  }
}

TEST(Profiler, SeesAlltoAllGatherAndScatterAsTransfers) {
  const Recording recording("recorder-v4", 1 << 2);
  {
    Ranks ranks(2);
    on_threads(2, [&](int rank) {
      std::array<int, 6> from{};
      std::array<int, 6> to{};
      EXPECT_OK(ncclAlltoAll(from.data(), to.data(), 1, ncclInt, ranks[rank], nullptr));
      EXPECT_OK(ncclGather(from.data(), to.data(), 2, ncclInt, 0, ranks[rank], nullptr));
      EXPECT_OK(ncclScatter(from.data(), to.data(), 3, ncclInt, 0, ranks[rank], nullptr));
    });
  }
  const auto line = [](const char* function, int count, int peer) {
    return fmt::format("+P2p in Group count={} peer={} {} ncclInt32", count, peer, function);
  };
  EXPECT_THAT(
      recording.starting_with("+P2p", 0),
      ElementsAre(line("Send", 1, 0), line("Recv", 1, 0), line("Send", 1, 1), line("Recv", 1, 1),
                  line("Send", 2, 0), line("Recv", 2, 0), line("Recv", 2, 1), line("Send", 3, 0),
                  line("Recv", 3, 0), line("Send", 3, 1)));
  EXPECT_THAT(recording.starting_with("+P2p", 1),
              ElementsAre(line("Send", 1, 0), line("Recv", 1, 0), line("Send", 1, 1),
                          line("Recv", 1, 1), line("Send", 2, 0), line("Recv", 3, 0)));
}

TEST(Profiler, HearsOfACallInAStreamWhileItRuns) {
  const Recording recording("recorder-v5", kKernelEvents);
  {
    Ranks ranks(2);
    cudaStream_t stream = nullptr;
    ASSERT_OK(tuttiStreamCreate(&stream));
    std::array<int, 2> values{1, 2};
    for (int call = 0; call < 2; ++call) EXPECT_OK(sum_one(values[0], ranks[0], stream));
    // The first call waits for its peer, and the second for the first.
    EXPECT_TRUE(eventually([&] { return !recording.starting_with("+Kernel").empty(); }));
    std::this_thread::sleep_for(std::chrono::milliseconds(30));
    EXPECT_EQ(recording.starting_with("+Kernel").size(), 1);
    EXPECT_THAT(recording.starting_with("took"), testing::IsEmpty());
    for (int call = 0; call < 2; ++call) EXPECT_OK(sum_one(values[1], ranks[1]));
    EXPECT_OK(ncclCommDestroy(std::exchange(ranks[0], nullptr)));
    EXPECT_THAT(values, ElementsAre(6, 6));
    EXPECT_OK(tuttiStreamDestroy(stream));
  }
  const Lines times = recording.starting_with("took");
  ASSERT_EQ(times.size(), 2);
  EXPECT_GE(std::stoull(times[0].substr(5)), 30'000'000);
  EXPECT_THAT(recording.starting_with("+Coll "),
              ElementsAre(testing::HasSubstr("seq=0"), testing::HasSubstr("seq=1")));
  recording.expect_all_events_stopped();
}

TEST(Profiler, SeesEveryEventStopWhereCallsFail) {
  const Recording recording("recorder-v7", kAllEvents);
  {
    Ranks ranks(2);
    int value = 1;
    ncclGroupStart();
    EXPECT_OK(sum_one(value, ranks[0]));
    EXPECT_EQ(ncclSend(&value, 1, ncclInt, 5, ranks[0], nullptr), ncclInvalidArgument);
    EXPECT_EQ(ncclGroupEnd(), ncclInvalidArgument);
    EXPECT_THAT(recording.starting_with("+Coll "), testing::IsEmpty());

    // The communicator ends while a group holds its events, and a stream its call.
    cudaStream_t stream = nullptr;
    ASSERT_OK(tuttiStreamCreate(&stream));
    EXPECT_OK(sum_one(value, ranks[0], stream));
    ncclGroupStart();
    EXPECT_OK(sum_one(value, ranks[0], stream));
    std::thread([&] { EXPECT_OK(ncclCommAbort(std::exchange(ranks[0], nullptr))); }).join();
    EXPECT_NE(ncclGroupEnd(), ncclSuccess);
    tuttiStreamDestroy(stream);
    EXPECT_NE(sum_one(value, ranks[1]), ncclSuccess);
  }
  recording.expect_all_events_stopped(0);
  recording.expect_all_events_stopped(1);
}

TEST(Profiler, ThatDoesNotWorkCostsOnlyAWarning) {
  const struct {
    const char* plugin;
    const char* warning;
  } cases[] = {{"absent", "could not find absent, libnccl-profiler-absent.so"},
               {"libc.so.6", "no usable ncclProfiler_v1 to ncclProfiler_v7"},
               {"recorder-v3", "failed with result 2"}};
  for (const auto& each : cases) {
    const Recording recording(each.plugin, -1);
    run_named_job();
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr(each.warning));
    EXPECT_THAT(recording.of_rank(0), testing::IsEmpty());
  }
}

#ifdef NVTX_RECORDER
// A tool attaches once in a process, so this runs in a new one.
void record_ranges() {
  const Variable tool("NVTX_INJECTION64_PATH", NVTX_RECORDER);
  const Recording recording("none", 0);
  std::array<double, 5> values{};
  const auto run = [&] {
    Ranks ranks(1);
    EXPECT_OK(ncclBcast(values.data(), 5, ncclFloat64, 0, ranks[0], nullptr));
    ncclGroupStart();
    EXPECT_OK(ncclSend(&values[0], 2, ncclFloat64, 0, ranks[0], nullptr));
    EXPECT_OK(ncclRecv(&values[2], 2, ncclFloat64, 0, ranks[0], nullptr));
    EXPECT_OK(ncclGroupEnd());
  };
  run();
  const Variable hidden("NCCL_NVTX_DISABLE", "1");
  run();
  for (const std::string& line : recording.of_rank(0)) std::cerr << line << ',';
  _exit(testing::Test::HasFailure() ? 1 : 0);
}
#endif

TEST(NvtxDeathTest, ShowsCallsAsRangesInNcclsDomain) {
#ifdef NVTX_RECORDER
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      record_ranges(), testing::ExitedWithCode(0),
      "^.NCCL:[a-zA-Z]+Init[a-zA-Z]+ 1,-NCCL,.NCCL:ncclBroadcast 40,-NCCL,.NCCL:ncclSend 16,-NCCL,"
      ".NCCL:ncclRecv 16,-NCCL,.NCCL:ncclGroupEnd 0,-NCCL,$");
#else
  GTEST_SKIP() << "this build found no NVTX headers";
#endif
}

}  // namespace
}  // namespace tutti::comm_test

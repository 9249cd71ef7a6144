#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <set>

#include "control/messages/identity.h"
#include "doctor/differences.h"
#include "doctor/fabric.h"
#include "doctor/system.h"
#include "meeting/channel.h"

namespace tutti::cli::doctor {
namespace {

TEST(Rounds, CoverAllPairsOfASmallJobAndStayBoundedInALargeOne) {
  for (const int hosts : {2, 3, 4, 5, 6, 7, 8, 9, 10, 33, 64, 1000}) {
    SCOPED_TRACE(hosts);
    const std::vector<Path> paths = plan_paths(hosts, 8);
    std::vector<size_t> all(paths.size());
    std::iota(all.begin(), all.end(), 0);
    const std::vector<Round> rounds = pack_rounds(paths, all, 32);
    EXPECT_LE(rounds.size(), 18);
    std::map<int, std::set<int>> partners;
    for (const Round& round : rounds) {
      std::set<int> busy;
      for (const size_t index : round) {
        const Path& path = paths[index];
        EXPECT_TRUE(busy.insert(path.from).second && busy.insert(path.to).second);
        EXPECT_TRUE(partners[path.from].insert(path.to).second);
      }
    }
    for (int host = 0; host < hosts; ++host) {
      EXPECT_GE(partners[host].size(), std::min(hosts - 1, 7));
      for (const int other : partners[host]) EXPECT_TRUE(partners[other].contains(host));
    }
  }
}

// Rates are 1 GB/s, less up to 40% of noise. Gives each problem's topic and hosts.
template <typename Spoil>
std::vector<std::pair<std::string, std::vector<int>>> judge_fabric(int hosts, Spoil spoil) {
  static std::mt19937 random(7);
  Report report;
  for (int host = 0; host < hosts; ++host) report.hosts.push_back({"node", {host}});
  report.paths = plan_paths(hosts, 8);
  for (Path& path : report.paths) {
    path.rate = std::uniform_real_distribution(0.6e9, 1e9)(random);
    path.latency_seconds = std::uniform_real_distribution(5e-6, 200e-6)(random);
    spoil(path);
  }
  std::vector<std::pair<std::string, std::vector<int>>> problems;
  for (const Check& check : judge_paths(report, {usual_rate(report.paths), 0})) {
    if (check.status == Status::Problem) problems.emplace_back(check.topic, check.hosts);
  }
  return problems;
}

auto blames(const char* topic, const std::vector<int>& hosts) {
  return testing::Pair(topic, hosts);
}

TEST(Judgement, BlamesTheRightHostAtAnySize) {
  using testing::ElementsAre;
  for (const int hosts : {3, 4, 5, 8, 9, 64, 301}) {
    EXPECT_THAT(judge_fabric(hosts, [](Path&) {}), ElementsAre()) << hosts;
    for (const int bad : {0, hosts / 2, hosts - 1}) {
      SCOPED_TRACE(testing::Message() << bad << " of " << hosts);
      const auto touches = [&](const Path& path) { return path.from == bad || path.to == bad; };
      EXPECT_THAT(judge_fabric(hosts, [&](Path& path) { *path.rate /= touches(path) ? 4 : 1; }),
                  ElementsAre(blames("bandwidth", {bad})));
      EXPECT_THAT(judge_fabric(hosts, [&](Path& path) { *path.rate /= path.to == bad ? 4 : 1; }),
                  ElementsAre(blames("bandwidth", {bad})));
      EXPECT_THAT(judge_fabric(hosts, [&](Path& path) { path.latency_seconds += touches(path); }),
                  ElementsAre(blames("latency", {bad})));
    }
  }
}

TEST(Judgement, TellsHostsFromPaths) {
  using testing::ElementsAre;
  const auto cut_where = [](auto is_cut) {
    return judge_fabric(8, [&](Path& path) {
      if (is_cut(path.from, path.to)) path = {path.from, path.to, "", "cut"};
    });
  };
  EXPECT_THAT(cut_where([](int from, int to) { return from == 1 && to == 6; }),
              ElementsAre(blames("unreachable", {1, 6})));
  EXPECT_THAT(cut_where([](int, int to) { return to == 1 || to == 6; }),
              ElementsAre(blames("unreachable", {1}), blames("unreachable", {6})));
  const auto all = ElementsAre(blames("unreachable", {0, 1, 2, 3, 4, 5, 6, 7}));
  EXPECT_THAT(cut_where([](int from, int to) { return from / 4 != to / 4; }), all);
  EXPECT_THAT(cut_where([](int, int) { return true; }), all);
}

TEST(Differences, BlameTheMinorityEvenIfItIsRankZero) {
  const Checks checks = compare_versions({{0, 0, {{"driver", "550"}, {"kernel", "6"}}},
                                          {1, 8, {{"driver", "570"}, {"kernel", "6"}}},
                                          {2, 16, {{"driver", "570"}}}});
  ASSERT_EQ(checks.size(), 2);
  EXPECT_EQ(checks[0].message, "driver is 550, but 570 on 2 other hosts");
  EXPECT_EQ(std::tie(checks[0].status, checks[0].hosts),
            std::tuple(Status::Problem, std::vector{0}));
  EXPECT_EQ(std::tie(checks[1].status, checks[1].hosts), std::tuple(Status::Note, std::vector{2}));
}

class FakeRoot : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }
  void put(const std::string& path, const char* line) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << line << "\n";
  }

  const std::string root = testing::TempDir() + "tutti-doctor-" + std::to_string(getpid());
};

TEST_F(FakeRoot, TheTightestQuotaCounts) {
  put("/proc/self/cgroup", "0::/pod/box");
  put("/sys/fs/cgroup/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(read_limits(root).quota_cores, HUGE_VAL);
  put("/sys/fs/cgroup/pod/cpu.max", "250000 100000");
  EXPECT_EQ(read_limits(root).quota_cores, 2.5);
  put("/proc/self/cgroup", "5:cpuset:/pod\n4:cpu,cpuacct:/box");
  put("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000");
  put("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  EXPECT_EQ(read_limits(root).quota_cores, 4);
}

TEST_F(FakeRoot, FindsActiveRdmaPorts) {
  put("/sys/class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE");
  put("/sys/class/infiniband/mlx5_0/ports/1/rate", "400 Gb/sec (4X NDR)");
  put("/sys/class/infiniband/mlx5_0/ports/1/link_layer", "InfiniBand");
  put("/sys/class/infiniband/mlx5_1/ports/1/state", "1: DOWN");
  const std::vector<RdmaPort> ports = list_rdma_ports(root);
  EXPECT_EQ(describe_active_ports(ports), "1 x InfiniBand, 400 Gb/sec (4X NDR)");
  Settings settings;
  settings.ibverbs_library = root + "/libabsent.so";
  const Checks checks = check_rdma(ports, settings, {});
  ASSERT_EQ(checks.size(), 1);
  EXPECT_EQ(checks[0].status, Status::Problem);
  EXPECT_THAT(checks[0].message, testing::HasSubstr("use TCP: the verbs library does not load"));
}

TEST(Limits, AreProblemsOnlyWhereTheyBite) {
  const auto problems = [](size_t gpus, bool has_rdma) {
    Report report;
    report.checks =
        check_limits({.locked_bytes = 65536, .quota_cores = 4, .cores = 64}, gpus, has_rdma);
    return report.count(Status::Problem);
  };
  EXPECT_EQ(problems(4, false), 0);
  EXPECT_EQ(problems(8, false), 1);
  EXPECT_EQ(problems(4, true), 1);
}

TEST(Channel, RefusesLongMalformedAndUnfinishedMessages) {
  const auto refusal_of = [](uint32_t length, std::string_view body) -> std::string {
    const uint64_t name = random_key();
    const Socket listener = Socket::listen_locally(name);
    const Channel sender(Socket::connect_locally(name));
    length = htonl(length);
    sender.write(std::as_bytes(std::span(&length, 1)), deadline_in(60));
    sender.write(std::as_bytes(std::span(body)), deadline_in(60));
    try {
      return Channel(listener.accept()).receive(deadline_in(0.01)).dump();
    } catch (const Error& error) {
      return error.what();
    }
  };
  EXPECT_EQ(refusal_of(2, "17"), "17");
  EXPECT_THAT(refusal_of(Channel::kLongestMessage + 1, ""), testing::HasSubstr("too long"));
  EXPECT_THAT(refusal_of(2, "{]"), testing::HasSubstr("malformed"));
  EXPECT_THAT(refusal_of(3, "17"), testing::HasSubstr("no answer"));
}

}  // namespace
}  // namespace tutti::cli::doctor

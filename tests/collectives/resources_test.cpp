// What the library takes from the system, and what it makes of bad settings.
#include <fmt/core.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "collectives/scenario.h"
#include "support/faults.h"
#include "support/world.h"

namespace tutti::test {
namespace {

class DescriptorLimit {
 public:
  explicit DescriptorLimit(rlim_t most) {
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit lowered{most, usual_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &lowered), 0);
  }
  ~DescriptorLimit() { setrlimit(RLIMIT_NOFILE, &usual_); }

 private:
  rlimit usual_{};
};

void expect_no_socket_files() {
  for (const std::string& descriptor : entries_of("/proc/self/fd")) {
    sockaddr_un address{};
    socklen_t length = sizeof(address);
    const int fd = std::stoi(descriptor);
    if (getsockname(fd, reinterpret_cast<sockaddr*>(&address), &length) != 0) continue;
    EXPECT_FALSE(address.sun_family == AF_UNIX && address.sun_path[0] != '\0') << address.sun_path;
  }
}

// Errors are of no interest here: the peers are being killed too.
[[noreturn]] void work_until_killed(Worker& worker, double seconds) {
  ncclUniqueId id{};
  if (worker.drives(0)) MUST(ncclGetUniqueId(&id));
  id = worker.broadcast(id, 0);
  std::thread([&worker, seconds] {
    sleep_seconds(seconds);
    worker.die();
  }).detach();
  std::vector<float> buffer(100'000);
  ncclComm_t comm = nullptr;
  ncclResult_t result = ncclCommInitRank(&comm, worker.world_size(), id, worker.index());
  while (result == ncclSuccess) {
    result = ncclAllReduce(buffer.data(), buffer.data(), buffer.size(), ncclFloat32, ncclSum, comm,
                           nullptr);
  }
  for (;;) pause();
}

}  // namespace

TEST(Host_Fresh, F11_KilledJobsLeaveNoFile) {
  std::string folder = testing::TempDir() + "/tutti-test-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  Placement placement{.processes = 4,
                      .environment = {{"TMPDIR", folder}, {"XDG_RUNTIME_DIR", folder}}};
  const std::set<std::string> earlier = entries_of("/dev/shm");
  Random random(options().seed);
  for (int job = 0; job < (options().full ? 100 : 10); ++job) {
    placement.hosts = job % 2 == 0 ? std::vector<int>{} : std::vector{0, 0, 1, 1};
    const double seconds = 0.03 * random.fraction() * random.fraction();
    run_world(placement, [&](Worker& worker) { work_until_killed(worker, seconds); });
  }
  run_world(placement, [](Worker& worker) {
    verify(worker.everyone(), {{.count = 100'000}});
    EXPECT_THAT(lines_of(contents_of("/proc/self/maps"), "/dev/shm"), testing::IsEmpty());
    expect_no_socket_files();
  });

  EXPECT_THAT(entries_of(folder), testing::IsEmpty());
  for (const std::string& name : entries_of("/dev/shm")) {
    EXPECT_FALSE(!earlier.contains(name) &&
                 testing::Value(name, testing::ContainsRegex("tutti|nccl")))
        << name;
  }
  rmdir(folder.c_str());
}

SCENARIO(F14_CyclesLeakNothing, kProcesses2 | kProcesses16 | kGrouped3 | kFault) {
  const DescriptorLimit limit(256);
  const auto cycle = [&](size_t number) {
    Communicator comm(worker);
    verify(comm, {{.count = 100}, {.count = 100'000}});
    worker.barrier();
    if (number % 2 == 1) comm.abort();
  };
  const auto in_use = [] {
    return std::pair(entries_of("/proc/self/fd").size(), entries_of("/proc/self/task").size());
  };
  cycle(0);
  const auto [descriptors, threads] = in_use();
  const size_t usual_cycles = worker.placement().on_gpu() ? 5 : worker.scaled(40, 6);
  for (size_t number = 1; number < (options().full ? 1000 : usual_cycles); ++number) cycle(number);

  // What serves a unique id may take a moment to wind down.
  holds_within(prompt_seconds(), [&, fds = descriptors, tasks = threads] {
    return in_use().first <= fds && in_use().second <= tasks;
  });
  EXPECT_LE(in_use().first, descriptors);
  EXPECT_LE(in_use().second, threads);
}

TEST(Host_Fresh, F14_NoDescriptorFree) {
  if (kSanitized) GTEST_SKIP() << "The sanitizer's own checks need a free descriptor.";
  run_world({}, [](Worker& worker) {
    const DescriptorLimit limit(256);
    std::vector<int> taken;
    while (taken.empty() || taken.back() >= 0) taken.push_back(dup(STDERR_FILENO));
    ncclUniqueId id;
    const ncclResult_t result = ncclGetUniqueId(&id);
    for (const int fd : taken) close(fd);
    EXPECT_EQ(result, ncclSystemError);
    EXPECT_THAT(ncclGetLastError(nullptr), testing::ContainsRegex("RLIMIT_NOFILE.*256"));
    verify(worker.everyone(), {{.count = 1}});
  });
}

TEST(Host_Fresh, F24_BadSettingWarnsOnce) {
  const Environment mistakes{{"NCCL_BUFFSIZE", "4x"},
                             {"NCCL_BUFFSIZE", "-1"},
                             {"NCCL_SHM_DISABLE", "maybe"},
                             {"NCCL_DEBUG", "INOF"},
                             {"NCCL_SOKET_IFNAME", "eth0"}};
  for (const auto& mistake : mistakes) {
    const Placement placement{
        .threads_per_process = 4,
        .environment = {{"NCCL_DEBUG", ""}, {"NCCL_NVLS_NCHANNELS", "20"}, mistake}};
    run_world(placement, [&](Worker& worker) {
      for (int i = 0; i < 2; ++i) {
        Communicator comm(worker);
        verify(comm, {{.count = 100}, {.count = 100'000}});
      }
      const std::string log = worker.board().log_of_round();
      EXPECT_THAT(lines_of(log, mistake.first),
                  testing::ElementsAre(testing::HasSubstr(mistake.second)));
      EXPECT_THAT(log, testing::Not(testing::HasSubstr("NCCL_NVLS_NCHANNELS")));
      if (mistake.second == "eth0") {
        EXPECT_THAT(log, testing::HasSubstr("NCCL_SOCKET_IFNAME"));
      }
    });
  }
}

TEST(Host_Fresh, F24_InfoListsWhatHasNoEffect) {
  run_world({.environment = {{"NCCL_DEBUG", "INFO"}, {"NCCL_NVLS_NCHANNELS", "20"}}},
            [](Worker& worker) {
              verify(worker.everyone(), {{.count = 1}});
              EXPECT_THAT(lines_of(worker.board().log_of_round(), "NCCL_NVLS_NCHANNELS"),
                          testing::ElementsAre(testing::HasSubstr("NCCL INFO")));
            });
}

SCENARIO(F24_BadSettingsKeepTheirDefaults, kThreads2 | kGpuOnly) {
  Communicator comm(worker, {.settings = {{"NCCL_BUFFSIZE", "4x"}, {"NCCL_P2P_DISABLE", "maybe"}}});
  verify(comm, {{.count = 100}, {.count = 100'000}});
  EXPECT_THAT(worker.board().log_of_round(), testing::ContainsRegex("NCCL_BUFFSIZE.*4x"));
}

}  // namespace tutti::test

// The strict plugin prints each rule that is broken, so a job's log must be empty.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <tutti.h>

#include "base/log.h"
#include "network/peer.h"

namespace tutti::test {
namespace {

std::function<bool()> with_variable(const char* name, const char* value) {
  return [=] { return setenv(name, value, 1) == 0; };
}

TEST(Plugins, CarryEveryMessageInEachVersion) {
  for (const char* name : {"strict-v8", "strict-v9", "strict-v10", "libnccl-net-strict-v11.so",
                           "absent,strict,strict-v8"}) {
    const std::string log = run_job({1, 2, 2}, [&](Actor& actor) {
      actor.settings.net_plugin = name;
      const Peer peer(actor);
      EXPECT_STREQ(peer.network->name(), "Strict");
      exchange_at_random(peer, std::strlen(name));
      EXPECT_GT(measure_network(*peer.session, *peer.network, peer.layout).bandwidth, 1e4);
    });
    EXPECT_EQ(log, "") << name;
  }
}

TEST(Plugins, FlushGpuMemoryWhereTheLevelAllowsItsUse) {
  const auto log = run_job({3, 1, 3, with_variable("STRICT_NET_GPU", "pretend")}, [](Actor& actor) {
    actor.settings.net_plugin = "strict";
    // The card's place is unknown, which counts as the farthest.
    setenv("NCCL_NET_GDR_LEVEL", std::array{"SYS", "5", "0"}[size_t(actor.rank)], 1);
    actor.settings.gdr_level = read_settings().gdr_level;
    const Peer peer(actor, "0000:01:00.0");
    const bool direct = actor.rank < 2;
    EXPECT_EQ(peer.network->reaches_gpu_memory(), direct);
    exchange_at_random(peer, 7, direct ? MemoryPlace::Gpu : MemoryPlace::Host);
  });
  EXPECT_EQ(log, "");
}

TEST(Plugins, MayBringTheTopologyFileThatPutsACardBesideTheGpu) {
  const auto log = run_job({2, 1, 2, with_variable("STRICT_NET_GPU", "pretend")}, [](Actor& actor) {
    constexpr std::string_view kTopology =
        R"(<system><cpu numaid="0"><pci busid="ffff:ff:01.0" class="0x060400">
             <pci busid="00e0:00:1c.0"/><pci busid="00e0:00:02.0"/></pci></cpu></system>)";
    const Fd file(memfd_create("topology", 0));
    ASSERT_EQ(write(file.get(), kTopology.data(), kTopology.size()), std::ssize(kTopology));
    setenv("STRICT_NET_TOPOLOGY", fmt::format("/proc/self/fd/{}", file.get()).c_str(), 1);
    actor.settings.net_plugin = "strict";
    const Peer peer(actor, actor.rank == 0 ? "00e0:00:1c.0" : "00e0:00:1d.0");
    EXPECT_EQ(peer.network->reaches_gpu_memory(), actor.rank == 0);
  });
  EXPECT_EQ(log, "");
}

// A piece that is larger than its receive makes the plugin fail the connection.
TEST(Plugins, DeliverNoByteOfAMessageWithAnotherLabel) {
  for (const auto& [sent, room] : {std::pair<size_t, size_t>{64, 64},
                                   {300'000, 300'000},
                                   {90'000, 20'000},
                                   {90'000, 64},
                                   {64, 90'000}}) {
    const std::string log = run_job({2, 1, 2}, [sent = sent, room = room](Actor& actor) {
      actor.settings.net_plugin = "strict";
      Bytes bytes = actor.rank == 0 ? seeded_bytes(sent, 3) : Bytes(room);
      const Peer peer(actor);
      Network& network = *peer.network;
      if (actor.rank == 0) network.send({1, 0}, label_of(1, 199), payload_of(bytes));
      if (actor.rank == 1) network.receive({0, 0}, label_of(1), payload_of(bytes));
      peer.drive([] { return false; });
      EXPECT_THAT(peer.fault(), is_error(ncclInvalidUsage, "199 on rank 0 but 200 on rank 1"));
      EXPECT_EQ(network.received({1 - actor.rank, 0}), 0);
      EXPECT_EQ(bytes == Bytes(room), actor.rank == 1);
    });
    EXPECT_THAT(log, testing::Not(testing::HasSubstr("strict plugin")));
  }
}

// As when a rank has died, and the listener for its messages has got its port.
TEST(Plugins, DeliverNoByteFromAnotherSender) {
  run_job({2, 1, 2, with_variable("STRICT_NET_FAIL", "address")}, [](Actor& actor) {
    actor.settings.net_plugin = "strict";
    Bytes sent = seeded_bytes(8, 3);
    Bytes received(8);
    const Peer peer(actor);
    const Route route{1 - actor.rank, 0};
    peer.network->receive(route, label_of(1), payload_of(received));
    peer.network->send(route, label_of(1), payload_of(sent));
    peer.drive([&] { return peer.network->received(route) > 0; });
    EXPECT_THAT(peer.fault(), is_error(ncclRemoteError, "lost its connection to rank"));
    EXPECT_EQ(received, Bytes(8));
  });
}

TEST(Plugins, BlameTheDeadAndNotThoseWhoCloseOverIt) {
  const std::string log = run_job({3, 1, 3}, [](Actor& actor) {
    actor.settings.net_plugin = "strict";
    const Peer peer(actor);
    exchange_at_random(peer, 1);
    actor.barrier();
    if (actor.rank == 2) actor.die();
    EXPECT_FALSE(peer.receive({actor.rank + 1, 0}, label_of(999), 100'000));
    EXPECT_THAT(peer.fault(), is_error(ncclRemoteError, "rank 2 (host node2", "died"));
  });
  EXPECT_THAT(log, testing::Not(testing::HasSubstr("strict plugin")));
}

TEST(Plugins, NameTheRankWhoseMemoryCannotBeRegistered) {
  run_job({2, 1, 2}, [](Actor& actor) {
    if (actor.rank == 1) setenv("STRICT_NET_FAIL", "regMr", 1);
    actor.settings.net_plugin = "strict";
    const Peer peer(actor);
    actor.rank == 0 ? peer.send({1, 0}, label_of(1), {}) : !peer.receive({0, 0}, label_of(1), 0);
    EXPECT_THAT(peer.fault(), is_error(ncclSystemError, "rank 1 (host", "regMr", "ulimit -l"));
  });
}

TEST(Plugins, ReportABrokenConnectionBetweenLiveRanks) {
  run_job({2, 1, 2, with_variable("STRICT_NET_FAIL", "test")}, [](Actor& actor) {
    actor.settings.net_plugin = "strict";
    const Peer peer(actor);
    actor.rank == 0 ? peer.send({1, 0}, label_of(1), {}) : !peer.receive({0, 0}, label_of(1), 0);
    EXPECT_THAT(peer.fault(), is_error(ncclRemoteError, "lost its connection to rank",
                                       "test of the network plugin Strict failed"));
  });
}

TEST(Plugins, AreChosenAsInNccl) {
  const struct {
    const char* plugin;
    const char* net;
    const char* failing;
    const char* chosen;
    const char* warning;
  } cases[] = {{"", "", "", "Socket", nullptr},
               {"None", "", "", "Socket", nullptr},
               {"strict", "socket", "", "Socket", nullptr},
               {"strict", "STRICT", "", "Strict", nullptr},
               {"absent", "", "", "Socket", "could not find absent, libnccl-net-absent.so"},
               {"libc.so.6", "", "", "Socket", "exports none of ncclNetPlugin_v8"},
               {"strict", "", "init", "Socket", "init of the network plugin Strict failed"},
               {"strict", "", "devices", "Socket", "no device"}};
  for (const auto& each : cases) {
    const auto log =
        run_job({4, 1, 2, with_variable("STRICT_NET_FAIL", each.failing)}, [&](Actor& actor) {
          actor.settings.net_plugin = each.plugin;
          actor.settings.net = each.net;
          actor.settings.ib_disable = true;
          EXPECT_STREQ(Peer(actor).network->name(), each.chosen);
        });
    EXPECT_EQ(count_occurrences(log, each.warning ? each.warning : "\n"), each.warning ? 2 : 0)
        << log;
  }
}

TEST(Plugins, MustBeTheSameEverywhere) {
  run_job({2, 1, 2}, [](Actor& actor) {
    actor.settings.net_plugin = actor.rank == 0 ? "strict" : "none";
    EXPECT_THAT(error_of([&] { const Peer peer(actor); }),
                is_error(ncclInvalidUsage, "uses the network Strict", "node1", "uses Socket"));
    if (actor.rank == 0) actor.settings.net = "UCX";
    EXPECT_THAT(error_of([&] { const Peer peer(actor); }),
                is_error(ncclInvalidUsage, "rank 0", "network UCX", "is called Strict"));
  });
}

// Through the public interface. Init measures the network, and so connects.
ncclResult_t init_and_split(const char* net_name, int traffic_class) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.netName = net_name;
  config.trafficClass = traffic_class;
  std::array<ncclComm_t, 4> comms{};
  ncclResult_t result = tuttiCommInitAll(comms.data(), 2, nullptr, tuttiKindHost, &config);
  if (result != ncclSuccess) return result;
  ncclGroupStart();
  for (const size_t rank : {0, 1}) ncclCommSplit(comms[rank], 0, 0, &comms[2 + rank], nullptr);
  result = ncclGroupEnd();
  for (ncclComm_t comm : comms) ncclCommDestroy(comm);
  return result;
}

TEST(Plugins, FollowTheNameAndTrafficClassInAConfig) {
  for (const char* plugin : {"strict-v10", "strict"}) {
    const auto log = run_job({1, 1, 1, with_variable("NCCL_NET_PLUGIN", plugin)}, [](Actor&) {
      setenv("NCCL_SHM_DISABLE", "1", 1);
      EXPECT_EQ(init_and_split("Strict", NCCL_CONFIG_UNDEF_INT), ncclSuccess);
      setenv("STRICT_NET_CLASS", "5", 1);
      EXPECT_EQ(init_and_split("strict", 5), ncclSuccess);
      EXPECT_EQ(init_and_split("Other", 5), ncclInvalidUsage);
      EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("asks for the network Other"));
      // From here on the plugin would object, if it were used.
      EXPECT_EQ(init_and_split("Socket", 6), ncclSuccess);
      setenv("NCCL_NET", "Socket", 1);
      EXPECT_EQ(init_and_split("IB", 6), ncclSuccess);
    });
    EXPECT_THAT(log, testing::Not(testing::HasSubstr("strict plugin")));
  }
}

// Rank 0 has started the plugin, rank 1 has not, and rank 2 is a child of a process that has.
TEST(Plugins, MaySetVariablesWithoutSplittingOldProcessesFromNewOnes) {
  const auto log = run_job({3, 1, 3, with_variable("STRICT_NET_TUNES", "1")}, [](Actor& actor) {
    setenv("NCCL_NET_PLUGIN", "strict", 1);
    setenv("NCCL_SHM_DISABLE", "1", 1);
    setenv("TUTTI_DEVICE", "host", 1);
    if (actor.rank == 0) {
      ASSERT_EQ(init_and_split("Strict", NCCL_CONFIG_UNDEF_INT), ncclSuccess);
      ASSERT_STREQ(getenv("NCCL_BUFFSIZE"), "8388608");
    }
    if (actor.rank == 2) setenv("NCCL_BUFFSIZE", "8388608", 1);
    const auto join = [&] {
      ncclComm_t comm = nullptr;
      const ncclResult_t result = ncclCommInitRank(&comm, 3, actor.next_id(), actor.rank);
      if (result == ncclSuccess) ncclCommDestroy(comm);
      return result;
    };
    EXPECT_EQ(join(), ncclSuccess) << ncclGetLastError(nullptr);
    // What the program sets counts, as ever.
    if (actor.rank == 1) setenv("NCCL_BUFFSIZE", "1048576", 1);
    EXPECT_EQ(join(), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(nullptr), testing::HasSubstr("NCCL_BUFFSIZE is unset on rank 0"));
  });
  EXPECT_THAT(log, testing::Not(testing::HasSubstr("strict plugin")));
}

bool pretend_to_have_infiniband() {
  if (unshare(CLONE_NEWNS) != 0 && unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return false;
  if (mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("none", "/sys/class", "tmpfs", 0, nullptr) != 0) {
    return false;
  }
  std::string folder = "/sys/class";
  for (const char* part : {"/infiniband", "/mlx5_0", "/ports", "/1"}) {
    mkdir((folder += part).c_str(), 0755);
  }
  const Fd state(open((folder + "/state").c_str(), O_CREAT | O_WRONLY, 0644));
  return write(state.get(), "4: ACTIVE\n", 10) == 10;
}

TEST(Tcp, IsExplainedOnceOnEachHostWithAnRdmaPort) {
  const auto log = try_job({4, 1, 2, pretend_to_have_infiniband}, [](Actor& actor) {
    actor.settings.net = "Socket";
    const Peer by_choice(actor);
    EXPECT_STREQ(log::last_error(), "");
    actor.settings.net = "";
    for (int round = 0; round < 2; ++round) const Peer for_want_of_a_plugin(actor);
  });
  if (!log) GTEST_SKIP() << "this user may not make a mount namespace";
  EXPECT_EQ(count_occurrences(*log, "has RDMA devices but uses TCP"), 2) << *log;
}

}  // namespace
}  // namespace tutti::test

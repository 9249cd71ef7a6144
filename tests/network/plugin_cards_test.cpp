// How a GPU rank uses a plugin's cards: GPUDirect, flushes, pipelining and rails.
#include <dlfcn.h>
#include <sys/mman.h>

#include "network/peer.h"
#include "network/strict/wire.h"

namespace tutti::test {
namespace {

constexpr const char* kHopper = "00e0:00:1a.0";
constexpr const char* kAmpere = "00e0:00:1b.0";
constexpr const char* kWithoutGpuDirect = "00e0:00:1c.0";

// The plugin's cards are at 01.0 and 02.0.
constexpr std::string_view kOneSwitch = R"(<pci busid="ffff:ff:01.0" class="0x060400">
  <pci busid="00e0:00:1a.0"/><pci busid="00e0:00:1b.0"/><pci busid="00e0:00:1c.0"/>
  <pci busid="00e0:00:01.0"/></pci>)";
constexpr std::string_view kTwoRails = R"(
  <pci busid="ffff:ff:01.0" class="0x060400"><pci busid="00e0:00:1a.0"/><pci busid="00e0:00:01.0"/></pci>
  <pci busid="ffff:ff:02.0" class="0x060400"><pci busid="00e0:00:1b.0"/><pci busid="00e0:00:02.0"/></pci>)";
constexpr std::string_view kGraceWithCardOnCpu = R"(
  <pci busid="00e0:00:1a.0"><gpu sm="90"><c2c bw="44712" count="10"/></gpu></pci>
  <pci busid="00e0:00:01.0"/>)";
constexpr std::string_view kGraceWithCardOnSwitch = R"(<pci busid="ffff:ff:01.0" class="0x060400">
  <pci busid="00e0:00:1a.0"><gpu sm="90"><c2c bw="44712" count="10"/></gpu></pci>
  <pci busid="00e0:00:01.0"/></pci>)";

// Runs two ranks on two hosts, whose CPUs have these devices. `variables` are NAME=VALUE.
void on_gpu_hosts(std::string_view devices, const std::vector<std::string>& variables,
                  const std::function<void(Actor&)>& body) {
  const std::string log = run_job({2, 1, 2}, [&](Actor& actor) {
    ASSERT_NE(dlopen(DESCRIBED_GPUS, RTLD_NOW), nullptr);
    const std::string text = fmt::format(R"(<system><cpu numaid="0">{}</cpu></system>)", devices);
    const Fd file(memfd_create("topology", 0));
    ASSERT_EQ(write(file.get(), text.data(), text.size()), std::ssize(text));
    setenv("STRICT_NET_TOPOLOGY", fmt::format("/proc/self/fd/{}", file.get()).c_str(), 1);
    setenv("STRICT_NET_GPU", "pretend", 1);
    for (const std::string& each : variables) {
      setenv(each.substr(0, each.find('=')).c_str(), each.substr(each.find('=') + 1).c_str(), 1);
    }
    const std::string host = actor.settings.host_id;
    actor.settings = read_settings();
    actor.settings.host_id = host;
    actor.settings.net_plugin = "strict";
    body(actor);
  });
  EXPECT_EQ(log, "");
}

const strict::Counts& plugin_counts() {
  return *static_cast<const strict::Counts*>(
      dlsym(dlopen(STRICT_PLUGIN, RTLD_NOW), "ncclNetPluginCounts"));
}

TEST(PluginCards, UseGpuMemoryAndFlushItByNcclsRules) {
  enum class Use { None, Direct, Flushed, FlushedOverPcie };
  const struct {
    std::string_view devices;
    const char* gpu;
    std::string variable;
    Use use;
  } cases[] = {{kOneSwitch, kHopper, "STRICT_NET_ORDERED=1", Use::Direct},
               {kOneSwitch, kHopper, "NCCL_NET_FORCE_FLUSH=1", Use::Flushed},
               {kOneSwitch, kHopper, "STRICT_NET_FORCE_FLUSH=1", Use::Flushed},
               {kOneSwitch, kHopper, "STRICT_NET_TUNES=1", Use::Flushed},
               {kOneSwitch, kAmpere, "NCCL_NET_FORCE_FLUSH=0", Use::Flushed},
               {kOneSwitch, kWithoutGpuDirect, "NCCL_NET_GDR_LEVEL=SYS", Use::None},
               {kGraceWithCardOnCpu, kHopper, "STRICT_NET_ORDERED=1", Use::Direct},
               {kGraceWithCardOnCpu, kHopper, "NCCL_NET_GDR_C2C=0", Use::None},
               {kGraceWithCardOnCpu, kHopper, "NCCL_NET_GDR_LEVEL=PXB", Use::None},
               {kGraceWithCardOnSwitch, kHopper, "NCCL_NET_GDR_C2C=1", Use::FlushedOverPcie}};
  for (const auto& each : cases) {
    SCOPED_TRACE(fmt::format("{} with {} in {}", each.gpu, each.variable, each.devices));
    on_gpu_hosts(each.devices, {each.variable}, [&](Actor& actor) {
      const Peer peer(actor, each.gpu);
      ASSERT_EQ(peer.network->reaches_gpu_memory(), each.use != Use::None);
      if (each.use == Use::None) return;
      EXPECT_EQ(peer.network->needs_pcie_mapping(), each.use == Use::FlushedOverPcie);
      exchange_at_random(peer, 2, MemoryPlace::Gpu);
      EXPECT_EQ(plugin_counts().flushes > 0, each.use != Use::Direct);
    });
  }
}

TEST(PluginCards, RefuseGpuMemoryWhileHostMemoryCanStillTakeItsPlace) {
  on_gpu_hosts(kOneSwitch, {"STRICT_NET_FAIL=gpu"}, [](Actor& actor) {
    Bytes slots(4096);
    const Peer peer(actor, kHopper);
    EXPECT_THAT(error_of([&] {
                  peer.network->register_memory(slots.data(), slots.size(), MemoryPlace::Gpu, -1);
                }),
                is_error(ncclSystemError, "regMr"));
    exchange_at_random(peer, 3, MemoryPlace::Host);
  });
}

TEST(PluginCards, HaveMegabytesOfReceivesPostedBeforeTheHeaderComes) {
  on_gpu_hosts(kOneSwitch, {}, [](Actor& actor) {
    constexpr size_t kBytes = (size_t{9} << 20) + 5;
    const Bytes expected = seeded_bytes(kBytes, 4);
    Bytes bytes = actor.rank == 0 ? expected : Bytes(kBytes);
    const Peer peer(actor, kAmpere);
    Network& network = *peer.network;
    const Route route{1 - actor.rank, 0};
    const Payload payload{bytes.data(), kBytes,
                          network.register_memory(bytes.data(), kBytes, MemoryPlace::Gpu, -1)};
    // The first message opens the connection.
    ASSERT_TRUE(actor.rank == 0 ? peer.send(route, label_of(1), {})
                                : peer.receive(route, label_of(1), 0).has_value());
    if (actor.rank == 1) {
      network.receive(route, label_of(2), payload);
      EXPECT_TRUE(peer.drive([] { return plugin_counts().receive_bytes > size_t{7} << 20; }, 10));
    }
    actor.barrier();
    if (actor.rank == 0) network.send(route, label_of(2), payload);
    EXPECT_TRUE(peer.drive([&] { return network.sent(route) + network.received(route) == 2; }));
    EXPECT_TRUE(bytes == expected);
  });
}

TEST(PluginCards, AreTimedOnRegisteredMemory) {
  on_gpu_hosts(kOneSwitch, {}, [](Actor& actor) {
    const Peer peer(actor, kHopper);
    const LinkCosts costs =
        measure_network(*peer.session, *peer.network, peer.layout, ProbeMemory::Registered);
    EXPECT_GT(costs.bandwidth, 1e4);
    // Each direction has the probe's 2 MiB and the slots for headers, but none to copy pieces
    // through.
    EXPECT_EQ(plugin_counts().registered_bytes, 2 * ((2 << 20) + (64 << 10)));
  });
}

TEST(PluginCards, KeepToTheReceiversRailWhereTheyMay) {
  const struct {
    std::vector<std::string> variables;
    bool crosses;
  } cases[] = {{{}, true},
               {{"NCCL_CROSS_NIC=0"}, true},  // The other card is too far for the GPU's memory.
               {{"NCCL_CROSS_NIC=0", "NCCL_NET_GDR_LEVEL=SYS"}, false},
               {{"NCCL_CROSS_NIC=0", "NCCL_NET_GDR_LEVEL=LOC"}, false},
               {{"NCCL_CROSS_NIC=1", "NCCL_NET_GDR_LEVEL=LOC"}, true}};
  for (const auto& each : cases) {
    SCOPED_TRACE(testing::PrintToString(each.variables));
    on_gpu_hosts(kTwoRails, each.variables, [&](Actor& actor) {
      const Peer peer(actor, actor.rank == 0 ? kHopper : kAmpere);
      exchange_at_random(peer, 5);
      EXPECT_EQ(plugin_counts().connections_across_rails > 0, each.crosses);
    });
  }
}

}  // namespace
}  // namespace tutti::test

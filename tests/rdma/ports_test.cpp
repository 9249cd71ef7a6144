#include "transport/verbs/ports.h"

#include <arpa/inet.h>

#include <random>
#include <set>

#include "control/job.h"
#include "transport/verbs/pairing.h"

namespace tutti::verbs {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Gid gid_of(const std::string& text) {
  Gid gid;
  EXPECT_EQ(inet_pton(AF_INET6, text.c_str(), gid.bytes.data()), 1) << text;
  return gid;
}

TEST(PortFilter, ReadsNcclsSyntax) {
  const struct {
    const char* text;
    const char* allowed;  // Of mlx5_1:1, mlx5_1:2, mlx5_10:1 and rxe0:1.
  } cases[] = {{"", "1111"},
               {"mlx5", "1110"},
               {"mlx5_1", "1110"},
               {"=mlx5_1", "1100"},
               {"=mlx5_1:2,rxe0", "0101"},
               {"^mlx5_1", "0001"},
               {"^=mlx5_1", "0011"},
               {"^=mlx5_1:1", "0111"},
               {"mlx5_1::3:0", "1110"},
               {"rxe, mlx5_10", "0011"},
               {"=mlx5", "0000"},
               {"^", "1111"}};
  const std::pair<const char*, int> ports[] = {
      {"mlx5_1", 1}, {"mlx5_1", 2}, {"mlx5_10", 1}, {"rxe0", 1}};
  for (const auto& [text, expected] : cases) {
    const PortFilter filter(text);
    std::string allowed;
    for (const auto& [device, port] : ports) {
      allowed += filter.may_allow(device) && filter.allows(device, port) ? '1' : '0';
    }
    EXPECT_EQ(allowed, expected) << text;
  }
  EXPECT_EQ(PortFilter("a:1:4,b::7").rail_of("b", 1), 7);
  EXPECT_THAT(test::error_of([] { PortFilter("mlx5_0:one"); }),
              test::is_error(ncclInvalidUsage, "NCCL_IB_HCA", "'one'"));
}

TEST(Gid, IsChosenAsTheSettingsSay) {
  std::vector<GidEntry> table;
  for (const char* text : {"fe80::1", "::ffff:10.1.2.3", "2001:db8::1", "::ffff:10.130.2.3"}) {
    for (const int version : {1, 2}) table.push_back({int(table.size()), gid_of(text), version});
  }
  const auto index_for = [&](const Settings& settings) {
    return choose_roce_gid(table, settings).index;
  };
  const auto with = [](auto Settings::*field, auto value) {
    Settings settings;
    settings.*field = value;
    return settings;
  };
  EXPECT_EQ(index_for({}), 3);
  EXPECT_EQ(index_for(with(&Settings::ib_roce_version, 1)), 2);
  EXPECT_EQ(index_for(with(&Settings::ib_address_family, SocketFamily::Ipv6)), 5);
  EXPECT_EQ(index_for(with(&Settings::ib_address_range, "10.128.0.0/9")), 7);
  EXPECT_EQ(index_for(with(&Settings::ib_address_range, "2001:db8::/32")), 5);
  EXPECT_EQ(index_for(with(&Settings::ib_gid_index, 0)), 0);
  EXPECT_EQ(choose_roce_gid(std::span(table).first(2), {}).index, 1);
  for (const char* bad : {"10.0.0.0", "10.0.0.0/33", "10.0.0.0/", "/8", "x/8", "/", "::/8x"}) {
    EXPECT_THAT(test::error_of([&] { index_for(with(&Settings::ib_address_range, bad)); }),
                test::is_error(ncclInvalidUsage, "NCCL_IB_ADDR_RANGE"))
        << bad;
  }

  const std::vector<GidEntry> plain{{0, gid_of("fe80::1")}, {1, gid_of("fe80::2")}};
  const std::vector<GidEntry> routed{{0, gid_of("fe80::1")}, {1, gid_of("fec0:0:c001:7::2")}};
  EXPECT_EQ(choose_infiniband_gid(plain, {}).index, 0);
  EXPECT_EQ(choose_infiniband_gid(routed, {}).gid.floating_lid(), 0xc001);
}

// A subnet for each rail. The ports are listed from `first` on, and only `near` of them are near.
std::vector<PortOffer> ports_of_host(int host, int first, int near) {
  std::vector<PortOffer> ports;
  for (int i = 0; i < 8; ++i) {
    const int rail = (first + i) % 8;
    ports.push_back({.gid = gid_of(fmt::format("::ffff:10.0.{}.{}", rail, host)),
                     .rail = rail,
                     .is_roce = 1,
                     .is_usable = 1,
                     .is_near = i < near});
  }
  return ports;
}

TEST(Pairing, KeepsToRailsAndToNearPorts) {
  using Pair = PortPair;
  EXPECT_THAT(pair_ports(ports_of_host(1, 0, 8), ports_of_host(2, 1, 8), {}),
              ElementsAre(Pair{0, 7}, Pair{1, 0}, Pair{2, 1}, Pair{3, 2}));
  auto lower = ports_of_host(1, 0, 1);
  auto higher = ports_of_host(2, 3, 1);
  EXPECT_THAT(pair_ports(lower, higher, {}), ElementsAre(Pair{0, 0}));
  const auto on_own_rails = ElementsAre(Pair{0, 5}, Pair{3, 0});
  EXPECT_THAT(pair_ports(lower, higher, {.may_cross_rails = false}), on_own_rails);
  higher[0].failed_with = 1;
  EXPECT_THAT(pair_ports(lower, higher, {}), on_own_rails);
  for (PortOffer& port : lower) port.is_roce = 0;
  EXPECT_THAT(pair_ports(lower, higher, {}), IsEmpty());
}

TEST(Pairing, NeverTakesAPortTwiceOrOneThatHasFailed) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::array<std::vector<PortOffer>, 2> hosts;
    for (auto& ports : hosts) {
      ports = ports_of_host(1, int(random() % 8), int(random() % 8 + 1));
      for (PortOffer& port : ports) {
        port.is_usable = random() % 4 != 0;
        port.failed_with = random() % 8 == 0 ? 1U << random() % 8 : 0;
      }
    }
    std::set<size_t> taken;
    for (const auto [lower, higher] : pair_ports(hosts[0], hosts[1], {})) {
      const PortOffer& a = hosts[0][lower];
      const PortOffer& b = hosts[1][higher];
      EXPECT_TRUE(a.is_usable && b.is_usable);
      EXPECT_FALSE((a.failed_with & 1U << higher) || (b.failed_with & 1U << lower));
      EXPECT_TRUE(taken.insert(lower).second && taken.insert(higher + 8).second);
    }
    EXPECT_LE(taken.size(), 2 * kMostRails);
  }
}

}  // namespace
}  // namespace tutti::verbs

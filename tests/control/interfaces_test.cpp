#include "transport/interfaces.h"

#include <arpa/inet.h>

#include "control/job.h"

namespace tutti::test {
namespace {

Interface interface_at(const char* name, const std::string& address) {
  SocketAddress parsed{.is_ipv6 = address.starts_with('[')};
  const std::string ip = parsed.is_ipv6 ? address.substr(1, address.size() - 2) : address;
  inet_pton(parsed.is_ipv6 ? AF_INET6 : AF_INET, ip.c_str(), parsed.ip.data());
  return {name, parsed};
}

std::string chosen(const std::vector<Interface>& all, const char* filter,
                   SocketFamily family = SocketFamily::Any) {
  Settings settings;
  settings.socket_ifname = filter;
  settings.socket_family = family;
  std::string text;
  for (const Interface& each : choose_interfaces(all, settings).interfaces) {
    text += each.name + (each.address.is_ipv6 ? "/6 " : " ");
  }
  return text;
}

TEST(Interfaces, FollowTheFilterAndAvoidBridges) {
  const std::vector all{interface_at("lo", "127.0.0.1"),   interface_at("docker0", "172.17.0.1"),
                        interface_at("eth1", "[fd00::1]"), interface_at("eth1", "[fe80::1]"),
                        interface_at("eth1", "10.0.0.1"),  interface_at("eth10", "10.0.1.1"),
                        interface_at("ib0", "10.1.0.1")};
  EXPECT_EQ(chosen(all, ""), "ib0 eth1 eth10 eth1/6 ");
  EXPECT_EQ(chosen(all, "^docker0"), "ib0 eth1 eth10 eth1/6 ");
  EXPECT_EQ(chosen(all, "eth1", SocketFamily::Ipv4), "eth1 eth10 ");
  EXPECT_EQ(chosen(all, "=eth1", SocketFamily::Ipv4), "eth1 ");
  EXPECT_EQ(chosen(all, "", SocketFamily::Ipv6), "eth1/6 ");
  EXPECT_EQ(chosen(all, "eth10,,ib"), "eth10 ib0 ");
  EXPECT_EQ(chosen(all, "^=eth1,ib0"), "eth10 ");
  EXPECT_EQ(chosen(all, "^eth,ib"), "docker0 ");
  EXPECT_EQ(chosen(all, "lo"), "lo ");
  EXPECT_EQ(chosen(all, "^lo, ^ib,^=eth1"), "eth10 ");
  EXPECT_EQ(chosen(all, "=eth10, =ib0"), "eth10 ib0 ");
  EXPECT_EQ(chosen({{"ib1", all[6].address, false}, all[4]}, ""), "eth1 ib1 ");
  EXPECT_THAT(error_of([&] { chosen(all, "wlan"); }),
              is_error(ncclInvalidUsage, "NCCL_SOCKET_IFNAME=wlan", "ib0 (10.1.0.1)"));
}

TEST(Interfaces, PreferTheSubnetOfTheCommId) {
  std::vector all{interface_at("eth0", "10.0.0.7"), interface_at("eth1", "10.0.1.7")};
  for (Interface& each : all) each.netmask.ip = {255, 255, 255, 0};
  Settings settings;
  for (const auto& [id, first] :
       {std::pair{"10.0.1.1:80", "eth1"}, {"10.0.2.1:80", "eth0"}, {"no port", "eth0"}}) {
    settings.comm_id = id;
    EXPECT_EQ(choose_interfaces(all, settings).interfaces[0].name, first) << id;
  }
}

TEST(CommId, IsAHostAndAPort) {
  EXPECT_THAT(error_of([&] { resolve_comm_id("[fe80::1%lo]:80", SocketFamily::Any); }),
              is_error(ncclInvalidArgument, "link-local"));
  EXPECT_EQ(to_string(resolve_comm_id("10.0.0.1:65535", SocketFamily::Any)), "10.0.0.1:65535");
  EXPECT_EQ(to_string(resolve_comm_id("[::1]:80", SocketFamily::Any)), "[::1]:80");
  for (const char* bad : {"node", ":80", "::1:80", "[::1]", "10.0.0.1:", "10.0.0.1:0",
                          "10.0.0.1:65536", "10.0.0.1:80x", "10.0.0.1:-1"}) {
    EXPECT_THAT(error_of([&] { resolve_comm_id(bad, SocketFamily::Any); }),
                is_error(ncclInvalidArgument, "host:port"));
  }
}

}  // namespace
}  // namespace tutti::test

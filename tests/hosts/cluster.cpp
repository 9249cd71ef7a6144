#include "hosts/cluster.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <thread>

namespace tutti::test {
namespace {

int open_own_network() { return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }

void run_in(int network, const std::function<void()>& action) {
  std::thread([&] {
    ASSERT_EQ(setns(network, CLONE_NEWNET), 0);
    action();
  }).join();
}

}  // namespace

Cluster::Cluster(const Wiring& wiring) {
  if (!enter_own_namespaces(CLONE_NEWNET)) {
    obstacle_ = "This user may not make a network namespace.";
    return;
  }
  bridge_ = open_own_network();
  bool wired = run_ip(
      "link set lo up\nlink add name switch up type bridge mcast_snooping 0\nlink add name spare "
      "up type bridge mcast_snooping 0");
  for (int host = 0; host < wiring.hosts && wired; ++host) wired = add_host(host, wiring);
  if (!wired) obstacle_ = "The ip command is missing, or this kernel lacks bridges, veth or IPv6.";
}

Cluster::~Cluster() {
  for (const int host : hosts_) close(host);
  if (bridge_ >= 0) close(bridge_);
}

bool Cluster::add_host(int host, const Wiring& wiring) {
  if (unshare(CLONE_NEWNET) != 0) return false;
  hosts_.push_back(open_own_network());
  std::string lines;
  if (wiring.docker) {
    // Docker's bridge has a carrier once a container runs.
    lines +=
        "link add name docker0 up type bridge\naddress add 172.17.0.1/16 dev docker0\n"
        "link add name inside up master docker0 type veth peer name container\n"
        "link set container up\n";
  }
  lines += fmt::format("link add name eth0 up type veth peer name port{} netns /proc/{}/fd/{}\n",
                       host, getpid(), bridge_);
  if (wiring.ipv4) lines += fmt::format("address add 10.77.0.{}/24 dev eth0\n", host + 1);
  if (wiring.second_link) {
    lines += fmt::format(
        "link add name eth1 up type veth peer name spare{} netns /proc/{}/fd/{}\n"
        "address add 10.78.0.{}/24 dev eth1\n",
        host, getpid(), bridge_, host + 1);
  }
  if (wiring.ipv6) lines += fmt::format("address add fd77::{}/64 dev eth0 nodad\n", host + 1);
  const bool wired = run_ip(lines + "link set lo up");
  return setns(bridge_, CLONE_NEWNET) == 0 && wired &&
         run_ip(fmt::format("link set port{} up master switch", host)) &&
         (!wiring.second_link || run_ip(fmt::format("link set spare{} up master spare", host)));
}

Placement Cluster::place(tuttiKind_t kind, const std::vector<int>& hosts,
                         Environment settings) const {
  settings.insert(settings.begin(), {"NCCL_SOCKET_IFNAME", ""});
  const auto enter = [this, hosts](int process) {
    const std::string name = fmt::format("node{}", hosts[process]);
    ASSERT_EQ(setns(hosts_[hosts[process]], CLONE_NEWNET), 0);
    ASSERT_EQ(unshare(CLONE_NEWUTS), 0);
    ASSERT_EQ(sethostname(name.data(), name.size()), 0);
  };
  return {.kind = kind, .processes = int(hosts.size()), .environment = settings, .enter = enter};
}

void Cluster::on_host(int host, const std::function<void()>& action) const {
  run_in(hosts_[host], action);
}

void Cluster::on_bridge(const std::function<void()>& action) const { run_in(bridge_, action); }

void Cluster::set_connected(int host, bool connected) const {
  on_bridge([&] {
    ASSERT_TRUE(
        run_ip(fmt::format("link set port{} {}", host, connected ? "master switch" : "nomaster")));
  });
}

}  // namespace tutti::test

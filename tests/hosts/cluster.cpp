#include "hosts/cluster.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <thread>

namespace tutti::test {
namespace {

bool write_text(const char* path, const std::string& text) {
  const int fd = open(path, O_WRONLY | O_CLOEXEC);
  const bool written = write(fd, text.data(), text.size()) == ssize_t(text.size());
  close(fd);
  return written;
}

int open_own_network() { return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }

// Runs lines for `ip` in this thread's network namespace.
bool run_ip(const std::string& lines) {
  const std::string command = "PATH=$PATH:/usr/sbin:/sbin ip -batch - <<END\n" + lines + "\nEND\n";
  return std::system(command.c_str()) == 0;
}

}  // namespace

bool enter_own_namespaces(int sorts) {
  if (unshare(sorts) == 0) return true;
  const std::string user = fmt::format("0 {} 1", geteuid());
  const std::string group = fmt::format("0 {} 1", getegid());
  return unshare(CLONE_NEWUSER | sorts) == 0 && write_text("/proc/self/uid_map", user) &&
         write_text("/proc/self/setgroups", "deny") && write_text("/proc/self/gid_map", group);
}

Cluster::Cluster(const Wiring& wiring) {
  if (!enter_own_namespaces(CLONE_NEWNET)) {
    obstacle_ = "This user may not make a network namespace.";
    return;
  }
  bridge_ = open_own_network();
  bool wired = run_ip("link set lo up\nlink add name switch up type bridge mcast_snooping 0");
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
  if (wiring.ipv6) lines += fmt::format("address add fd77::{}/64 dev eth0 nodad\n", host + 1);
  const bool wired = run_ip(lines + "link set lo up");
  return setns(bridge_, CLONE_NEWNET) == 0 && wired &&
         run_ip(fmt::format("link set port{} up master switch", host));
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

void Cluster::set_connected(int host, bool connected) const {
  std::thread([&] {
    ASSERT_EQ(setns(bridge_, CLONE_NEWNET), 0);
    ASSERT_TRUE(
        run_ip(fmt::format("link set port{} {}", host, connected ? "master switch" : "nomaster")));
  }).join();
}

}  // namespace tutti::test

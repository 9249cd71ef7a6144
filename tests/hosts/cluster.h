// Hosts that are network namespaces, each with the link eth0 to one bridge, and no route elsewhere.
#pragma once

#include <string>
#include <vector>

#include "support/namespaces.h"
#include "support/placement.h"

namespace tutti::test {

struct Wiring {
  int hosts = 2;
  bool ipv4 = true;          // Host 0 is 10.77.0.1.
  bool ipv6 = false;         // Host 0 is fd77::1.
  bool second_link = false;  // Every host has eth1 too, to a second bridge. Host 0 is 10.78.0.1.
  bool docker = false;       // Every host lists first a bridge docker0, with one address for all.
};

class Cluster {
 public:
  // Leaves this process in the bridge's namespace.
  explicit Cluster(const Wiring& wiring);
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;
  ~Cluster();

  // Why there is no cluster, or empty.
  const std::string& obstacle() const { return obstacle_; }
  // A process for each entry, on that host. The hosts are called node0, node1 and so on.
  Placement place(tuttiKind_t kind, const std::vector<int>& hosts, Environment settings = {}) const;
  // Makes the bridge pass the host's packets, or drop them without a word. Works from any host.
  void set_connected(int host, bool connected) const;
  // Both run the action on a thread in that network namespace.
  void on_host(int host, const std::function<void()>& action) const;
  void on_bridge(const std::function<void()>& action) const;

 private:
  bool add_host(int host, const Wiring& wiring);

  int bridge_ = -1;
  std::vector<int> hosts_;
  std::string obstacle_;
};

#define REQUIRE_CLUSTER(cluster) \
  if (!(cluster).obstacle().empty()) GTEST_SKIP() << (cluster).obstacle()

}  // namespace tutti::test

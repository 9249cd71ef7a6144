#include "control/launch/id_desk_place.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "transport/interfaces.h"

namespace tutti::desk {
namespace {

// Below the ephemeral ports, and below torchrun's defaults.
constexpr uint64_t kFirstPort = 20000;
constexpr uint64_t kPortRange = 9000;

std::array<uint16_t, 4> ports_of(const Launch& launch) {
  std::array<uint16_t, 4> ports{};
  for (size_t i = 0; i < ports.size(); ++i) {
    ports[i] = uint16_t(kFirstPort + hash_text(std::to_string(i), job_key_of(launch)) % kPortRange);
  }
  return ports;
}

std::vector<std::string> host_names_of(const Launch& launch) {
  return launch.first_host.empty() ? launch.mpirun_addresses : std::vector{launch.first_host};
}

std::vector<SocketAddress> look_up_hosts(const Launch& launch, const Settings& settings) {
  std::vector<SocketAddress> addresses;
  for (const std::string& name : host_names_of(launch)) {
    try {
      const std::string text = name.starts_with('[') ? name + ":1" : "[" + name + "]:1";
      addresses.push_back(resolve_comm_id(text, settings.socket_family));
    } catch (const Error&) {  // A cluster may publish a name some time after the job starts.
    }
  }
  return addresses;
}

// A container bridge has the same address on every host, so all of them must be this host's.
bool are_all_here(const std::vector<SocketAddress>& addresses) {
  const std::vector<Interface> interfaces = list_interfaces();
  return std::all_of(addresses.begin(), addresses.end(), [&](const SocketAddress& address) {
    return address.is_loopback() ||
           std::any_of(interfaces.begin(), interfaces.end(),
                       [&](const Interface& each) { return each.address.ip == address.ip; });
  });
}

// A host's own name often means loopback to itself, and another address to its peers.
SocketAddress address_to_serve(const std::vector<SocketAddress>& hosts, const Settings& settings) {
  SocketAddress address = hosts.empty() ? SocketAddress{} : hosts.front();
  const bool stays_on_loopback =
      address.is_loopback() &&
      choose_interfaces(list_interfaces(), settings).interfaces.front().address.is_loopback();
  if (!stays_on_loopback) address.ip = {};
  return address;
}

Socket open_local_listener(const Launch& launch) {
  try {
    return Socket::listen_locally(job_key_of(launch));
  } catch (const Error&) {
    if (!Socket::connect_locally(job_key_of(launch))) throw;
    fail(ncclInvalidUsage,
         "rank 0: another process on this host is rank 0 of the same job; give each process its "
         "own rank, and each job its own MASTER_PORT");
  }
}

}  // namespace

uint64_t job_key_of(const Launch& launch) {
  const std::string name =
      launch.is_on_one_host ? fmt::format("{} of user {}", launch.local_job, geteuid())
                            : fmt::format("{} at {}", launch.job, launch.master_port.value_or(0));
  return hash_text(name, hash_text("Tutti's id desk"));
}

Token token_for(const Launch& launch, const Settings& settings) {
  const uint64_t key = job_key_of(launch);
  return {hash_text(settings.secret, key), hash_text(settings.secret, ~key)};
}

Socket open_listener(const Launch& launch, const Settings& settings) {
  if (launch.is_on_one_host) return open_local_listener(launch);
  const std::vector<SocketAddress> hosts = look_up_hosts(launch, settings);
  if (launch.first_host.empty() && !are_all_here(hosts)) {
    fail(ncclInvalidUsage,
         "rank 0: it does not run on mpirun's host, so the others cannot find it; set MASTER_ADDR "
         "to the host of rank 0 for all ranks");
  }
  SocketAddress address = address_to_serve(hosts, settings);
  const auto ports = ports_of(launch);
  for (size_t i = 0;; ++i) {
    try {
      address.port = ports[i];
      return Socket::listen_on(address);
    } catch (const Error&) {
      if (i + 1 == ports.size()) throw;
    }
  }
}

std::vector<SocketAddress> addresses_to_try(const Launch& launch, const Settings& settings) {
  const std::vector<SocketAddress> hosts = look_up_hosts(launch, settings);
  std::vector<SocketAddress> addresses;
  for (const uint16_t port : ports_of(launch)) {
    for (const SocketAddress& host : hosts) addresses.emplace_back(host).port = port;
  }
  return addresses;
}

std::string describe_place(const Launch& launch) {
  if (launch.is_on_one_host) return "on this host";
  const auto ports = ports_of(launch);
  return fmt::format("at {} (port {}, {}, {} or {})", host_names_of(launch).front(), ports[0],
                     ports[1], ports[2], ports[3]);
}

bool is_other_user(const Socket& socket) noexcept {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.fd(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 ||
         peer.uid != geteuid();
}

}  // namespace tutti::desk

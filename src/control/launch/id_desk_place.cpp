#include "control/launch/id_desk_place.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "control/messages/secret.h"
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
  return std::all_of(addresses.begin(), addresses.end(),
                     [&](const SocketAddress& address) { return is_own(address, interfaces); });
}

}  // namespace

uint64_t job_key_of(const Launch& launch) {
  const std::string name =
      launch.is_on_one_host ? fmt::format("{} of user {}", launch.local_job, geteuid())
                            : fmt::format("{} at {}", launch.job, launch.master_port.value_or(0));
  return hash_text(name, hash_text("Tutti's id desk"));
}

Token token_for(const Launch& launch, const Settings& settings) {
  // There the kernel says who is at the other end.
  Settings chosen = settings;
  if (launch.is_on_one_host && settings.secret.empty()) chosen.secret = kNoSecret;
  return token_of_secret(fmt::format("desk {}", job_key_of(launch)), chosen);
}

Listeners open_listeners(Doorway& doorway, const Launch& launch, const Settings& settings) {
  const std::vector<SocketAddress> hosts = look_up_hosts(launch, settings);
  if (launch.first_host.empty() && !are_all_here(hosts)) {
    fail(ncclInvalidUsage,
         "rank 0: it does not run on mpirun's host, so the others cannot find it; set MASTER_ADDR "
         "to the host of rank 0 for all ranks");
  }
  std::vector<SocketAddress> addresses = addresses_behind_name(hosts, settings);
  const auto ports = ports_of(launch);
  for (size_t i = 0;; ++i) {
    try {
      for (SocketAddress& address : addresses) address.port = ports[i];
      // The first one tells whether the port is free.
      const Listeners first = doorway.listen_on({addresses.front()});
      return doorway.listen_on(addresses);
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

}  // namespace tutti::desk

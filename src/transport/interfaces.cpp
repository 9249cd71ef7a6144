#include "transport/interfaces.h"

#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <memory>
#include <tuple>

#include "base/error.h"
#include "base/settings_forms.h"
#include "base/standard_descriptors.h"
#include "topology/nearest.h"

namespace tutti {
namespace {

enum class Reach { Network, Bridge, Loopback };

Reach reach_of(const Interface& interface) {
  if (interface.address.is_loopback()) return Reach::Loopback;
  return topology::is_container_network(interface.name) ? Reach::Bridge : Reach::Network;
}

// The place in NCCL_SOCKET_IFNAME's list of the first entry that allows the name.
// Users often repeat the list's marks before each entry, as in ^lo,^docker.
std::optional<int> place_in_filter(std::string_view name, std::string_view filter) {
  if (filter.empty()) return 0;
  const bool excludes = filter.starts_with('^');
  if (excludes) filter.remove_prefix(1);
  const bool all_are_exact = filter.starts_with('=');
  int place = 0;
  for (std::string_view entry : split_list(filter)) {
    if (excludes && entry.starts_with('^')) entry.remove_prefix(1);
    const bool is_exact = all_are_exact || entry.starts_with('=');
    if (entry.starts_with('=')) entry.remove_prefix(1);
    if (!entry.empty() && (is_exact ? name == entry : name.starts_with(entry))) {
      return excludes ? std::nullopt : std::optional(place);
    }
    ++place;
  }
  return excludes ? std::optional(0) : std::nullopt;
}

bool is_allowed(const Interface& interface, const Settings& settings) {
  const SocketAddress& address = interface.address;
  const SocketFamily family = address.is_ipv6 ? SocketFamily::Ipv6 : SocketFamily::Ipv4;
  // An IPv6 link-local address needs the dialler's interface, which it cannot know.
  return !(address.is_ipv6 && address.is_link_local()) &&
         (settings.socket_family == SocketFamily::Any || settings.socket_family == family) &&
         place_in_filter(interface.name, settings.socket_ifname).has_value();
}

std::optional<SocketAddress> address_of_comm_id(const Settings& settings) {
  if (settings.comm_id.empty()) return std::nullopt;
  try {
    return resolve_comm_id(settings.comm_id, settings.socket_family);
  } catch (const Error&) {
    return std::nullopt;  // Those who meet there report it.
  }
}

bool has_in_subnet(const Interface& interface, const std::optional<SocketAddress>& other) {
  if (!other || other->is_ipv6 != interface.address.is_ipv6) return false;
  for (size_t i = 0; i < other->ip.size(); ++i) {
    if (((other->ip[i] ^ interface.address.ip[i]) & interface.netmask.ip[i]) != 0) return false;
  }
  return true;
}

[[noreturn]] void refuse_interfaces(const std::vector<Interface>& all, const Settings& settings) {
  std::string present;
  for (const Interface& interface : all) {
    present += fmt::format("{}{} ({})", present.empty() ? "" : ", ", interface.name,
                           ip_text(interface.address));
  }
  fail(ncclInvalidUsage,
       "no network interface that is up fits NCCL_SOCKET_IFNAME={} and NCCL_SOCKET_FAMILY; this "
       "host has {}",
       settings.socket_ifname, present.empty() ? "none: run ip link set lo up" : present);
}

std::string reason_for(Reach reach, const Settings& settings) {
  if (!settings.socket_ifname.empty()) {
    return "allowed by NCCL_SOCKET_IFNAME=" + settings.socket_ifname;
  }
  if (reach == Reach::Network) return "up, and neither a container bridge nor loopback";
  return reach == Reach::Bridge ? "only container bridges are up" : "only loopback is up";
}

}  // namespace

std::vector<Interface> list_interfaces() {
  ifaddrs* first = nullptr;
  const StandardDescriptorGuard guard;
  while (getifaddrs(&first) != 0) {
    if (errno != EINTR) fail_with_errno("listing network interfaces");
  }
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const auto address = from_sockaddr(entry->ifa_addr);
    if (address && (entry->ifa_flags & IFF_UP) != 0) {
      interfaces.push_back({entry->ifa_name, *address, (entry->ifa_flags & IFF_RUNNING) != 0,
                            from_sockaddr(entry->ifa_netmask).value_or(SocketAddress{})});
    }
  }
  return interfaces;
}

InterfaceChoice choose_interfaces(std::vector<Interface> interfaces, const Settings& settings) {
  const auto allowed = [&](const Interface& each) { return is_allowed(each, settings); };
  if (std::none_of(interfaces.begin(), interfaces.end(), allowed)) {
    refuse_interfaces(interfaces, settings);
  }
  std::erase_if(interfaces, [&](const Interface& each) { return !allowed(each); });

  const std::optional<SocketAddress> root = address_of_comm_id(settings);
  const auto order = [&](const Interface& each) {
    const bool is_ipv6 = each.address.is_ipv6;
    const bool is_infiniband = each.name.starts_with("ib");
    return std::tuple(*place_in_filter(each.name, settings.socket_ifname), reach_of(each),
                      !each.has_carrier, each.address.is_link_local(), !is_infiniband || is_ipv6,
                      !has_in_subnet(each, root), is_ipv6, !is_infiniband);
  };
  std::stable_sort(interfaces.begin(), interfaces.end(),
                   [&](const Interface& a, const Interface& b) { return order(a) < order(b); });
  const Reach best = reach_of(interfaces.front());
  std::erase_if(interfaces, [&](const Interface& each) { return reach_of(each) > best; });
  interfaces.resize(
      std::min(interfaces.size(), best == Reach::Loopback ? 1 : kMaxCandidateAddresses));
  return {std::move(interfaces), reason_for(best, settings)};
}

bool is_own(const SocketAddress& address, const std::vector<Interface>& interfaces) noexcept {
  return address.is_loopback() ||
         std::any_of(interfaces.begin(), interfaces.end(),
                     [&](const Interface& each) { return each.address.ip == address.ip; });
}

std::vector<SocketAddress> addresses_behind_name(const std::vector<SocketAddress>& resolved,
                                                 const Settings& settings) {
  const std::vector<Interface> interfaces = list_interfaces();
  std::vector<SocketAddress> addresses;
  const auto add = [&](SocketAddress address) {
    address.port = 0;
    if (std::ranges::find(addresses, address) == addresses.end()) addresses.push_back(address);
  };
  for (const SocketAddress& address : resolved) {
    if (is_own(address, interfaces)) add(address);
  }
  if (std::ranges::all_of(addresses, &SocketAddress::is_loopback)) {
    for (const Interface& each : choose_interfaces(interfaces, settings).interfaces) {
      add(each.address);
    }
  }
  return addresses;
}

}  // namespace tutti

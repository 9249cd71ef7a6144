// Network interfaces and RDMA ports.
#include <net/if.h>
#include <sys/ioctl.h>

#include <memory>

#include "base/error.h"
#include "base/fd.h"
#include "common/units.h"
#include "doctor/system.h"
#include "transport/interfaces.h"

namespace tutti::cli::doctor {
namespace {

// Unlike /sys, this answers for the process's own network namespace.
std::optional<ifreq> ask_interface(const std::string& name, unsigned long question) {
  const Fd socket(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  return ioctl(socket.get(), question, &request) == 0 ? std::optional(request) : std::nullopt;
}

Check check_choice(const InterfaceChoice& choice, Facts& facts) {
  const Interface& best = choice.interfaces.front();
  if (const auto answer = ask_interface(best.name, SIOCGIFMTU)) {
    facts["mtu"] = std::to_string(answer->ifr_mtu);
  }
  const std::string message = fmt::format("{} is chosen ({})", best.name, choice.reason);
  if (best.address.is_loopback()) {
    return {Status::Note, "interfaces", message + ", which no other host can reach",
            "for several hosts, bring an interface up and name it in NCCL_SOCKET_IFNAME"};
  }
  const auto flags = ask_interface(best.name, SIOCGIFFLAGS);
  if (flags && (flags->ifr_flags & IFF_RUNNING) == 0) {
    return {Status::Problem, "interfaces", message + ", but it has no link",
            "check its cable and switch port, or name another in NCCL_SOCKET_IFNAME"};
  }
  return {Status::Ok, "interfaces", message};
}

}  // namespace

Check check_interfaces(const Settings& settings, Facts& facts) {
  try {
    return check_choice(choose_interfaces(list_interfaces(), settings), facts);
  } catch (const Error& error) {
    return {Status::Problem, "interfaces", error.what(),
            "name one of this host's interfaces in NCCL_SOCKET_IFNAME, or unset it"};
  }
}

Checks check_rdma(const std::vector<RdmaPort>& ports) {
  if (ports.empty()) return {{Status::Ok, "rdma", "there is no RDMA device"}};
  Checks checks;
  if (const std::string active = describe_active_ports(ports); !active.empty()) {
    checks.push_back(
        {Status::Note, "rdma",
         fmt::format("active ports: {}. Tutti uses them only through a network plugin", active),
         advise_on_plugin(ports)});
  }
  std::vector<std::string> idle;
  for (const RdmaPort& port : ports) {
    if (!port.is_active) idle.push_back(port.name);
  }
  if (!idle.empty()) {
    checks.push_back({Status::Note, "rdma", "ports that are not active: " + list_words(idle),
                      "if they should be, run ibstat, and check the cable and the subnet manager"});
  }
  return checks;
}

}  // namespace tutti::cli::doctor

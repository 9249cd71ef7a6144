// Network interfaces.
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

}  // namespace tutti::cli::doctor

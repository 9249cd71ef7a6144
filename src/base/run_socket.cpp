#include "base/run_socket.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>

#include "base/error.h"
#include "base/standard_descriptors.h"

namespace tutti {
namespace {

// An abstract name, padded with zeros, so that no file is left behind.
sockaddr_un run_socket_address(const char* name) noexcept {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  fmt::format_to_n(&address.sun_path[1], sizeof(address.sun_path) - 1, "tutti-run-{}", name);
  return address;
}

Fd open_datagram_socket() noexcept {
  return open_descriptor(
      [] { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
}

}  // namespace

Fd open_run_socket(const std::string& name) {
  const sockaddr_un address = run_socket_address(name.c_str());
  Fd opened = open_datagram_socket();
  if (!opened ||
      bind(opened.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0) {
    fail_with_errno("opening a socket for the library's report");
  }
  return opened;
}

void report_to_run_socket() noexcept {
  const char* name = std::getenv(kRunSocketVariable);
  if (name == nullptr) return;
  const sockaddr_un address = run_socket_address(name);
  sendto(open_datagram_socket().get(), "1", 1, MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

}  // namespace tutti

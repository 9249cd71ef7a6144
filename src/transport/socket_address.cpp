#include "transport/socket_address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <charconv>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/standard_descriptors.h"

namespace tutti {
namespace {

struct HostAndPort {
  std::string host;
  uint16_t port = 0;
};

std::optional<HostAndPort> split_host_and_port(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (host.find_first_of(":[]") != std::string_view::npos) {
    return std::nullopt;
  }
  uint16_t port = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + colon + 1, end, port);
  if (host.empty() || parsed.ec != std::errc{} || parsed.ptr != end || port == 0) {
    return std::nullopt;
  }
  return HostAndPort{std::string(host), port};
}

}  // namespace

bool SocketAddress::is_loopback() const noexcept {
  return is_ipv6 ? std::memcmp(ip.data(), &in6addr_loopback, ip.size()) == 0 : ip[0] == 127;
}

bool SocketAddress::is_link_local() const noexcept {
  return is_ipv6 ? ip[0] == 0xfe && (ip[1] & 0xc0) == 0x80 : ip[0] == 169 && ip[1] == 254;
}

std::optional<SocketAddress> from_sockaddr(const sockaddr* address) noexcept {
  SocketAddress result;
  if (address != nullptr && address->sa_family == AF_INET) {
    sockaddr_in ipv4{};
    std::memcpy(&ipv4, address, sizeof ipv4);
    std::memcpy(result.ip.data(), &ipv4.sin_addr, sizeof ipv4.sin_addr);
    result.port = ntohs(ipv4.sin_port);
    return result;
  }
  if (address != nullptr && address->sa_family == AF_INET6) {
    sockaddr_in6 ipv6{};
    std::memcpy(&ipv6, address, sizeof ipv6);
    std::memcpy(result.ip.data(), &ipv6.sin6_addr, sizeof ipv6.sin6_addr);
    result.port = ntohs(ipv6.sin6_port);
    result.is_ipv6 = true;
    return result;
  }
  return std::nullopt;
}

socklen_t to_sockaddr(const SocketAddress& address, sockaddr_storage& storage) noexcept {
  if (address.is_ipv6) {
    sockaddr_in6 ipv6{};
    ipv6.sin6_family = AF_INET6;
    ipv6.sin6_port = htons(address.port);
    std::memcpy(&ipv6.sin6_addr, address.ip.data(), sizeof ipv6.sin6_addr);
    std::memcpy(&storage, &ipv6, sizeof ipv6);
    return sizeof ipv6;
  }
  sockaddr_in ipv4{};
  ipv4.sin_family = AF_INET;
  ipv4.sin_port = htons(address.port);
  std::memcpy(&ipv4.sin_addr, address.ip.data(), sizeof ipv4.sin_addr);
  std::memcpy(&storage, &ipv4, sizeof ipv4);
  return sizeof ipv4;
}

std::string ip_text(const SocketAddress& address) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(address.is_ipv6 ? AF_INET6 : AF_INET, address.ip.data(), text.data(), text.size());
  return text.data();
}

std::string to_string(const SocketAddress& address) {
  return address.is_ipv6 ? fmt::format("[{}]:{}", ip_text(address), address.port)
                         : fmt::format("{}:{}", ip_text(address), address.port);
}

SocketAddress resolve_comm_id(std::string_view text, SocketFamily family) {
  const auto parts = split_host_and_port(text);
  if (!parts) {
    fail(ncclInvalidArgument,
         "NCCL_COMM_ID={} is no address; write host:port or [ipv6]:port, with a port from 1 to "
         "65535",
         text);
  }
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  if (family != SocketFamily::Any)
    hints.ai_family = family == SocketFamily::Ipv4 ? AF_INET : AF_INET6;
  addrinfo* found = nullptr;
  const StandardDescriptorGuard guard;
  const int status = getaddrinfo(parts->host.c_str(), nullptr, &hints, &found);
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);

  // Resolvers order their answers by local rules, yet every host must pick the same one.
  std::optional<SocketAddress> best;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    const auto address = from_sockaddr(entry->ai_addr);
    if (address && address->is_ipv6 && address->is_link_local()) continue;
    if (address && (!best || (best->is_ipv6 && !address->is_ipv6))) best = address;
  }
  if (!best) {
    fail(ncclInvalidArgument, "NCCL_COMM_ID={}: cannot look up {}: {}", text, parts->host,
         status != 0 ? gai_strerror(status)
                     : "it is link-local IPv6, which Tutti does not use; give another address");
  }
  best->port = parts->port;
  return *best;
}

}  // namespace tutti

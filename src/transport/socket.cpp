#include "transport/socket.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/un.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/memory_reserve.h"
#include "base/standard_descriptors.h"

namespace tutti {
namespace {

constexpr int kBacklog = 1 << 16;  // The kernel lowers it to net.core.somaxconn.
// TCP sizes its own buffers, and a size that is set would stop that. A Unix socket does not.
constexpr int kLocalBufferBytes = 512 * 1024;
// The most that Linux allows. Running out of them only breaks the connection, and decides nothing.
constexpr int kKeepAliveProbes = 127;

struct OpenSockets {
  std::mutex mutex;
  std::set<int> descriptors;
  std::atomic<unsigned> generation{0};
};

OpenSockets& open_sockets() {
  // Never destroyed: the control thread may run while the process exits.
  static OpenSockets* const sockets = [] {
    const ReserveAccess reserve;
    pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                   [] {
                     OpenSockets& inherited = open_sockets();
                     for (const int fd : inherited.descriptors) ::close(fd);
                     inherited.descriptors.clear();
                     ++inherited.generation;
                     inherited.mutex.unlock();
                   });
    return new OpenSockets;
  }();
  return *sockets;
}

void set_option(int fd, int level, int name, int value) noexcept {
  setsockopt(fd, level, name, &value, sizeof value);
}

socklen_t to_local_sockaddr(uint64_t name, sockaddr_un& address) noexcept {
  address.sun_family = AF_UNIX;
  const int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "tutti-%016llx",
                              static_cast<unsigned long long>(name));
  return socklen_t(offsetof(sockaddr_un, sun_path) + 1 + size_t(length));
}

bool bind_and_listen(const Socket& socket, const void* address, socklen_t length) noexcept {
  return socket && bind(socket.fd(), static_cast<const sockaddr*>(address), length) == 0 &&
         listen(socket.fd(), kBacklog) == 0;
}

template <typename Query>
std::optional<SocketAddress> query_address(int fd, Query query) noexcept {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  return query(fd, address, &length) == 0 ? from_sockaddr(address) : std::nullopt;
}

// One buffer, and room for one descriptor.
struct Envelope {
  Envelope(const std::byte* data, size_t bytes, bool with_descriptor)
      : buffer{const_cast<std::byte*>(data), bytes} {
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
    if (with_descriptor) {
      header.msg_control = control.data();
      header.msg_controllen = CMSG_LEN(sizeof(int));
    }
  }

  iovec buffer;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{};
};

msghdr header_for(std::span<const iovec> parts) noexcept {
  msghdr header{};
  header.msg_iov = const_cast<iovec*>(parts.data());
  header.msg_iovlen = parts.size();
  return header;
}

template <typename Move>
Transfer transfer_once(Move move) noexcept {
  for (;;) {
    const ssize_t moved = move();
    if (moved > 0) return {size_t(moved), 0};
    if (moved == 0) return {0, ECONNRESET};
    if (errno != EINTR) return {0, errno == EAGAIN ? 0 : errno};
  }
}

}  // namespace

unsigned fork_generation() noexcept { return open_sockets().generation; }

template <typename Open>
Socket Socket::adopt(bool is_tcp, Open open) noexcept {
  OpenSockets& sockets = open_sockets();
  const std::lock_guard lock(sockets.mutex);
  Socket socket;
  socket.fd_ = open_descriptor(open).release();
  if (!socket) return socket;
  socket.is_tcp_ = is_tcp;
  socket.generation_ = sockets.generation;
  try {
    sockets.descriptors.insert(socket.fd_);
  } catch (const std::bad_alloc&) {
    ::close(std::exchange(socket.fd_, -1));
    errno = ENOMEM;
    return socket;
  }
  if (is_tcp) set_option(socket.fd_, IPPROTO_TCP, TCP_NODELAY, 1);
  return socket;
}

Socket Socket::open_stream(int family) noexcept {
  return adopt(family != AF_UNIX,
               [&] { return ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
}

Socket& Socket::operator=(Socket&& other) noexcept {
  close();
  fd_ = std::exchange(other.fd_, -1);
  is_tcp_ = other.is_tcp_;
  generation_ = other.generation_;
  return *this;
}

void Socket::close() noexcept {
  if (fd_ < 0) return;
  const int saved_errno = errno;
  OpenSockets& sockets = open_sockets();
  const std::lock_guard lock(sockets.mutex);
  if (generation_ == sockets.generation) {
    sockets.descriptors.erase(fd_);
    // Another thread's poll() would keep the socket, and its port, alive past close().
    shutdown(fd_, SHUT_RDWR);
    ::close(fd_);
  }
  fd_ = -1;
  errno = saved_errno;
}

Socket Socket::listen_on(const SocketAddress& address) {
  sockaddr_storage storage{};
  const socklen_t length = to_sockaddr(address, storage);
  const std::string action = "listening on " + to_string(address);
  Socket socket = open_stream(storage.ss_family);
  if (socket && address.port != 0) set_option(socket.fd_, SOL_SOCKET, SO_REUSEADDR, 1);
  if (!bind_and_listen(socket, &storage, length)) fail_with_errno(action);
  return socket;
}

Socket Socket::listen_locally(uint64_t name) {
  sockaddr_un address{};
  const socklen_t length = to_local_sockaddr(name, address);
  Socket socket = open_stream(AF_UNIX);
  if (!bind_and_listen(socket, &address, length)) fail_with_errno("listening on a Unix socket");
  return socket;
}

Socket Socket::start_connecting(const void* address, socklen_t length) && noexcept {
  if (fd_ >= 0 && connect(fd_, static_cast<const sockaddr*>(address), length) != 0 &&
      errno != EINPROGRESS) {
    close();
  }
  return std::move(*this);
}

Socket Socket::connect_to(const SocketAddress& address) noexcept {
  sockaddr_storage storage{};
  const socklen_t length = to_sockaddr(address, storage);
  return open_stream(storage.ss_family).start_connecting(&storage, length);
}

Socket Socket::connect_locally(uint64_t name) noexcept {
  sockaddr_un address{};
  const socklen_t length = to_local_sockaddr(name, address);
  return open_stream(AF_UNIX).start_connecting(&address, length);
}

Socket Socket::accept() const noexcept {
  return adopt(is_tcp_,
               [&] { return accept4(fd_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

std::optional<SocketAddress> Socket::own_address() const noexcept {
  return query_address(fd_, getsockname);
}

std::optional<SocketAddress> Socket::peer_address() const noexcept {
  return query_address(fd_, getpeername);
}

bool Socket::is_with_another_user() const noexcept {
  if (is_tcp_) return false;
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(fd_, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 || peer.uid != geteuid();
}

void Socket::keep_alive(double probe_seconds) const noexcept {
  if (!is_tcp_ || fd_ < 0) return;
  const int interval = int(std::clamp(probe_seconds, 1.0, 3600.0));
  set_option(fd_, IPPROTO_TCP, TCP_KEEPIDLE, interval);
  set_option(fd_, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  set_option(fd_, IPPROTO_TCP, TCP_KEEPCNT, kKeepAliveProbes);
  set_option(fd_, SOL_SOCKET, SO_KEEPALIVE, probe_seconds > 0 ? 1 : 0);
}

void Socket::prepare_for_data() const noexcept {
  if (!is_tcp_) set_option(fd_, SOL_SOCKET, SO_SNDBUF, kLocalBufferBytes);
}

SocketState Socket::state() const noexcept {
  tcp_info info{};
  socklen_t length = sizeof info;
  if (!is_tcp_ || fd_ < 0 || getsockopt(fd_, IPPROTO_TCP, TCP_INFO, &info, &length) != 0) return {};
  const bool is_broken = info.tcpi_state == TCP_CLOSE;
  const bool repeats = !is_broken && (info.tcpi_retransmits > 0 || info.tcpi_probes > 0);
  return {info.tcpi_state == TCP_CLOSE_WAIT, is_broken,
          repeats ? info.tcpi_last_ack_recv / 1e3 : 0};
}

size_t Socket::queued_bytes(unsigned long request) const noexcept {
  int bytes = 0;
  return is_tcp_ && ioctl(fd_, request, &bytes) == 0 ? size_t(bytes) : 0;
}

size_t Socket::unacknowledged_bytes() const noexcept { return queued_bytes(SIOCOUTQ); }
size_t Socket::unsent_bytes() const noexcept { return queued_bytes(SIOCOUTQNSD); }
size_t Socket::unread_bytes() const noexcept { return queued_bytes(SIOCINQ); }

Transfer Socket::send(std::span<const std::byte> bytes, int descriptor) const noexcept {
  const bool with_descriptor = descriptor >= 0 && !is_tcp_;
  Envelope envelope(bytes.data(), bytes.size(), with_descriptor);
  if (cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof descriptor);
    std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  }
  return transfer_once([&] { return sendmsg(fd_, &envelope.header, MSG_NOSIGNAL); });
}

Transfer Socket::receive(std::span<std::byte> bytes, Fd* descriptor) const noexcept {
  const bool with_descriptor = descriptor != nullptr && !is_tcp_;
  std::optional<StandardDescriptorGuard> guard;
  if (with_descriptor) guard.emplace();
  Envelope envelope(bytes.data(), bytes.size(), with_descriptor);
  const Transfer result =
      transfer_once([&] { return recvmsg(fd_, &envelope.header, MSG_CMSG_CLOEXEC); });
  const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
  if (result.bytes > 0 && descriptor != nullptr && rights != nullptr &&
      rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof(int))) {
    int received = -1;
    std::memcpy(&received, CMSG_DATA(rights), sizeof received);
    *descriptor = Fd(received);
  }
  return result;
}

Transfer Socket::send_parts(std::span<const iovec> parts) const noexcept {
  const msghdr header = header_for(parts);
  return transfer_once([&] { return sendmsg(fd_, &header, MSG_NOSIGNAL); });
}

Transfer Socket::receive_parts(std::span<const iovec> parts) const noexcept {
  if (parts.size() == 1) {
    return transfer_once([&] { return recv(fd_, parts[0].iov_base, parts[0].iov_len, 0); });
  }
  msghdr header = header_for(parts);
  return transfer_once([&] { return recvmsg(fd_, &header, 0); });
}

}  // namespace tutti

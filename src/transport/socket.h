// Stream sockets that never block, raise no SIGPIPE and hide EINTR.
#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <span>
#include <utility>

#include "base/error.h"
#include "base/fd.h"
#include "transport/socket_address.h"

namespace tutti {

// Rises by one in the child of each fork.
unsigned fork_generation() noexcept;

// The outcome of one send or receive. No bytes and no error means "try again later".
struct Transfer {
  size_t bytes = 0;
  int error = 0;  // An errno value; the end of the stream reads as ECONNRESET.
};

// Whether an error of a socket lies with this process or its host, and not with the peer or the
// path.
inline bool is_local_failure(int error) noexcept {
  return is_shortage(error) || error == EPERM || error == EACCES || error == ENOSYS ||
         error == EFAULT || error == EBADF || error == ENOTSOCK;
}

// What the kernel knows of a TCP connection.
struct SocketState {
  bool is_closed_by_peer = false;
  bool is_broken = false;  // It was reset, or one of TCP's timers gave it up.
  // While the kernel repeats a segment or a probe, the time since the peer's last answered; else 0.
  double seconds_unanswered = 0;
};

// A forked child closes its copies of all sockets, so peers always see a process's death.
class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept { *this = std::move(other); }
  Socket& operator=(Socket&& other) noexcept;
  ~Socket() { close(); }

  // These throw. A local name is a number in the abstract Unix namespace, which leaves no file.
  static Socket listen_on(const SocketAddress& address);
  static Socket listen_locally(uint64_t name);

  // These give an empty socket and set errno on failure. A connection may still be under way.
  static Socket connect_to(const SocketAddress& address) noexcept;
  static Socket connect_locally(uint64_t name) noexcept;
  Socket accept() const noexcept;

  explicit operator bool() const noexcept { return fd_ >= 0; }
  int fd() const noexcept { return fd_; }
  void close() noexcept;

  // Both give nothing for a local socket.
  std::optional<SocketAddress> own_address() const noexcept;
  std::optional<SocketAddress> peer_address() const noexcept;

  bool is_tcp() const noexcept { return is_tcp_; }
  // Any user may take or call a local socket's name. False for TCP, where the kernel cannot tell.
  bool is_with_another_user() const noexcept;

  // Has the kernel probe an idle connection, so that state() shows a silent peer. 0 turns that off.
  void keep_alive(double probe_seconds) const noexcept;
  void prepare_for_data() const noexcept;

  // These are for TCP, and give zeros otherwise.
  SocketState state() const noexcept;
  size_t unacknowledged_bytes() const noexcept;
  size_t unsent_bytes() const noexcept;
  size_t unread_bytes() const noexcept;

  // A descriptor travels with the first byte, on a local socket only.
  Transfer send(std::span<const std::byte> bytes, int descriptor = -1) const noexcept;
  Transfer receive(std::span<std::byte> bytes, Fd* descriptor = nullptr) const noexcept;
  Transfer send_parts(std::span<const iovec> parts) const noexcept;
  Transfer receive_parts(std::span<const iovec> parts) const noexcept;

 private:
  template <typename Open>
  static Socket adopt(bool is_tcp, Open open) noexcept;
  static Socket open_stream(int family) noexcept;
  size_t queued_bytes(unsigned long request) const noexcept;
  Socket start_connecting(const void* address, socklen_t length) && noexcept;

  int fd_ = -1;
  bool is_tcp_ = false;
  unsigned generation_ = 0;
};

}  // namespace tutti

#include "status/metrics_port.h"

#include <poll.h>

#include "common/input_error.h"
#include "common/units.h"
#include "control/activity.h"

namespace tutti::cli::status {
namespace {

constexpr size_t kMostRequestBytes = 16 << 10;
// A caller that stalls holds the next one up for no longer.
constexpr Nanoseconds kTimeToAsk = 2 * kSecond;
constexpr Nanoseconds kTimeToRead = 10 * kSecond;
constexpr Nanoseconds kLookForEndEvery = 2 * kSecond;

bool becomes_ready(const Socket& socket, short events, Nanoseconds deadline) {
  pollfd entry{socket.fd(), events, 0};
  const Nanoseconds left = deadline - nanoseconds_now();
  return left > 0 && poll(&entry, 1, int(left / 1'000'000) + 1) > 0;
}

std::optional<std::string> read_request(const Socket& caller) {
  const Nanoseconds deadline = nanoseconds_now() + kTimeToAsk;
  std::string request;
  while (request.find("\r\n\r\n") == std::string::npos) {
    if (request.size() > kMostRequestBytes || !becomes_ready(caller, POLLIN, deadline))
      return std::nullopt;
    std::array<char, 4096> part{};
    const Transfer got = caller.receive(std::as_writable_bytes(std::span(part)));
    if (got.error != 0) return std::nullopt;
    request.append(part.data(), got.bytes);
  }
  return request;
}

void respond(const Socket& caller, const char* status, const std::string& body) {
  const std::string response = fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
      status, body.size(), body);
  const Nanoseconds deadline = nanoseconds_now() + kTimeToRead;
  for (auto rest = std::as_bytes(std::span(response));
       !rest.empty() && becomes_ready(caller, POLLOUT, deadline);) {
    const Transfer sent = caller.send(rest);
    if (sent.error != 0) return;
    rest = rest.subspan(sent.bytes);
  }
}

}  // namespace

SocketAddress parse_listen_address(std::string_view text) {
  const size_t colon = text.rfind(':');
  const int port = parse_integer(text.substr(colon + 1), 1, UINT16_MAX);
  if (colon == std::string_view::npos) return {false, {127, 0, 0, 1}, uint16_t(port)};
  try {
    return resolve_comm_id(text, SocketFamily{});
  } catch (const Error&) {
    refuse("'{}' is no address; give a port such as 9400, or 0.0.0.0:9400 to let other hosts in",
           text);
  }
}

Socket open_metrics_port(const SocketAddress& address) try {
  return Socket::listen_on(address);
} catch (const Error& error) {
  refuse("{}; give --listen a free port, on an address of this host", error.what());
}

void serve_metrics(const Socket& listener, const std::function<bool()>& goes_on,
                   const std::function<std::optional<std::string>()>& metrics) {
  for (;;) {
    while (!becomes_ready(listener, POLLIN, nanoseconds_now() + kLookForEndEvery)) {
      if (!goes_on()) return;
    }
    const Socket caller = listener.accept();
    const std::optional<std::string> request = caller ? read_request(caller) : std::nullopt;
    if (!request) continue;
    if (!request->starts_with("GET /metrics ") && !request->starts_with("GET /metrics?")) {
      respond(caller, "404 Not Found", "The figures are at /metrics.\n");
    } else if (const std::optional<std::string> text = metrics()) {
      respond(caller, "200 OK", *text);
    } else {
      return respond(caller, "503 Service Unavailable", "The job has ended.\n");
    }
  }
}

}  // namespace tutti::cli::status

// Just enough HTTP for Prometheus to fetch /metrics.
#pragma once

#include <functional>

#include "transport/socket.h"

namespace tutti::cli::status {

// "9400" is a port on loopback. Otherwise "HOST:PORT" or "[IPV6]:PORT".
SocketAddress parse_listen_address(std::string_view text);

Socket open_metrics_port(const SocketAddress& address);

// Answers one request after another, until `metrics` gives nothing or `goes_on` says no.
void serve_metrics(const Socket& listener, const std::function<bool()>& goes_on,
                   const std::function<std::optional<std::string>()>& metrics);

}  // namespace tutti::cli::status

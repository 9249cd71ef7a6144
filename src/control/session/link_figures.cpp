#include "control/session/link_figures.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <map>

namespace tutti {
namespace {

constexpr size_t kMostLinksReported = 32;
// A connection that carries less than this part of a peer's bytes says little about their speed.
constexpr uint64_t kLeastShareOfLink = 32;

// Linux's tcp_info, which the C library's headers cut short.
struct ConnectionFacts {
  std::array<std::byte, 120> before;
  uint64_t bytes_acked;
  std::array<std::byte, 20> between;
  uint32_t min_rtt_microseconds;
  std::array<uint32_t, 2> data_segments;
  uint64_t delivery_rate;
};
static_assert(offsetof(ConnectionFacts, delivery_rate) == 160);

}  // namespace

std::vector<LinkFigures> measure_links(const Seat& seat) {
  std::map<int, std::vector<ConnectionFacts>> by_peer;
  for (const Seat::Connection& connection : seat.connections) {
    ConnectionFacts facts{};
    socklen_t bytes = sizeof facts;
    getsockopt(connection.fd, IPPROTO_TCP, TCP_INFO, &facts, &bytes);
    if (facts.delivery_rate != 0) by_peer[connection.peer].push_back(facts);
  }
  std::vector<LinkFigures> links;
  for (const auto& [peer, connections] : by_peer) {
    LinkFigures link{peer, 0, 0, INT64_MAX};
    for (const ConnectionFacts& facts : connections) link.bytes += facts.bytes_acked;
    for (const ConnectionFacts& facts : connections) {
      if (facts.bytes_acked < link.bytes / kLeastShareOfLink) continue;
      link.bytes_per_second += facts.delivery_rate;
      link.round_trip = std::min(link.round_trip, Nanoseconds{facts.min_rtt_microseconds} * 1000);
    }
    if (link.bytes_per_second != 0) links.push_back(link);
  }
  std::ranges::stable_sort(links, std::greater(), &LinkFigures::bytes);
  links.resize(std::min(links.size(), kMostLinksReported));
  return links;
}

}  // namespace tutti

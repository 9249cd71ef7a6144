#include "control/session/connection_meter.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <map>

namespace tutti {
namespace {

constexpr size_t kMostLinksReported = 32;
constexpr uint64_t kFewestRateSamples = 7;
constexpr Nanoseconds kLongestDisuse = 15 * kSecond;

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

void ConnectionMeter::take_sample(int fd, Nanoseconds now) noexcept {
  ConnectionFacts facts{};
  socklen_t bytes = sizeof facts;
  getsockopt(fd, IPPROTO_TCP, TCP_INFO, &facts, &bytes);
  if (facts.delivery_rate == 0 || facts.bytes_acked == latest_.bytes) return;
  if (facts.bytes_acked < latest_.bytes) *this = {};  // Another socket has taken its place.
  latest_ = {now, facts.bytes_acked};
  if (samples_ % rates_.size() == 0) {
    oldest_ = samples_ == 0 ? latest_ : middle_;
    middle_ = latest_;
  }
  rates_[samples_++ % rates_.size()] = float(facts.delivery_rate);
  round_trip_ = Nanoseconds{facts.min_rtt_microseconds} * 1000;
}

std::optional<LinkFigures> ConnectionMeter::figures(int peer, Nanoseconds now) const noexcept {
  if (samples_ < kFewestRateSamples || now - latest_.time > kLongestDisuse) return std::nullopt;
  auto rates = rates_;
  const size_t count = std::min<size_t>(samples_, rates.size());
  std::nth_element(rates.begin(), rates.begin() + count / 2, rates.begin() + count);
  const double traffic = double(latest_.bytes - oldest_.bytes) / to_seconds(now - oldest_.time);
  return LinkFigures{peer, uint64_t(traffic), uint64_t(rates[count / 2]), round_trip_};
}

std::vector<LinkFigures> join_connections(const std::vector<LinkFigures>& connections) {
  // The connections to one peer run side by side, but one that is seldom used adds no speed.
  constexpr uint64_t kLeastShareOfBusiest = 4;
  std::map<int, uint64_t> busiest;
  for (const LinkFigures& each : connections) {
    busiest[each.peer] = std::max(busiest[each.peer], each.traffic);
  }
  std::map<int, LinkFigures> by_peer;
  for (const LinkFigures& each : connections) {
    if (each.traffic < busiest[each.peer] / kLeastShareOfBusiest) continue;
    const auto [link, is_first] = by_peer.try_emplace(each.peer, each);
    if (is_first) continue;
    link->second = {each.peer, link->second.traffic + each.traffic, link->second.speed + each.speed,
                    std::min(link->second.round_trip, each.round_trip)};
  }
  std::vector<LinkFigures> links;
  for (const auto& [peer, link] : by_peer) links.push_back(link);
  std::ranges::stable_sort(links, std::greater(), &LinkFigures::traffic);
  links.resize(std::min(links.size(), kMostLinksReported));
  return links;
}

}  // namespace tutti

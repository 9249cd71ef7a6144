#include "status/slow_links.h"

#include <algorithm>
#include <ranges>

#include "common/units.h"
#include "control/messages/wording.h"
#include "status/figures.h"

namespace tutti::cli::status {
namespace {

constexpr double kLeastSlowdown = 4;
constexpr double kLeastLinkLoss = 0.2;
constexpr double kComparableLoss = 0.25;  // As a share of the worst link's.
// One host must be at an end of this part of the slow links. Otherwise the network is to blame.
constexpr double kLeastShareOfSlowLinks = 0.85;

struct Edge {
  // The share of the time that its traffic would take over such a link.
  double share_over(const LinkFigures& way) const {
    const double latencies = double(recent.calls) * double(way.round_trip) / 2;
    return latencies / double(recent.length) + double(link.traffic) / double(way.speed);
  }
  // The share of the sender's time that a good link would save.
  double loss(const LinkFigures& good) const {
    return std::min(share_over(link) - share_over(good), share_in_calls(recent));
  }

  int from;
  LinkFigures link;
  Period recent;
  uint64_t from_host, to_host;
};

std::vector<Edge> edges_between_hosts(const Communicator& communicator) {
  const auto host_of = [&](int rank) {
    const auto found = communicator.ranks.find(rank);
    return found == communicator.ranks.end() ? 0 : found->second.member.host_key;
  };
  std::vector<Edge> edges;
  for (const auto& [rank, activity] : communicator.activity) {
    const Period recent = sum_of(activity.windows[1]);
    for (const LinkFigures& link : activity.links) {
      if (recent.calls == 0 || recent.length <= 0 || link.speed == 0 || host_of(link.peer) == 0 ||
          host_of(link.peer) == host_of(rank)) {
        continue;
      }
      edges.push_back({rank, link, recent, host_of(rank), host_of(link.peer)});
    }
  }
  return edges;
}

// The upper quartile, since one slow host in three has a part in two thirds of all links.
LinkFigures good_link(std::vector<Edge> edges) {
  const auto quartile = edges.begin() + std::ssize(edges) / 4;
  LinkFigures good;
  std::ranges::nth_element(edges, quartile, std::greater(),
                           [](const Edge& each) { return each.link.speed; });
  good.speed = quartile->link.speed;
  std::ranges::nth_element(edges, quartile, std::less(),
                           [](const Edge& each) { return each.link.round_trip; });
  good.round_trip = quartile->link.round_trip;
  return good;
}

// Of two hosts that are in as many, the sender.
std::optional<uint64_t> common_host(const std::vector<Edge>& edges) {
  std::map<uint64_t, std::pair<size_t, size_t>> counts;
  for (const Edge& edge : edges) {
    ++counts[edge.from_host].first;
    ++counts[edge.from_host].second;
    ++counts[edge.to_host].first;
  }
  const auto most =
      std::ranges::max_element(counts, {}, [](const auto& each) { return each.second; });
  if (double(most->second.first) < kLeastShareOfSlowLinks * double(edges.size()))
    return std::nullopt;
  return most->first;
}

std::string describe_link(const LinkFigures& link) {
  return fmt::format("{} with a round trip of {}", format_rate(double(link.speed)),
                     format_time(to_seconds(link.round_trip)));
}

}  // namespace

std::optional<Finding> find_slow_link(const Communicator& communicator) {
  std::vector<Edge> edges = edges_between_hosts(communicator);
  if (edges.empty()) return std::nullopt;
  const LinkFigures good = good_link(edges);
  const auto is_slow = [&](const Edge& edge) {
    return edge.share_over(edge.link) >= kLeastSlowdown * edge.share_over(good) &&
           edge.loss(good) >= kLeastLinkLoss;
  };
  const Edge worst = std::ranges::max(
      edges, {}, [&](const Edge& edge) { return is_slow(edge) ? edge.loss(good) : 0; });
  if (!is_slow(worst)) return std::nullopt;

  // Links that are nearly as bad count too, or one of many alike would be named by chance.
  std::erase_if(edges, [&](const Edge& edge) {
    return edge.loss(good) < kComparableLoss * worst.loss(good);
  });
  const std::optional<uint64_t> host = common_host(edges);
  if (!host || (worst.from_host != host && worst.to_host != host)) return std::nullopt;
  std::set<int> ranks;
  for (const Edge& edge : edges | std::views::filter(is_slow)) {
    if (edge.from_host == host) ranks.insert(edge.from);
    if (edge.to_host == host) ranks.insert(edge.link.peer);
  }

  const Delay delay = delay_of("link", worst.loss(good), worst.recent);
  Finding finding{"straggler", false, communicator.id, "", {}, {}, delay};
  finding.text =
      fmt::format("the others wait for {}, whose link is slow, {}",
                  list_ranks(std::vector(ranks.begin(), ranks.end())), describe_delay(delay));
  finding.details.push_back(
      fmt::format("rank {} sends to rank {} at {}, where a good link of this job has {}",
                  worst.from, worst.link.peer, describe_link(worst.link), describe_link(good)));
  for (const int rank : ranks) {
    finding.suspects.push_back({communicator.id, rank, communicator.report_on(rank).member});
  }
  return finding;
}

}  // namespace tutti::cli::status

#include "control/setup/survey.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "control/setup/survey_log.h"
#include "schedule/algorithms.h"
#include "topology/discovery.h"
#include "topology/routes.h"

namespace tutti {
namespace {

using BusIdText = std::array<char, 20>;

// What a rank makes of its own host. Ranks may see different machines, from different containers,
// so each speaks only for itself, and all put the layout together from the same words.
struct RankView {
  std::array<uint16_t, topology::kMostRings> place_in_ring{};
  uint64_t forbidden_peers = 0;
  uint16_t rings = 1;
  uint16_t nics = 1;
  Wiring wiring = Wiring::Full;
  bool peers_use_nvlink = true;
  std::array<char, 2> padding{};
};

std::vector<std::string> gather_bus_ids(Session& session, std::string_view own) {
  BusIdText text{};
  topology::parse_bus_id(own).value_or(std::string(own)).copy(text.data(), text.size() - 1);
  std::vector<std::string> ids;
  for (const BusIdText& each : session.all_gather(text)) ids.emplace_back(each.data());
  return ids;
}

RankView view_from(const topology::HostRoutes& routes, algorithms::Seat seat) {
  RankView view{.rings = uint16_t(routes.rings.size()),
                .nics = uint16_t(routes.nics),
                .wiring = routes.wiring,
                .peers_use_nvlink = routes.peers_use_nvlink};
  for (int ring = 0; ring < topology::kMostRings; ++ring) {
    const std::vector<int> order = topology::ring_on_host(routes, ring, seat.host);
    view.place_in_ring[ring] =
        uint16_t(std::find(order.begin(), order.end(), seat.index) - order.begin());
  }
  const std::vector<topology::Access>& access = routes.access[seat.index];
  for (size_t peer = 0; peer < std::min<size_t>(access.size(), 64); ++peer) {
    if (access[peer].staged_because != nullptr) view.forbidden_peers |= uint64_t{1} << peer;
  }
  return view;
}

void put_together(Layout& layout, const algorithms::Hosts& hosts,
                  const std::vector<RankView>& views) {
  int rings = topology::kMostRings;
  layout.nics = views[0].nics;
  for (const RankView& view : views) {
    rings = std::min<int>(rings, view.rings);
    layout.nics = std::min<int>(layout.nics, view.nics);
    layout.wiring = std::max(layout.wiring, view.wiring);
    layout.peers_use_nvlink &= view.peers_use_nvlink;
    layout.forbidden_peers.push_back(view.forbidden_peers);
  }
  layout.rings.resize(size_t(rings));
  for (std::vector<int> members : hosts) {
    for (int ring = 0; ring < rings; ++ring) {
      std::sort(members.begin(), members.end(), [&](int a, int b) {
        return std::pair(views[a].place_in_ring[ring], a) <
               std::pair(views[b].place_in_ring[ring], b);
      });
      layout.rings[ring].insert(layout.rings[ring].end(), members.begin(), members.end());
    }
  }
}

// Shows what costs little to find out, or what the log's reader has asked for.
void skip_survey(const Settings& settings, bool is_device) {
  const bool is_wanted = log::enabled(log::Subsystem::Graph);
  if (is_wanted) return log_machine(*topology::this_machine(settings));
  if (!settings.topology_file.empty()) {
    if (const auto machine = topology::described_machine(settings)) log_machine(*machine);
  }
  log::info(log::Subsystem::Init, "Topology: routes need no survey, as {}",
            is_device ? "each host uses one GPU" : "ranks use host memory");
}

}  // namespace

void arrange_layout(Session& session, Layout& layout, const Settings& settings,
                    std::string_view gpu_bus_id) {
  layout = {.host_of_rank = std::move(layout.host_of_rank),
            .real_host_of_rank = std::move(layout.real_host_of_rank)};
  const algorithms::Hosts hosts = algorithms::group_by_host(layout);
  const algorithms::Seat seat = algorithms::seat_of(hosts, session.rank());
  log_hosts(session, hosts, seat);
  const bool is_device = !gpu_bus_id.empty();
  if (!is_device || int(hosts.size()) == session.size()) return skip_survey(settings, is_device);

  const std::vector<std::string> ids = gather_bus_ids(session, gpu_bus_id);
  const auto has_several_gpus = [&](const std::vector<int>& members) {
    return std::any_of(members.begin(), members.end(),
                       [&](int rank) { return ids[rank] != ids[members[0]]; });
  };
  if (std::none_of(hosts.begin(), hosts.end(), has_several_gpus))
    return skip_survey(settings, true);

  std::vector<std::string> gpus;
  for (const int rank : hosts[seat.host]) gpus.push_back(ids[rank]);
  const auto machine = topology::this_machine(settings);
  const topology::HostRoutes routes =
      topology::plan_routes(*machine, gpus, settings, hosts.size() > 1);
  log_machine(*machine);
  log_own_routes(*machine, routes, hosts[seat.host], seat.index);
  put_together(layout, hosts, session.all_gather(view_from(routes, seat)));
}

}  // namespace tutti

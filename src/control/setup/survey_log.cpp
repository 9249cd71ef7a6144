#include "control/setup/survey_log.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/log.h"
#include "control/messages/wording.h"
#include "topology/describe.h"

namespace tutti {
namespace {

constexpr log::Subsystem kRouteLines = log::Subsystem::Init | log::Subsystem::Graph;

// What is the same on all ranks is shown by the first, and by the others only on request.
log::Subsystem shared_lines(int rank, log::Subsystem subsystem) {
  return rank == 0 ? subsystem | log::Subsystem::Init : subsystem;
}

int channels_in_use(const Tuner& tuner) {
  int most = 1;
  for (int kind = 0; kind < kScheduledCollectiveCount; ++kind) {
    for (const Choice& choice : tuner.choices(Collective(kind))) {
      most = std::max(most, choice.channels);
    }
  }
  return most;
}

std::string spell_ring(const std::vector<int>& ring) {
  constexpr size_t kMostListed = 256;
  std::string text;
  for (size_t i = 0; i < std::min(ring.size(), kMostListed); ++i)
    text += fmt::format(" {}", ring[i]);
  return ring.size() > kMostListed ? text + " ..." : text;
}

std::string spell_tree(TreeLinks links, int rank) {
  links.children.resize(std::max<size_t>(links.children.size(), 3), -1);
  std::string text;
  for (const int child : links.children)
    text += fmt::format("{}{}", text.empty() ? "" : "/", child);
  return fmt::format("{}->{}->{}", text, rank, links.parent);
}

// The network logs its own hops, when it first uses them.
void log_hop_within_host(int channel, int rank, int next, const Fabric& fabric) {
  const std::vector<int>& host_of = fabric.layout.host_of_rank;
  if (host_of[rank] != host_of[next]) return;
  const auto index_of = [&](int of) {
    return std::count(host_of.begin(), host_of.begin() + of, host_of[of]);
  };
  const std::vector<uint64_t>& forbidden = fabric.layout.forbidden_peers;
  const bool is_staged = forbidden.empty() ? fabric.medium == Medium::StagedGpus
                                           : (forbidden[rank] >> (index_of(next) % 64) & 1) != 0;
  const bool uses_host_memory = is_staged || fabric.medium == Medium::CpuMemory;
  log::info(kRouteLines, "Channel {:02}{} : {}[{}] -> {}[{}] via {}", channel,
            uses_host_memory ? "" : "/0", rank, index_of(rank), next, index_of(next),
            uses_host_memory ? "SHM/direct" : "P2P/IPC");
}

std::string spell_range(const SizeRange& range, bool has_chunks) {
  const Choice& choice = range.choice;
  std::string text =
      range.up_to_bytes == SIZE_MAX ? "above" : fmt::format("up to {} Bytes", range.up_to_bytes);
  text += fmt::format(" -> Algo {} proto {} channels {}", name_of(choice.algorithm),
                      name_of(choice.protocol), choice.channels);
  return has_chunks ? fmt::format("{} chunk {}", text, choice.chunk_bytes) : text;
}

}  // namespace

void log_hosts(const Session& session, const algorithms::Hosts& hosts, algorithms::Seat seat) {
  if (!log::enabled(kRouteLines)) return;
  const std::vector<int>& members = hosts[seat.host];
  log::info(kRouteLines, "Topology: rank {} nRanks {} nNodes {} localRanks {} localRank {} ({})",
            session.rank(), session.size(), hosts.size(), members.size(), seat.index,
            list_ranks(members));
}

void log_machine(const topology::Machine& machine) {
  if (!log::enabled(kRouteLines)) return;
  log::info(kRouteLines, "Topology: {}", topology::summary_of(machine));
  for (const std::string& note : machine.notes) log::info(kRouteLines, "Topology: {}", note);
  if (!log::enabled(log::Subsystem::Graph)) return;
  log::info(log::Subsystem::Graph, "=== System ===");
  for (const std::string& line : topology::outline_of(machine)) {
    log::info(log::Subsystem::Graph, "{}", line);
  }
  log::info(log::Subsystem::Graph, "==========================================");
}

void log_own_routes(const topology::Machine& machine, const topology::HostRoutes& routes,
                    std::span<const int> members, int index) {
  if (!log::enabled(kRouteLines)) return;
  if (const topology::Device* nic = machine.find(routes.nic_of_rank[index])) {
    log::info(kRouteLines, "Topology: the NIC nearest to rank {} is {} {}", members[index],
              routes.nic_of_rank[index], nic->name);
  }
  std::map<std::pair<topology::Path, std::string_view>, std::vector<int>> staged;
  for (size_t peer = 0; peer < members.size(); ++peer) {
    const topology::Access& access = routes.access[index][peer];
    if (access.staged_because != nullptr) {
      staged[{access.path, access.staged_because}].push_back(members[peer]);
    }
  }
  for (const auto& [cause, peers] : staged) {
    log::info(kRouteLines | log::Subsystem::P2p,
              "Topology: rank {} reaches {} (path {}) through host memory, as {}", members[index],
              list_ranks(peers), name_of(cause.first), cause.second);
  }
}

void log_channels(int rank, const Fabric& fabric, const Tuner& tuner) {
  if (!log::enabled(kRouteLines)) return;
  const int channels = channels_in_use(tuner);
  std::string trees;
  for (int channel = 0; channel < channels; ++channel) {
    const std::vector<int> ring = ring_of(fabric.layout, channel);
    const size_t place = std::find(ring.begin(), ring.end(), rank) - ring.begin();
    const int next = ring[(place + 1) % ring.size()];
    if (rank == 0)
      log::info(kRouteLines, "Channel {:02}/{:02} :{}", channel, channels, spell_ring(ring));
    log::info(log::Subsystem::Graph, "Ring {:02} : {} -> {} -> {}", channel,
              ring[(place + ring.size() - 1) % ring.size()], rank, next);
    log_hop_within_host(channel, rank, next, fabric);
    int number = 2 * channel;
    for (const TreeLinks& links : trees_of(fabric.layout, rank, channel)) {
      trees += fmt::format(" [{}] {}", number++, spell_tree(links, rank));
    }
  }
  log::info(kRouteLines, "Trees{}", trees);
  log::info(kRouteLines, "{} coll channels, 0 collnet channels, 0 nvls channels", channels);
}

void log_choices(int rank, const Tuner& tuner) {
  const log::Subsystem lines = shared_lines(rank, log::Subsystem::Tuning);
  if (!log::enabled(lines)) return;
  const Cluster& cluster = tuner.cluster();
  if (cluster.hosts > 1) {
    log::info(lines, "Tuning: for a network of {:.1f} us, {:.1f} us per message and {:.3f} GB/s",
              cluster.network.latency * 1e6, cluster.network.gap * 1e6,
              cluster.network.bandwidth / 1e9);
  }
  for (const std::string& reason : tuner.rules().reasons) log::info(lines, "Tuning: {}", reason);
  const ChoiceTable& table = tuner.table();
  for (const CallClass calls : kCallClasses) {
    if (calls.order_matters && table[calls] == table[{calls.kind}]) continue;
    std::string text;
    for (const SizeRange& range : table[calls]) {
      text += (text.empty() ? "" : "; ") + spell_range(range, cluster.hosts > 1);
    }
    log::info(lines, "Tuning: {}{} {}", name_of(calls.kind),
              calls.order_matters ? " of floating-point sums" : "", text);
  }
}

void log_overruling(int rank, std::string_view source, const Tuner& tuner,
                    const ChoiceTable& before, const ChoiceTable& after) {
  for (const CallClass calls : kCallClasses) {
    if (!tuner.rules().calls[calls].keeps_order) continue;
    // Calls that may take any order show what the source asked for.
    const SizeRanges& asked = after[{calls.kind}];
    const auto is_overruled = [&](const SizeRange& range) {
      return !tuner.rules().calls[calls].allowed[size_t(range.choice.algorithm)] &&
             look_up(before[{calls.kind}], range.up_to_bytes) != range.choice;
    };
    if (std::none_of(asked.begin(), asked.end(), is_overruled)) continue;
    log::info(shared_lines(rank, log::Subsystem::Tuning), "Tuning: {}",
              overruling(source, name_of(calls.kind)));
  }
}

void log_choice_of_call(Collective kind, size_t segment_bytes, const Choice& choice) noexcept {
  const std::string_view name = name_of(choice.algorithm);
  std::array<char, 32> capitals{};
  std::transform(name.begin(), name.end(), capitals.begin(), ::toupper);
  log::info(log::Subsystem::Tuning, "{}: {} Bytes -> Algo {} proto {} channel{{Lo..Hi}}={{0..{}}}",
            name_of(kind), segment_bytes, capitals.data(),
            choice.protocol == Protocol::Simple ? "SIMPLE" : name_of(choice.protocol),
            choice.channels - 1);
}

}  // namespace tutti

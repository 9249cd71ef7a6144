#include "topology/routes.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "topology/cycles.h"
#include "topology/nearest.h"

namespace tutti::topology {
namespace {

class RoutePlanner {
 public:
  RoutePlanner(const Machine& machine, std::span<const std::string> gpu_of_rank,
               const Settings& settings)
      : machine_(machine), gpu_of_rank_(gpu_of_rank), settings_(settings) {
    const auto add = [&](const std::string& id) {
      const bool is_used =
          std::find(gpu_of_rank.begin(), gpu_of_rank.end(), id) != gpu_of_rank.end();
      if (is_used && index_of(id) == gpus_.size()) gpus_.push_back(id);
    };
    for (const std::string& id : machine.all_of(Device::Kind::Gpu)) add(id);
    for (const std::string& id : gpu_of_rank) add(id);
    for (const std::string& from : gpus_) {
      std::vector<Access>& row = access_.emplace_back();
      for (const std::string& to : gpus_) row.push_back(access_between(from, to));
    }
    find_nics();
  }

  HostRoutes plan(bool among_hosts) const {
    HostRoutes routes;
    for (const std::string& from : gpu_of_rank_) {
      const size_t gpu = index_of(from);
      std::vector<Access>& row = routes.access.emplace_back();
      for (const std::string& to : gpu_of_rank_) row.push_back(access_[gpu][index_of(to)]);
      routes.nic_of_rank.push_back(nics_[gpu].id);
    }
    judge_wiring(routes);
    const std::vector<Cycle> cycles = find_cycles();
    for (const Cycle& cycle : among_hosts ? open_towards_nics(cycles) : cycles) {
      routes.rings.push_back(ranks_along(cycle, int(routes.rings.size())));
    }
    routes.nics = int(std::set(routes.nic_of_rank.begin(), routes.nic_of_rank.end()).size());
    return routes;
  }

 private:
  struct Exit {
    std::string id;
    Path path = Path::Sys;
  };

  size_t index_of(const std::string& gpu) const {
    return size_t(std::find(gpus_.begin(), gpus_.end(), gpu) - gpus_.begin());
  }

  Access access_between(const std::string& a, const std::string& b) const {
    const Path path = path_between(machine_, a, b);
    if (path == Path::Loc) return {path};
    if (settings_.p2p_disable) return {path, "NCCL_P2P_DISABLE is set"};
    const Device* first = machine_.find(a);
    const Device* second = machine_.find(b);
    const bool is_known = first != nullptr && second != nullptr;
    if (is_known && (first->refused_peers.contains(b) || second->refused_peers.contains(a))) {
      return {path, "the driver gives these GPUs no peer access"};
    }
    if (path <= farthest_peers()) return {path};
    if (!machine_.knows_nvlinks && settings_.p2p_level != PathLevel::Loc) {
      return {path,
              "NVML is missing, so no NVLink is known; NCCL_P2P_LEVEL=SYS allows peer access"};
    }
    return {path, settings_.p2p_level
                      ? "it is beyond NCCL_P2P_LEVEL"
                      : "peer access through a CPU is slow; NCCL_P2P_LEVEL=SYS allows it"};
  }

  // NCCL's rule: peer traffic goes through a CPU only for a lone pair of GPUs on an AMD one.
  Path farthest_peers() const {
    if (settings_.p2p_level) return farthest_path(*settings_.p2p_level);
    return machine_.cpu_vendor == kAmdVendor && gpus_.size() <= 2 ? Path::Sys : Path::Pxb;
  }

  void find_nics() {
    const std::vector<std::string> nics = data_nics(machine_);
    nics_.resize(gpus_.size());
    for (size_t gpu = 0; gpu < gpus_.size() && !nics.empty(); ++gpu) {
      const NearestNics nearest = nearest_among(machine_, gpus_[gpu], nics);
      nics_[gpu] = {nics[nearest.indices[0]], nearest.path};
    }
  }

  void judge_wiring(HostRoutes& routes) const {
    bool has_staging = false;
    bool has_nvlink = false;
    for (const std::vector<Access>& row : access_) {
      for (const Access& access : row) {
        const bool is_staged = access.staged_because != nullptr;
        has_staging |= is_staged;
        has_nvlink |= !is_staged && access.path == Path::Nvl;
        routes.peers_use_nvlink &= is_staged || access.path <= Path::Nvl;
      }
    }
    // Two GPUs have only one way between them, whatever the algorithm.
    if (has_staging && gpus_.size() > 2) {
      routes.wiring = has_nvlink ? Wiring::PartialMesh : Wiring::Pcie;
    }
  }

  // Counted in the narrowest of them.
  Matrix direct_nvlinks() const {
    std::vector<std::tuple<size_t, size_t, double>> links;
    double narrowest = INFINITY;
    for (size_t a = 0; a < gpus_.size(); ++a) {
      const Device* device = machine_.find(gpus_[a]);
      if (device == nullptr) continue;
      for (const auto& [end, rate] : device->nvlinks) {
        const size_t b = index_of(end);
        if (b == gpus_.size() || b == a || access_[a][b].staged_because != nullptr) continue;
        links.emplace_back(a, b, rate);
        narrowest = std::min(narrowest, rate);
      }
    }
    Matrix counts(gpus_.size(), std::vector<int>(gpus_.size()));
    for (const auto& [a, b, rate] : links) {
      counts[a][b] = counts[b][a] = int(std::min(std::round(rate / narrowest), double(kMostRings)));
    }
    return counts;
  }

  // Each kind of hop costs more than several of the kind before.
  int cost_of_hop(int from, int to) const {
    const Access& access = access_[from][to];
    return (access.staged_because != nullptr ? 4 : 1) << (2 * int(access.path));
  }

  std::vector<Cycle> find_cycles() const {
    std::vector<Cycle> cycles;
    for (Cycle cycle : disjoint_cycles(direct_nvlinks(), gpus_.size() > 2 ? kMostRings / 2 : 0)) {
      cycles.push_back(cycle);
      std::reverse(cycle.begin() + 1, cycle.end());  // An NVLink carries as much each way.
      cycles.push_back(cycle);
    }
    if (!cycles.empty()) return cycles;
    Matrix costs(gpus_.size());
    for (int from = 0; from < int(gpus_.size()); ++from) {
      for (int to = 0; to < int(gpus_.size()); ++to) costs[from].push_back(cost_of_hop(from, to));
    }
    return {cheap_cycle(costs)};
  }

  // Cuts each ring where NICs and GPUs have been used least, and then at its slowest hop.
  std::vector<Cycle> open_towards_nics(const std::vector<Cycle>& cycles) const {
    std::map<std::string, int> exits;  // By the id of a NIC or GPU.
    std::vector<Cycle> opened;
    for (size_t ring = 0; ring < kMostRings; ++ring) {
      Cycle cycle = cycles[ring % cycles.size()];
      const auto badness = [&](size_t entry) {
        const int in = cycle[entry];
        const int out = cycle[(entry + cycle.size() - 1) % cycle.size()];
        const int far_ends = (nics_[in].path == Path::Sys) + (nics_[out].path == Path::Sys);
        return std::tuple(far_ends, exits[nics_[out].id], exits[gpus_[out]], -cost_of_hop(out, in));
      };
      size_t best = 0;
      for (size_t entry = 1; entry < cycle.size(); ++entry) {
        if (badness(entry) < badness(best)) best = entry;
      }
      std::rotate(cycle.begin(), cycle.begin() + ptrdiff_t(best), cycle.end());
      ++exits[nics_[cycle.back()].id];
      ++exits[gpus_[cycle.back()]];
      opened.push_back(std::move(cycle));
    }
    return opened;
  }

  // Ranks that share a GPU follow each other, and take turns at being first.
  std::vector<int> ranks_along(const Cycle& cycle, int turn) const {
    std::vector<int> ranks;
    for (const int gpu : cycle) {
      const ptrdiff_t start = std::ssize(ranks);
      for (int rank = 0; rank < int(gpu_of_rank_.size()); ++rank) {
        if (gpu_of_rank_[rank] == gpus_[gpu]) ranks.push_back(rank);
      }
      const auto first = ranks.begin() + start;
      std::rotate(first, first + turn % (ranks.end() - first), ranks.end());
    }
    return ranks;
  }

  const Machine& machine_;
  std::span<const std::string> gpu_of_rank_;
  const Settings& settings_;
  std::vector<std::string> gpus_;  // Each once, in the order of the PCIe trees.
  std::vector<std::vector<Access>> access_;
  std::vector<Exit> nics_;
};

}  // namespace

HostRoutes plan_routes(const Machine& machine, std::span<const std::string> gpus,
                       const Settings& settings, bool among_hosts) {
  return RoutePlanner(machine, gpus, settings).plan(among_hosts);
}

std::vector<int> ring_on_host(const HostRoutes& routes, int ring, int host) {
  std::vector<int> ranks = routes.rings[size_t(ring) % routes.rings.size()];
  if (host % 2 == 1) std::reverse(ranks.begin(), ranks.end());
  return ranks;
}

}  // namespace tutti::topology

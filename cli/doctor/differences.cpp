#include "doctor/differences.h"

#include <algorithm>
#include <set>

#include "base/settings_table.h"
#include "common/units.h"
#include "control/messages/wording.h"

namespace tutti::cli::doctor {
namespace {

struct Camp {
  std::optional<std::string> value;
  std::vector<int> ranks = {};
  std::set<int> hosts = {};
};

// The largest first; among equals, that of the lowest rank.
std::vector<Camp> camps_over(const std::string& name, const std::vector<Witness>& witnesses) {
  std::vector<Camp> camps;
  std::map<std::optional<std::string>, size_t> places;
  for (const Witness& witness : witnesses) {
    const auto fact = witness.facts.find(name);
    const auto value = fact == witness.facts.end() ? std::nullopt : std::optional(fact->second);
    const size_t place = places.emplace(value, camps.size()).first->second;
    if (place == camps.size()) camps.push_back({value});
    camps[place].ranks.push_back(witness.rank);
    camps[place].hosts.insert(witness.host);
  }
  std::stable_sort(camps.begin(), camps.end(),
                   [](const Camp& a, const Camp& b) { return a.ranks.size() > b.ranks.size(); });
  return camps;
}

// Calls describe(name, odd, usual).
template <typename Describe>
Checks find_differences(const std::vector<Witness>& witnesses, Describe describe) {
  constexpr size_t kMostOddValues = 8;
  std::set<std::string> names;
  for (const Witness& witness : witnesses) {
    for (const auto& fact : witness.facts) names.insert(fact.first);
  }
  Checks checks;
  for (const std::string& name : names) {
    const std::vector<Camp> camps = camps_over(name, witnesses);
    for (size_t odd = 1; odd < std::min(camps.size(), kMostOddValues + 1); ++odd) {
      checks.push_back(describe(name, camps[odd], camps.front()));
      checks.back().hosts.assign(camps[odd].hosts.begin(), camps[odd].hosts.end());
    }
  }
  return checks;
}

Check describe_version(const std::string& name, const Camp& odd, const Camp& usual) {
  const bool is_harmless = name == "kernel";
  const bool is_hardware = name.starts_with("gpu") || name == "rdma";
  const char* fix = "install the same version on every host";
  if (is_hardware) fix = "look for a device that has failed (nvidia-smi, ibstat), or is hidden";
  if (name == "mtu") fix = "give all hosts one MTU, with ip link set NAME mtu SIZE";
  return {is_harmless ? Status::Note : Status::Problem, "versions",
          fmt::format("{} is {}, but {} on {}", name, odd.value.value_or("absent"),
                      usual.value.value_or("absent"), counted(usual.hosts.size(), "other host")),
          fix};
}

bool must_be_alike(const std::string& name) {
  // These have no row, or one that each rank reads for itself, yet decide how ranks talk.
  for (const char* other : {"TUTTI_DEVICE", "NCCL_COMM_ID", "NCCL_SOCKET_FAMILY", "NCCL_NET",
                            "NCCL_IB_DISABLE", "NCCL_NVLS_ENABLE", "NCCL_COLLNET_ENABLE"}) {
    if (name == other) return true;
  }
  const SettingRow* row = find_setting(name);
  return row != nullptr && row->scope == SettingScope::Communicator;
}

Check describe_setting(const std::string& name, const Camp& odd, const Camp& usual) {
  const bool is_fatal = must_be_alike(name);
  return {
      is_fatal ? Status::Problem : Status::Note, "settings",
      fmt::format("{} is {} on {}, but {} on {}", name, odd.value.value_or("unset"),
                  list_ranks(odd.ranks), usual.value.value_or("unset"), list_ranks(usual.ranks)),
      fmt::format("{}give it one value everywhere; on that host, tutti config {} shows its source",
                  is_fatal ? "" : "unless this is meant, ", name)};
}

}  // namespace

Checks compare_versions(const std::vector<Witness>& hosts) {
  Checks checks = find_differences(hosts, describe_version);
  if (checks.empty() && hosts.size() > 1) {
    checks.push_back({Status::Ok, "versions",
                      fmt::format("software and devices are alike on {} hosts", hosts.size())});
  }
  return checks;
}

Checks compare_settings(const std::vector<Witness>& processes) {
  Checks checks = find_differences(processes, describe_setting);
  if (checks.empty() && processes.size() > 1) {
    checks.push_back({Status::Ok, "settings", fmt::format("alike on {} ranks", processes.size())});
  }
  return checks;
}

}  // namespace tutti::cli::doctor

#include "support/team.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "support/options.h"

namespace tutti::test {

Team::Team(tuttiKind_t kind, bool blocking, std::vector<int> members,
           std::vector<std::string> hosts, Environment settings)
    : kind_(kind),
      blocking_(blocking),
      members_(std::move(members)),
      hosts_(std::move(hosts)),
      settings_(std::move(settings)) {}

std::vector<Team> Team::divide(const std::vector<int>& colors, const std::vector<int>& keys) const {
  std::map<int, std::multimap<int, int>> ranks_by_color_and_key;
  for (int i = 0; i < size(); ++i) {
    if (colors[i] == NCCL_SPLIT_NOCOLOR) continue;
    ranks_by_color_and_key[colors[i]].emplace(keys[i], members_[i]);
  }
  std::vector<Team> parts;
  for (const auto& [color, ranks_by_key] : ranks_by_color_and_key) {
    std::vector<int> members;
    for (const auto& [key, rank] : ranks_by_key) members.push_back(rank);
    parts.push_back(with_members(members));
  }
  return parts;
}

int Team::position_of(int rank) const {
  const auto found = std::find(members_.begin(), members_.end(), rank);
  return found == members_.end() ? -1 : int(found - members_.begin());
}

ncclComm_t Team::handle(const Rank& rank) const {
  const auto found = handles_.find(rank.number());
  return found == handles_.end() ? nullptr : found->second;
}

int Team::first_on_host_of(int position) const {
  int first = 0;
  while (host_of(first) != host_of(position)) ++first;
  return first;
}

bool Team::keeps_order() const {
  const Environment::value_type given_up{"TUTTI_DETERMINISTIC", "0"};
  return std::find(settings_.begin(), settings_.end(), given_up) == settings_.end();
}

Operation Team::made_predictable(Operation operation) const {
  const Format& format = format_of(operation.type);
  const bool selects = operation.op == Operator::Max || operation.op == Operator::Min;
  if (!traits_of(operation.verb).reduces || !format.is_float() || selects || keeps_order()) {
    return operation;
  }
  if (operation.values == Values::Constant) return operation;  // The caller picks an exact level.
  const bool holds_every_sum = uint64_t(size()) <= uint64_t{2} << format.mantissa_bits();
  if (holds_every_sum && operation.reads_back == 0) {
    operation.values = Values::Exact;
  } else {
    operation.op = Operator::Max;
  }
  return operation;
}

std::string Team::describe() const {
  std::string text = fmt::format("{} ranks", size());
  for (const auto& [name, value] : settings_) text += fmt::format(" {}={}", name, value);
  return text;
}

ncclResult_t Team::settle(ncclResult_t result) const {
  while (!blocking_ && result == ncclInProgress) {
    sleep_seconds(1e-4);
    result = async_error();
  }
  return result;
}

ncclResult_t Team::async_error() const {
  for (const auto& [rank, handle] : handles_) {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t refusal = ncclCommGetAsyncError(handle, &state);
    if (refusal != ncclSuccess) return refusal;
    if (state != ncclSuccess) return state;
  }
  return ncclSuccess;
}

Environment settings_in_force() {
  Environment settings;
  for (const char* name : {"NCCL_ALGO", "NCCL_PROTO", "NCCL_MAX_NCHANNELS", "NCCL_SHM_DISABLE",
                           "NCCL_P2P_DISABLE", "TUTTI_DETERMINISTIC"}) {
    if (const char* value = std::getenv(name)) settings.emplace_back(name, value);
  }
  return settings;
}

}  // namespace tutti::test

// Entry points that say what a communicator can do, and which ranks reach each other.
#include <nccl_device.h>

#include <cstring>

#include "api/boundary.h"
#include "comm/dev_comm_layouts.h"
#include "comm/handle.h"
#include "comm/windows.h"

namespace tutti::api {
namespace {

constexpr size_t kLeastPropertiesBytes = offsetof(ncclCommProperties, deviceApiSupport);
constexpr size_t kMostPropertiesBytes = 4096;
constexpr ncclTeam kOnlyTheCaller{1, 0, 1};

struct Teams {
  ncclTeam world, lsa, rail;
};

// For a bad handle, empty teams and a message.
Teams teams_of(const char* call, ncclComm_t handle) noexcept {
  constexpr ncclTeam kNobody{0, -1, 1};
  Teams teams{kNobody, kNobody, kNobody};
  at_c_boundary(call, Role::Query, [&] {
    const comm::Visit asked(handle);
    asked->require_started();
    const int size = asked->size();
    const int rank = asked->rank();
    const int run = comm::lsa_size(*asked);
    teams = {{size, rank, 1}, {run, rank % run, 1}, {size / run, rank / run, run}};
  });
  return teams;
}

// `to` has a stride of 1.
int renumber(ncclTeam from, int rank, ncclTeam to) noexcept {
  const int64_t found = to.rank + (int64_t{rank} - from.rank) * from.stride;
  return found >= 0 && found < to.nRanks ? int(found) : -1;
}

// Zero says "no" for every feature that this leaves alone.
void describe(const comm::Communicator& asked, ncclCommProperties& properties) {
  properties.rank = asked.rank();
  properties.nRanks = asked.size();
  properties.cudaDev = properties.nvmlDev = asked.setup().binding.device;
  const bool has_symmetric_memory = asked.executor().symmetric_memory() != nullptr;
  properties.deviceApiSupport = has_symmetric_memory && comm::knows_dev_comm_of(properties.version);
  properties.nLsaTeams = asked.size() / comm::lsa_size(asked);
  properties.hostRmaSupport =
      asked.setup().config.signal_contexts > 0 &&
      (asked.executor().relays_puts() || (has_symmetric_memory && properties.nLsaTeams == 1));
  properties.commHash = asked.session().id();
  properties.devCommRuntimeVersionSize = sizeof(ncclDevComm);
}

}  // namespace

extern "C" {

ncclTeam ncclTeamCft(ncclComm_t handle, int mode);
ncclTeam ncclTeamCftMultimem(ncclComm_t handle);

// Each release's structure begins with that of the one before.
TUTTI_WITH_TWIN(ncclCommQueryProperties)
ncclResult_t ncclCommQueryProperties(ncclComm_t handle, ncclCommProperties* properties) {
  TUTTI_HAND_BACK(ncclCommQueryProperties, handle, properties);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit asked(handle);
    ncclCommProperties own{};
    std::memcpy(&own, &required(properties, "props"), offsetof(ncclCommProperties, rank));
    asked->require_started();
    if (own.magic != NCCL_API_MAGIC || own.size < kLeastPropertiesBytes ||
        own.size > kMostPropertiesBytes) {
      fail(ncclInvalidUsage,
           "props is not initialized; start it from NCCL_COMM_PROPERTIES_INITIALIZER");
    }
    describe(*asked, own);
    std::memset(properties, 0, own.size);
    std::memcpy(properties, &own, std::min(own.size, sizeof own));
  });
}

TUTTI_WITH_TWIN(ncclTeamWorld)
ncclTeam ncclTeamWorld(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamWorld, handle);
  return teams_of(__func__, handle).world;
}

TUTTI_WITH_TWIN(ncclTeamRail)
ncclTeam ncclTeamRail(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamRail, handle);
  return teams_of(__func__, handle).rail;
}

TUTTI_WITH_TWIN(ncclTeamLsa)
ncclTeam ncclTeamLsa(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamLsa, handle);
  return teams_of(__func__, handle).lsa;
}

TUTTI_WITH_TWIN(ncclTeamCft)
ncclTeam ncclTeamCft(ncclComm_t handle, int mode) {
  TUTTI_HAND_BACK(ncclTeamCft, handle, mode);
  return kOnlyTheCaller;
}

TUTTI_WITH_TWIN(ncclTeamCftMultimem)
ncclTeam ncclTeamCftMultimem(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamCftMultimem, handle);
  return kOnlyTheCaller;
}

TUTTI_WITH_TWIN(ncclTeamRankToWorld)
int ncclTeamRankToWorld(ncclComm_t handle, ncclTeam team, int rank) {
  TUTTI_HAND_BACK(ncclTeamRankToWorld, handle, team, rank);
  return renumber(team, rank, teams_of(__func__, handle).world);
}

TUTTI_WITH_TWIN(ncclTeamRankToLsa)
int ncclTeamRankToLsa(ncclComm_t handle, ncclTeam team, int rank) {
  TUTTI_HAND_BACK(ncclTeamRankToLsa, handle, team, rank);
  return renumber(team, rank, teams_of(__func__, handle).lsa);
}

}  // extern "C"
}  // namespace tutti::api

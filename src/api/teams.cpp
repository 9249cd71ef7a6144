// The device API's questions. They get true answers, from which a client learns to fall back: no
// kernel of its own can reach another rank.
#include <cstring>

#include "api/boundary.h"
#include "comm/communicator.h"
#include "comm/handle.h"

namespace tutti::api {

// ncclTeam_t: ranks that are `stride` apart in the communicator.
struct Team {
  int size;
  int rank;
  int stride;
};

// How every version of ncclCommProperties_t opens. Zero says "no" for each feature after it.
struct Properties {
  size_t size;
  unsigned magic;
  unsigned version;
  int rank;
  int rank_count;
  int cuda_device;
  int nvml_device;
};

namespace {

constexpr size_t kMaxPropertiesBytes = 4096;
constexpr size_t kHostRmaSupportOffset = 44;  // From NCCL 2.29.7 on.
constexpr Team kOnlyTheCaller{1, 0, 1};

// For a bad handle, an empty team and a message.
Team world_of(const char* call, ncclComm_t handle) noexcept {
  Team world{0, -1, 1};
  at_c_boundary(call, Role::Query, [&] {
    const comm::Visit asked(handle);
    asked->require_started();
    world = {asked->size(), asked->rank(), 1};
  });
  return world;
}

}  // namespace

extern "C" {

ncclResult_t ncclCommQueryProperties(ncclComm_t handle, Properties* properties);
Team ncclTeamWorld(ncclComm_t handle);
Team ncclTeamRail(ncclComm_t handle);
Team ncclTeamLsa(ncclComm_t handle);
Team ncclTeamCft(ncclComm_t handle, int mode);
Team ncclTeamCftMultimem(ncclComm_t handle);
int ncclTeamRankToWorld(ncclComm_t handle, Team team, int rank);
int ncclTeamRankToLsa(ncclComm_t handle, Team team, int rank);

TUTTI_WITH_TWIN(ncclCommQueryProperties)
ncclResult_t ncclCommQueryProperties(ncclComm_t handle, Properties* properties) {
  TUTTI_HAND_BACK(ncclCommQueryProperties, handle, properties);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit asked(handle);
    const size_t size = required(properties, "props").size;
    asked->require_started();
    if (properties->magic != NCCL_API_MAGIC || size < sizeof(Properties) ||
        size > kMaxPropertiesBytes) {
      fail(ncclInvalidUsage,
           "props is not initialized; start it from NCCL_COMM_PROPERTIES_INITIALIZER");
    }
    std::memset(properties + 1, 0, size - sizeof(Properties));
    if (size > kHostRmaSupportOffset) {
      const bool has_puts =
          asked->kind() == comm::Kind::Host && asked->setup().config.signal_contexts > 0;
      std::memcpy(reinterpret_cast<std::byte*>(properties) + kHostRmaSupportOffset, &has_puts,
                  sizeof has_puts);
    }
    properties->rank = asked->rank();
    properties->rank_count = asked->size();
    properties->cuda_device = properties->nvml_device = asked->setup().binding.device;
  });
}

TUTTI_WITH_TWIN(ncclTeamWorld)
Team ncclTeamWorld(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamWorld, handle);
  return world_of(__func__, handle);
}

// A rail takes one rank from each load-store team, and each of those is a single rank.
TUTTI_WITH_TWIN(ncclTeamRail)
Team ncclTeamRail(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamRail, handle);
  return world_of(__func__, handle);
}

TUTTI_WITH_TWIN(ncclTeamLsa)
Team ncclTeamLsa(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamLsa, handle);
  return kOnlyTheCaller;
}

TUTTI_WITH_TWIN(ncclTeamCft)
Team ncclTeamCft(ncclComm_t handle, int mode) {
  TUTTI_HAND_BACK(ncclTeamCft, handle, mode);
  return kOnlyTheCaller;
}

TUTTI_WITH_TWIN(ncclTeamCftMultimem)
Team ncclTeamCftMultimem(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclTeamCftMultimem, handle);
  return kOnlyTheCaller;
}

TUTTI_WITH_TWIN(ncclTeamRankToWorld)
int ncclTeamRankToWorld(ncclComm_t handle, Team team, int rank) {
  TUTTI_HAND_BACK(ncclTeamRankToWorld, handle, team, rank);
  const Team world = world_of(__func__, handle);
  const int64_t found = world.rank + (int64_t{rank} - team.rank) * team.stride;
  return found >= 0 && found < world.size ? int(found) : -1;
}

TUTTI_WITH_TWIN(ncclTeamRankToLsa)
int ncclTeamRankToLsa(ncclComm_t handle, Team team, int rank) {
  TUTTI_HAND_BACK(ncclTeamRankToLsa, handle, team, rank);
  return rank == team.rank ? 0 : -1;
}

}  // extern "C"
}  // namespace tutti::api

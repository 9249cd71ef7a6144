// Entry points that create communicators.
#include "comm/creation.h"

#include "api/boundary.h"
#include "comm/handle.h"
#include "comm/setup.h"
#include "control/rendezvous.h"

namespace tutti::api {
namespace {

// A failed call leaves NULL, which is safe to abort or destroy.
ncclComm_t* cleared(ncclComm_t* result, const char* argument) {
  comm::store_handle(&required(result, argument), nullptr);
  return result;
}

ncclResult_t init_one_rank(const char* call, ncclComm_t* result, int size, const ncclUniqueId& id,
                           int rank, int kind, const ncclConfig_t* config) noexcept {
  return at_c_boundary(call, Role::Work, [&] {
    cleared(result, "comm");
    return comm::init_rank(call, result, {&id, 1}, rank, size, kind, config);
  });
}

ncclResult_t init_all_ranks(const char* call, ncclComm_t* results, int size, const int* devices,
                            int kind, const ncclConfig_t* config) noexcept {
  return at_c_boundary(call, Role::Work, [&] {
    required(results, "the array of communicators");
    return comm::init_all(call, results, size, devices, comm::checked_kind(kind), config);
  });
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclGetUniqueId)
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  TUTTI_HAND_BACK(ncclGetUniqueId, id);
  return at_c_boundary(__func__, Role::Query, [&] {
    required(id, "uniqueId");
    *id = make_unique_id(comm::current_settings());
  });
}

TUTTI_WITH_TWIN(ncclCommInitRank)
ncclResult_t ncclCommInitRank(ncclComm_t* result, int size, ncclUniqueId id, int rank) {
  TUTTI_HAND_BACK(ncclCommInitRank, result, size, id, rank);
  return init_one_rank(__func__, result, size, id, rank, tuttiKindDefault, nullptr);
}

TUTTI_WITH_TWIN(ncclCommInitRankConfig)
ncclResult_t ncclCommInitRankConfig(ncclComm_t* result, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  TUTTI_HAND_BACK(ncclCommInitRankConfig, result, size, id, rank, config);
  return init_one_rank(__func__, result, size, id, rank, tuttiKindDefault, config);
}

ncclResult_t tuttiCommInitRank(ncclComm_t* result, int size, ncclUniqueId id, int rank,
                               tuttiKind_t kind, const ncclConfig_t* config) {
  return init_one_rank(__func__, result, size, id, rank, kind, config);
}

TUTTI_WITH_TWIN(ncclCommInitRankScalable)
ncclResult_t ncclCommInitRankScalable(ncclComm_t* result, int size, int rank, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  TUTTI_HAND_BACK(ncclCommInitRankScalable, result, size, rank, id_count, ids, config);
  const char* call = __func__;
  return at_c_boundary(call, Role::Work, [&] {
    cleared(result, "newcomm");
    required(ids, "commIds");
    if (id_count < 1 || id_count > size) {
      fail(ncclInvalidArgument, "nId is {}; give from 1 id to one for each of the {} ranks",
           id_count, size);
    }
    return comm::init_rank(call, result, {ids, size_t(id_count)}, rank, size, tuttiKindDefault,
                           config);
  });
}

TUTTI_WITH_TWIN(ncclCommInitAll)
ncclResult_t ncclCommInitAll(ncclComm_t* results, int size, const int* devices) {
  TUTTI_HAND_BACK(ncclCommInitAll, results, size, devices);
  return init_all_ranks(__func__, results, size, devices, tuttiKindDefault, nullptr);
}

ncclResult_t tuttiCommInitAll(ncclComm_t* results, int size, const int* devices, tuttiKind_t kind,
                              const ncclConfig_t* config) {
  return init_all_ranks(__func__, results, size, devices, kind, config);
}

TUTTI_WITH_TWIN(ncclCommSplit)
ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* result,
                           ncclConfig_t* config) {
  TUTTI_HAND_BACK(ncclCommSplit, parent, color, key, result, config);
  return at_c_boundary(__func__, Role::Work, [&] {
    return comm::split(parent, color, key, cleared(result, "newcomm"), config);
  });
}

TUTTI_WITH_TWIN(ncclCommShrink)
ncclResult_t ncclCommShrink(ncclComm_t parent, int* excluded, int excluded_count,
                            ncclComm_t* result, ncclConfig_t* config, int flags) {
  TUTTI_HAND_BACK(ncclCommShrink, parent, excluded, excluded_count, result, config, flags);
  return at_c_boundary(__func__, Role::Work, [&] {
    cleared(result, "newcomm");
    if (excluded_count < 1) {
      fail(ncclInvalidArgument,
           "excludeRanksCount is {}; name at least one rank to exclude, such as one that timed "
           "out, which does not count as failed. To keep all ranks, use ncclCommSplit",
           excluded_count);
    }
    required(excluded, "excludeRanksList");
    return comm::shrink(parent, {excluded, size_t(excluded_count)}, result, config, flags);
  });
}

TUTTI_WITH_TWIN(ncclCommGetUniqueId)
ncclResult_t ncclCommGetUniqueId(ncclComm_t parent, ncclUniqueId* id) {
  TUTTI_HAND_BACK(ncclCommGetUniqueId, parent, id);
  return at_c_boundary(__func__, Role::Query, [&] {
    required(id, "uniqueId");
    *id = comm::make_growth_id(parent);
  });
}

TUTTI_WITH_TWIN(ncclCommGrow)
ncclResult_t ncclCommGrow(ncclComm_t parent, int size, const ncclUniqueId* id, int rank,
                          ncclComm_t* result, ncclConfig_t* config) {
  TUTTI_HAND_BACK(ncclCommGrow, parent, size, id, rank, result, config);
  return at_c_boundary(__func__, Role::Work, [&] {
    cleared(result, "newcomm");
    if (parent == nullptr) {
      return comm::join_growth(required(id, "a new rank's uniqueId"), rank, size, result, config);
    }
    if (rank != -1) {
      fail(ncclInvalidArgument, "rank is {}; an old rank keeps its number and passes -1", rank);
    }
    return comm::grow(parent, size, id, result, config);
  });
}

}  // extern "C"
}  // namespace tutti::api

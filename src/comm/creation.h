// The ways in which a communicator comes to be. Pointers to results are not null. Each function
// gives ncclInProgress if its work went to the background, and `call` names it in the log.
#pragma once

#include <tutti.h>

#include <span>

namespace tutti::comm {

// The most ranks that one ncclCommInitAll makes, each on a thread of its own.
inline constexpr int kMaxRanksAtOnce = 1024;

ncclResult_t init_rank(const char* call, ncclComm_t* result, std::span<const ncclUniqueId> ids,
                       int rank, int size, int kind, const ncclConfig_t* config);
ncclResult_t init_all(const char* call, ncclComm_t* results, int size, const int* devices,
                      tuttiKind_t kind, const ncclConfig_t* config);

ncclResult_t split(ncclComm_t parent, int color, int key, ncclComm_t* result,
                   const ncclConfig_t* config);
ncclResult_t shrink(ncclComm_t parent, std::span<int> excluded, ncclComm_t* result,
                    const ncclConfig_t* config, int flags);

ncclUniqueId make_growth_id(ncclComm_t parent);
ncclResult_t grow(ncclComm_t parent, int size, const ncclUniqueId* id, ncclComm_t* result,
                  const ncclConfig_t* config);
ncclResult_t join_growth(const ncclUniqueId& id, int rank, int size, ncclComm_t* result,
                         const ncclConfig_t* config);

}  // namespace tutti::comm

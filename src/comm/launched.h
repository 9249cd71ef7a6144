#pragma once

#include <tutti.h>

namespace tutti::comm {

// Like init_rank(), with the rank, the size and the meeting place that the launcher gives.
ncclResult_t init_launched(const char* call, ncclComm_t* result, int kind,
                           const ncclConfig_t* config);

}  // namespace tutti::comm

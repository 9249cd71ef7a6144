// The entry point that makes a communicator of a launcher's processes.
#include "api/boundary.h"
#include "comm/handle.h"
#include "comm/launched.h"

namespace tutti::api {

extern "C" ncclResult_t tuttiCommInitFromEnv(ncclComm_t* result, tuttiKind_t kind,
                                             const ncclConfig_t* config) {
  const char* call = __func__;
  return at_c_boundary(call, Role::Work, [&, wanted = int(kind)] {
    comm::store_handle(&required(result, "comm"), nullptr);
    return comm::init_launched(call, result, wanted, config);
  });
}

}  // namespace tutti::api

// Entry points about the library as a whole.
#include "api/boundary.h"
#include "base/log.h"
#include "comm/setup.h"
#include "plugin/environment.h"

namespace tutti::api {
extern "C" {

TUTTI_WITH_TWIN(ncclGetVersion)
ncclResult_t ncclGetVersion(int* version) {
  TUTTI_HAND_BACK(ncclGetVersion, version);
  return at_c_boundary(__func__, Role::Query,
                       [&] { required(version, "version") = NCCL_VERSION_CODE; });
}

ncclResult_t tuttiGetVersion(int* version) {
  return at_c_boundary(__func__, Role::Query,
                       [&] { required(version, "version") = TUTTI_VERSION_CODE; });
}

ncclResult_t tuttiGetDefaultKind(tuttiKind_t* kind) {
  return at_c_boundary(__func__, Role::Query, [&] {
    required(kind, "kind");
    *kind = tuttiKind_t(comm::choose_kind(tuttiKindDefault, comm::current_settings()));
  });
}

TUTTI_WITH_TWIN(ncclGetErrorString)
const char* ncclGetErrorString(ncclResult_t result) {
  TUTTI_HAND_BACK(ncclGetErrorString, result);
  // Each opens with NCCL's words, which programs and log searches match.
  switch (int(result)) {
    case ncclSuccess:
      return "no error";
    case ncclUnhandledCudaError:
      return "unhandled cuda error (ncclGetLastError or NCCL_DEBUG=WARN gives the cause)";
    case ncclSystemError:
      return "unhandled system error (ncclGetLastError or NCCL_DEBUG=WARN gives the cause)";
    case ncclInternalError:
      return "internal error (report this as a bug in Tutti)";
    case ncclInvalidArgument:
      return "invalid argument (ncclGetLastError or NCCL_DEBUG=WARN gives the cause)";
    case ncclInvalidUsage:
      return "invalid usage (ncclGetLastError or NCCL_DEBUG=WARN gives the cause)";
    case ncclRemoteError:
      return "remote process exited or there was a network error";
    case ncclInProgress:
      return "NCCL operation in progress";
    case ncclTimeout:
      return "timeout (ncclGetLastError names the ranks that were missing)";
    default:
      return "unknown result code";
  }
}

TUTTI_WITH_TWIN(ncclGetLastError)
const char* ncclGetLastError(ncclComm_t comm) {
  TUTTI_HAND_BACK(ncclGetLastError, comm);
  return log::last_error();
}

TUTTI_WITH_TWIN(ncclResetDebugInit)
void ncclResetDebugInit() {
  TUTTI_HAND_BACK(ncclResetDebugInit);
  load_environment();
  log::reset();
}

[[gnu::alias("ncclResetDebugInit")]] void ncclResetDebugInitInternal();

}  // extern "C"
}  // namespace tutti::api

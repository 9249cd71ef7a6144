// Entry points that exist so that clients load, and that say what Tutti lacks.
#include "api/boundary.h"

namespace tutti::api {
namespace {

constexpr char kDeviceApi[] = "Tutti has no device API, as ncclCommQueryProperties says";

using Word = uintptr_t;

ncclResult_t refuse_call(const char* call, Role role, const char* reason) noexcept {
  return at_c_boundary(call, role, [&] { fail(ncclInvalidUsage, "{}", reason); });
}

}  // namespace

// nccl.h does not declare these. Their arguments are only ever handed back, and those of the ones
// that NVIDIA's library calls fit in six registers.
#define TUTTI_NO_DEVICE_API(name)                                     \
  ncclResult_t name(Word, Word, Word, Word, Word, Word);              \
  TUTTI_WITH_TWIN(name)                                               \
  ncclResult_t name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    TUTTI_HAND_BACK(name, a, b, c, d, e, f);                          \
    return refuse_call(#name, Role::Query, kDeviceApi);               \
  }

extern "C" {

TUTTI_NO_DEVICE_API(ncclDevCommCreate)
TUTTI_NO_DEVICE_API(ncclDevCommDestroy)
TUTTI_NO_DEVICE_API(ncclGetLsaDevicePointer)
TUTTI_NO_DEVICE_API(ncclGetLsaMultimemDevicePointer)
TUTTI_NO_DEVICE_API(ncclGetMultimemDevicePointer)
TUTTI_NO_DEVICE_API(ncclGetPeerDevicePointer)
TUTTI_NO_DEVICE_API(ncclGetCftDeviceLeInfo)
TUTTI_NO_DEVICE_API(ncclGetMultimemDeviceLeInfo)
TUTTI_NO_DEVICE_API(ncclGetPeerDeviceLeInfo)
TUTTI_NO_DEVICE_API(ncclLLA2ACreateRequirement)
TUTTI_NO_DEVICE_API(ncclLsaBarrierCreateRequirement)
TUTTI_NO_DEVICE_API(ncclGinBarrierCreateRequirement)
TUTTI_NO_DEVICE_API(ncclGinInboxA2ACreateRequirement)
TUTTI_NO_DEVICE_API(ncclGinOutboxCreateRequirement)

int ncclLLA2ACalcSlots(int, int);
TUTTI_WITH_TWIN(ncclLLA2ACalcSlots)
int ncclLLA2ACalcSlots(int elements, int element_bytes) {
  TUTTI_HAND_BACK(ncclLLA2ACalcSlots, elements, element_bytes);
  refuse_call(__func__, Role::Query, kDeviceApi);
  return 0;
}

}  // extern "C"
}  // namespace tutti::api

// Entry points that exist so that clients load, and that say what Tutti lacks.
#include "api/boundary.h"

namespace tutti::api {
namespace {

using Word = uintptr_t;

ncclResult_t refuse_call(const char* call, const char* feature) noexcept {
  return at_c_boundary(call, Role::Query, [&] {
    fail(ncclInvalidUsage, "Tutti has no {}, as ncclCommQueryProperties says", feature);
  });
}

}  // namespace

// No header of Tutti's declares these. Their arguments are only ever handed back, and those of the
// ones that NVIDIA's library calls fit in six registers.
#define TUTTI_LACKS(feature, name)                                    \
  ncclResult_t name(Word, Word, Word, Word, Word, Word);              \
  TUTTI_WITH_TWIN(name)                                               \
  ncclResult_t name(Word a, Word b, Word c, Word d, Word e, Word f) { \
    TUTTI_HAND_BACK(name, a, b, c, d, e, f);                          \
    return refuse_call(#name, feature);                               \
  }

extern "C" {

TUTTI_LACKS("CFT", ncclGetCftDeviceLeInfo)
TUTTI_LACKS("CFT", ncclGetMultimemDeviceLeInfo)
TUTTI_LACKS("CFT", ncclGetPeerDeviceLeInfo)
TUTTI_LACKS("GIN", ncclGinBarrierCreateRequirement)
TUTTI_LACKS("GIN", ncclGinInboxA2ACreateRequirement)
TUTTI_LACKS("GIN", ncclGinOutboxCreateRequirement)

}  // extern "C"
}  // namespace tutti::api

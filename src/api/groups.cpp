// Entry points for groups.
#include "api/boundary.h"
#include "comm/config.h"
#include "comm/group.h"

namespace tutti::api {
extern "C" {

TUTTI_WITH_TWIN(ncclGroupStart)
ncclResult_t ncclGroupStart() {
  TUTTI_HAND_BACK(ncclGroupStart);
  return at_c_boundary(__func__, Role::Query, [] { comm::start_group(); });
}

TUTTI_WITH_TWIN(ncclGroupEnd)
ncclResult_t ncclGroupEnd() {
  TUTTI_HAND_BACK(ncclGroupEnd);
  return at_c_boundary(__func__, Role::Query, [] { return comm::end_group(); });
}

TUTTI_WITH_TWIN(ncclGroupSimulateEnd)
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info) {
  TUTTI_HAND_BACK(ncclGroupSimulateEnd, info);
  // A bad argument still ends the group, and fails it, so that nothing runs.
  const ncclResult_t checked =
      at_c_boundary(__func__, Role::Work, [&] { comm::check_sim_info(info); });
  const ncclResult_t ended =
      at_c_boundary(__func__, Role::Query, [&] { return comm::end_group(info); });
  return ended == ncclSuccess ? checked : ended;
}

}  // extern "C"
}  // namespace tutti::api

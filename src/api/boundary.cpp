#include "api/boundary.h"

#include "base/log.h"
#include "base/thread.h"
#include "comm/group.h"
#include "plugin/environment.h"

namespace tutti::api {

ncclResult_t report_failure(const char* call, Role role) noexcept {
  const Uncancellable uncancellable;
  const comm::Failure failure = comm::current_failure();
  remember_for_this_thread(failure);
  load_environment();  // The files and the plugin may say where the log goes.
  log::warn("{}: {}", call, failure.message);
  if (role == Role::Work) comm::spoil_group(call, failure);
  return failure.code;
}

}  // namespace tutti::api

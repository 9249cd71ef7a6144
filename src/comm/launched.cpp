#include "comm/launched.h"

#include "comm/group.h"
#include "comm/jobs.h"
#include "control/launch/launch_meeting.h"
#include "driver/probe.h"

namespace tutti::comm {
namespace {

// A program that has chosen a GPU keeps it. Otherwise the choice here becomes its current one, so
// that its next cudaMalloc is on the same GPU.
Setup setup_for_launch(const Launch& launch, tuttiKind_t kind, const ncclConfig_t* config) {
  if (choose_kind(kind, current_settings()) == Kind::Host || driver::has_current_context()) {
    return prepare_setup(kind, config);
  }
  Setup setup = prepare_setup(kind, config, launch.local_rank % driver::device_count());
  driver::make_context_current(setup.binding.context);
  return setup;
}

}  // namespace

ncclResult_t init_launched(const char* call, ncclComm_t* result, tuttiKind_t kind,
                           const ncclConfig_t* config) {
  const Launch launch = require_launch();
  Setup setup = setup_for_launch(launch, kind, config);
  auto work = [call, ranks = LaunchMeeting(launch, setup.settings)](Communicator& comm,
                                                                    Meeting& meeting) {
    comm.establish(ranks.join(comm.setup().settings, meeting.cancellation()), meeting, call);
  };
  return schedule_job(starting(std::move(setup), result, std::move(work)));
}

}  // namespace tutti::comm

#include "comm/launched.h"

#include "comm/appointment.h"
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

ncclResult_t init_launched(const char* call, ncclComm_t* result, int kind,
                           const ncclConfig_t* config) {
  std::optional<ReserveAccess> reserve(std::in_place);  // Until there is someone to tell.
  const Launch launch = require_launch();
  const auto excuse = [launch](const Settings& settings, const Error& error) {
    LaunchMeeting::decline(launch, settings, error);
  };
  reserve.reset();
  return with_appointment(excuse, [&](const auto& appointment) {
    Setup setup = setup_for_launch(launch, checked_kind(kind), config);
    auto work = [call, appointment, ranks = LaunchMeeting(launch, setup.settings)](
                    Communicator& comm, Meeting& meeting) {
      appointment->keep();
      comm.establish(ranks.join(comm.setup().settings, meeting.cancellation()), meeting, call);
    };
    return schedule_job(starting(std::move(setup), result, std::move(work)));
  });
}

}  // namespace tutti::comm

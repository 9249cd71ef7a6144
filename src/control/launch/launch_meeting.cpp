#include "control/launch/launch_meeting.h"

#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "control/launch/id_desk.h"

namespace tutti {
namespace {

void check_meeting_place(const Launch& launch) {
  if (launch.first_host.empty() && launch.mpirun_addresses.empty()) {
    fail(ncclInvalidUsage,
         "rank {}: MASTER_ADDR is not set, and nothing else tells where rank 0 of {} runs; set it "
         "to that host for all ranks",
         launch.rank, launch.size);
  }
  if (launch.job.empty() && !launch.master_port) {
    fail(ncclInvalidUsage,
         "rank {}: MASTER_PORT is not set, and nothing else tells this job from others; set it to "
         "one number for all ranks",
         launch.rank);
  }
}

struct SetOnExit {
  std::atomic<bool>& flag;
  ~SetOnExit() { flag = true; }
};

}  // namespace

LaunchMeeting::LaunchMeeting(Launch launch, const Settings& settings)
    : launch_(std::move(launch)), is_over_(std::make_shared<std::atomic<bool>>(false)) {
  if (!launch_.is_on_one_host && settings.comm_id.empty()) check_meeting_place(launch_);
  static std::mutex mutex;
  static auto* const latest = new std::weak_ptr<std::atomic<bool>>;
  const std::lock_guard lock(mutex);
  previous_is_over_ = std::exchange(*latest, is_over_);
}

std::unique_ptr<Membership> LaunchMeeting::join(const Settings& settings,
                                                const Cancellation& cancellation) const {
  const SetOnExit over{*is_over_};
  const auto must_wait = [&] {
    const auto is_over = previous_is_over_.lock();
    return is_over && !*is_over && !cancellation.cancelled();
  };
  while (must_wait()) std::this_thread::sleep_for(std::chrono::milliseconds(1));

  log::info(log::Subsystem::Bootstrap, "Rank {} of {}, local rank {}, started by {}", launch_.rank,
            launch_.size, launch_.local_rank,
            launch_.launcher.empty() ? "no launcher" : launch_.launcher);
  const bool needs_desk = launch_.size > 1 && settings.comm_id.empty();
  const ncclUniqueId id = needs_desk && launch_.rank > 0
                              ? fetch_id_from_desk(launch_, settings, cancellation)
                              : make_unique_id(settings);
  std::optional<IdDesk> desk;
  if (needs_desk && launch_.rank == 0) desk.emplace(launch_, settings, id);
  return tutti::join(id, launch_.rank, launch_.size, settings, cancellation);
}

}  // namespace tutti

#include "control/launch/launch_meeting.h"

#include <mutex>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "base/log.h"
#include "base/memory_reserve.h"
#include "base/poll_until.h"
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

// The ranks that are waiting ask again and again, and this process may exit next.
void tell_from_desk(const Launch& launch, const Settings& settings, const Error& error) {
  const IdDesk desk(launch, settings, error);
  poll_until([&] { return desk.has_served_all(); }, std::chrono::seconds(1));
}

ncclUniqueId make_id_or_tell(const Launch& launch, const Settings& settings) try {
  return make_unique_id(settings);
} catch (const Error& error) {
  tell_from_desk(launch, settings, error);
  throw;
}

// The process's latest call, which the next one waits for.
struct LatestMeeting {
  pid_t process = 0;
  std::weak_ptr<std::atomic<bool>> is_over;
};

constinit ForkSafeLock latest_meeting_lock;

LatestMeeting& latest_meeting() {
  static auto* const latest = new LatestMeeting;
  return *latest;
}

// A call that a parent made before a fork never ends in the child.
std::weak_ptr<std::atomic<bool>> find_latest_meeting() {
  return latest_meeting().process == getpid() ? latest_meeting().is_over
                                              : std::weak_ptr<std::atomic<bool>>();
}

struct SetOnExit {
  std::atomic<bool>& flag;
  ~SetOnExit() { flag = true; }
};

}  // namespace

LaunchMeeting::LaunchMeeting(Launch launch, const Settings& settings)
    : launch_(std::move(launch)), is_over_(std::make_shared<std::atomic<bool>>(false)) {
  if (!launch_.is_on_one_host && settings.comm_id.empty()) check_meeting_place(launch_);
  const std::lock_guard lock(latest_meeting_lock);
  previous_is_over_ = find_latest_meeting();
  latest_meeting() = {getpid(), is_over_};
}

void LaunchMeeting::decline(const Launch& launch, const Settings& settings,
                            const Error& error) noexcept try {
  if (launch.size == 1) return;
  const ReserveAccess reserve;
  // While an earlier call waits, the desk is that one's.
  std::unique_lock lock(latest_meeting_lock);
  if (const auto is_over = find_latest_meeting().lock(); is_over && !*is_over) return;
  lock.unlock();
  if (!launch.is_on_one_host && settings.comm_id.empty()) check_meeting_place(launch);
  if (!settings.comm_id.empty()) {
    decline_invitation(make_unique_id(settings), launch.rank, launch.size, settings, error, "init");
  } else if (launch.rank == 0) {
    tell_from_desk(launch, settings, error);
  } else if (const auto id = glance_at_desk(launch, settings)) {
    decline_invitation(*id, launch.rank, launch.size, settings, error, "init");
  }
} catch (const std::exception& obstacle) {
  log::info(log::Subsystem::Bootstrap, "The other ranks were not told: {}", obstacle.what());
}

std::unique_ptr<Membership> LaunchMeeting::join(const Settings& settings,
                                                const Cancellation& cancellation) const {
  const SetOnExit over{*is_over_};
  const ReserveAccess reserve;
  const auto must_wait = [&] {
    const auto is_over = previous_is_over_.lock();
    return is_over && !*is_over && !cancellation.cancelled();
  };
  while (must_wait()) std::this_thread::sleep_for(std::chrono::milliseconds(1));

  log::info(log::Subsystem::Bootstrap, "Rank {} of {}, local rank {}, started by {}", launch_.rank,
            launch_.size, launch_.local_rank,
            launch_.launcher.empty() ? "no launcher" : launch_.launcher);
  const bool needs_desk = launch_.size > 1 && settings.comm_id.empty();
  if (!needs_desk)
    return tutti::join(make_unique_id(settings), launch_.rank, launch_.size, settings,
                       cancellation);
  const ncclUniqueId id = launch_.rank > 0 ? fetch_id_from_desk(launch_, settings, cancellation)
                                           : make_id_or_tell(launch_, settings);
  std::optional<IdDesk> desk;
  if (launch_.rank == 0) desk.emplace(launch_, settings, id);
  return tutti::join(id, launch_.rank, launch_.size, settings, cancellation);
}

}  // namespace tutti

// How the processes of a launcher meet without a unique id of the program's: rank 0 makes one and
// hands it out, on a Unix socket where all share a host and on a TCP port otherwise.
#pragma once

#include <atomic>
#include <memory>

#include "base/launch.h"
#include "control/rendezvous.h"

namespace tutti {

// One call's part in that. Calls pair up in the order in which each process constructed these, and
// carry no number, so a process that was restarted can meet those that were not.
class LaunchMeeting {
 public:
  // Throws ncclInvalidUsage if nothing tells where the ranks should meet.
  LaunchMeeting(Launch launch, const Settings& settings);

  // Blocks like tutti::join(). Any thread may call it, once.
  std::unique_ptr<Membership> join(const Settings& settings,
                                   const Cancellation& cancellation) const;

  // Like decline_invitation(), for a rank that fails before it has one of these, or before join().
  static void decline(const Launch& launch, const Settings& settings, const Error& error) noexcept;

 private:
  Launch launch_;
  std::shared_ptr<std::atomic<bool>> is_over_;
  std::weak_ptr<std::atomic<bool>> previous_is_over_;
};

}  // namespace tutti

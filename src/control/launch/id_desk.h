// Hands a unique id from a launcher's rank 0 to its other ranks.
//
// MASTER_PORT belongs to PyTorch's store, and the ports beside it to other jobs' stores. So the
// desk takes the first free one of a few ports that follow from the job's name, and it speaks
// first: a rank sends nothing to a listener that has not named the job.
#pragma once

#include <atomic>
#include <optional>
#include <thread>

#include "base/launch.h"
#include "control/launch/id_desk_place.h"
#include "control/rendezvous.h"

namespace tutti {

// Serves from a thread of its own, until every rank has the id or this is destroyed.
class IdDesk {
 public:
  IdDesk(const Launch& launch, const Settings& settings, const ncclUniqueId& id);
  // Tells the ranks that rank 0 has failed, in place of an id.
  IdDesk(const Launch& launch, const Settings& settings, const Error& error);
  ~IdDesk();

  bool has_served_all() const noexcept { return is_closing_; }

 private:
  IdDesk(const Launch& launch, const Settings& settings, const desk::Reply& reply);

  std::atomic<bool> is_closing_{false};
  std::thread clerk_;
};

// Waits for rank 0 to open its desk, with stall reports, and until TUTTI_TIMEOUT.
ncclUniqueId fetch_id_from_desk(const Launch& launch, const Settings& settings,
                                const Cancellation& cancellation);

// For a rank that has failed, and wants to say so. It waits a second at most.
std::optional<ncclUniqueId> glance_at_desk(const Launch& launch, const Settings& settings);

}  // namespace tutti

// Hands a unique id from a launcher's rank 0 to its other ranks.
//
// MASTER_PORT belongs to PyTorch's store, and the ports beside it to other jobs' stores. So the
// desk takes the first free one of a few ports that follow from the job's name, and it speaks
// first: a rank sends nothing to a listener that has not named the job.
#pragma once

#include <atomic>
#include <thread>

#include "base/launch.h"
#include "control/rendezvous.h"

namespace tutti {

// Serves from a thread of its own, until every rank has the id or this is destroyed.
class IdDesk {
 public:
  IdDesk(const Launch& launch, const Settings& settings, const ncclUniqueId& id);
  ~IdDesk();

 private:
  std::atomic<bool> is_closing_{false};
  std::thread clerk_;
};

// Waits for rank 0 to open its desk, with stall reports, and until TUTTI_TIMEOUT.
ncclUniqueId fetch_id_from_desk(const Launch& launch, const Settings& settings,
                                const Cancellation& cancellation);

}  // namespace tutti

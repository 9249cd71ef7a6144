// A worker's handles to one communicator. All workers make and destroy the object together,
// members or not, so each knows the whole of it.
#pragma once

#include <tutti.h>

#include <functional>
#include <memory>
#include <vector>

#include "support/team.h"
#include "support/worker.h"

namespace tutti::test {

struct CommunicatorOptions {
  std::vector<int> members = {};        // World ranks, in the new order. By default all that live.
  Environment settings = {};            // In force while it is made.
  tuttiKind_t kind = tuttiKindDefault;  // By default the world's.
  bool blocking = true;
  int signals = 1;  // For each pair of ranks.
};

class Communicator : public Team {
 public:
  explicit Communicator(Worker& worker, const CommunicatorOptions& options = {});
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  Worker& worker() const { return worker_; }
  using Team::handle;
  // For a worker that drives one rank.
  int position() const { return position_of(worker_.first_rank()); }
  ncclComm_t handle() const { return handle(worker_.first_rank()); }

  // Calls `action` for each member that this worker drives; in a group if it drives several ranks.
  using Action = std::function<ncclResult_t(Rank&, ncclComm_t)>;
  ncclResult_t for_each_grouped(const Action& action);

  // Together. `colors` and `keys` have an entry per member. Gives a communicator per color.
  std::vector<std::unique_ptr<Communicator>> split(const std::vector<int>& colors,
                                                   const std::vector<int>& keys);

  // Together, for workers of one rank. Takes over a handle that Shrink or Grow made from this one.
  std::unique_ptr<Communicator> adopt(const std::vector<int>& members, ncclComm_t handle);

  // Waits for this worker's streams, or until the communicator has failed and may hold them.
  void wait();
  // Lets the streams that a failed call holds go on.
  void release_streams();

  // End this worker's handles now, with no barrier.
  void destroy() { end_with(ncclCommDestroy); }
  void abort() { end_with(ncclCommAbort); }
  // Leaves the ending of a worker's one handle to the caller.
  ncclComm_t release() { return handles_.extract(handles_.begin()).mapped(); }

 private:
  Communicator(Worker& worker, Team team) : Team(std::move(team)), worker_(worker) {}
  void end_with(ncclResult_t (*end)(ncclComm_t));
  void check_identity() const;

  Worker& worker_;
  bool is_revoked_ = false;
};

// Calls `calls` in a group, and gives the first error.
ncclResult_t in_group(const std::function<ncclResult_t()>& calls);

}  // namespace tutti::test

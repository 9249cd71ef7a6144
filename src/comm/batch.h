// Handing checked calls to the executors.
#pragma once

#include <vector>

#include "comm/handle.h"
#include "comm/request.h"
#include "control/executor.h"

namespace tutti::comm {

// Checks and runs one call. It neither allocates nor formats unless it fails.
void run_alone(ncclComm_t handle, const Request& request);

// The calls of one group, on any communicators. Its storage serves group after group.
class Batch {
 public:
  // Gives the checked call, until the next one is added, or null if it has nothing to do.
  const Call* add(ncclComm_t handle, const Request& request);
  // For one-sided calls.
  void add_checked(const Communicator& comm, std::span<const Call> calls);
  // Both leave the batch empty, whether or not they throw.
  void run();
  double predict_seconds();
  void clear() noexcept;

 private:
  struct Event {
    ncclComm_t handle;
    void* event;
    void* stream;
  };
  // A rank's sends to itself that have no receive yet, or the other way round.
  struct Loops {
    ncclComm_t handle = nullptr;
    Collective kind = Collective::Send;
    std::vector<size_t> bytes;
    size_t paired = 0;  // Of those.
  };
  struct ClearAtExit {
    Batch& batch;
    ~ClearAtExit() { batch.clear(); }
  };

  void pair_loop(const Communicator& comm, const Call& call);
  void take_turns();

  // A task's executor is followed only once take_turns() has found its handle still open.
  std::vector<Task> host_tasks_;
  std::vector<Task> device_tasks_;
  std::vector<ncclComm_t> handles_;
  std::vector<Event> events_;
  std::vector<Loops> loops_;  // One for each communicator, and then spare ones with no handle.
  std::vector<Turn> turns_;
};

}  // namespace tutti::comm

// Host executors over a stand-in for the control layer, so that a test can choose how ranks reach
// each other and watch what they tell their session.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "host/host.h"
#include "host/rendezvous_network.h"

namespace tutti::host::test {

// All ranks live in this process. In all but the first, they are told that they do not.
enum class Placement {
  Threads,
  Processes,   // Their pids work with process_vm_readv.
  Containers,  // Their pids mean nothing to each other.
};

// Each rank's host. Ranks of one host are placed as processes.
struct Hosts : std::vector<int> {
  using vector::vector;
};

struct ReportedWait {
  int rank;
  Collective kind;
  uint64_t call_number;
  std::vector<int> absent_ranks;
};

class Rig {
 public:
  explicit Rig(int ranks, Placement placement = Placement::Threads, const Settings& settings = {});
  explicit Rig(const Hosts& hosts, const Settings& settings = {});
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  ~Rig();

  int ranks() const { return int(sessions_.size()); }
  Executor& executor(int rank) { return *executors_[size_t(rank)]; }
  void destroy_executor(int rank) { executors_[size_t(rank)].reset(); }

  // True if the call succeeded or was queued.
  bool call(int rank, const Call& call);
  // Runs `body` for every rank, on a thread each.
  void on_every_rank(const std::function<void(int)>& body) const;

  void fail();
  std::optional<Fault> fault() const;
  std::optional<Mismatch> mismatch() const;
  // Blocks until the rank next reports that it is still waiting.
  ReportedWait next_wait_of(int rank);
  int requests() const;
  RendezvousNetwork& network() { return network_; }

 private:
  struct Shared;
  class FakeSession;

  Rig(const std::vector<int>& hosts, Placement placement, const Settings& settings);

  RendezvousNetwork network_;
  std::unique_ptr<Shared> shared_;
  std::vector<std::unique_ptr<Session>> sessions_;
  std::vector<std::unique_ptr<Executor>> executors_;
};

// A float32 sum, unless the caller changes it.
inline Call call_of(Collective kind, const void* input, void* output, size_t count, int root = 0,
                    void* stream = nullptr) {
  return {kind, DataType::Float32, ReduceOp::Sum, root, input, output, count, {}, stream};
}

}  // namespace tutti::host::test

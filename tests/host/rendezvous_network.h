// The least that a network may do. It buffers nothing, so a send waits for its receive, and it
// copies at random moments, so a buffer that is reused too early gives a wrong result.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <tuple>

#include "control/session.h"
#include "transport/network.h"

namespace tutti::host::test {

class RendezvousNetwork {
 public:
  // One rank's end, which must not outlast this.
  std::unique_ptr<Network> open(Session& session);

  // Those that lay in registered memory, which is the executor's staging, and the rest.
  std::atomic<size_t> staged_bytes{0};
  std::atomic<size_t> direct_bytes{0};
  std::atomic<int> lanes_used{0};
  std::atomic<int> stops{0};

 private:
  class End;

  struct Posted {
    Label label;
    Payload payload;
  };
  struct Pipe {
    std::deque<Posted> sends;
    std::deque<Posted> receives;
    uint64_t delivered = 0;

    bool is_matched() const { return !sends.empty() && !receives.empty(); }
  };

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::tuple<int, int, int>, Pipe> pipes_;  // By sender, receiver and lane.
  std::minstd_rand random_;
};

}  // namespace tutti::host::test

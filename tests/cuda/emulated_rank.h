// A rank's proxy, with a thread in place of its kernel, so that it can be tested without a GPU.
#pragma once

#include <functional>

#include "control/rendezvous.h"
#include "cuda/proxy/planner.h"
#include "cuda/proxy/proxy.h"

namespace tutti::cuda {

class EmulatedRank {
 public:
  EmulatedRank(const ncclUniqueId& id, int rank, int ranks, const Settings& settings);

  Session& session() const noexcept { return *session_; }
  // Acts as the kernel of one launch, on the calling thread.
  void run(const std::vector<Call>& calls);
  void settle() const;
  size_t packed_messages() const noexcept { return packed_messages_; }

 private:
  bool follow_order(uint32_t block);

  std::unique_ptr<Membership> session_;
  Layout layout_;
  Island island_;
  Geometry geometry_;
  std::unique_ptr<Board> board_ = std::make_unique<Board>();
  Mapping staging_, mailbox_, slots_;
  std::vector<std::byte> scratch_;
  std::vector<uint32_t> positions_;
  size_t packed_messages_ = 0;
  std::unique_ptr<Network> network_;
  Planner planner_;
  std::optional<Proxy> proxy_;
};

// Rank r is a thread on host hosts[r].
void run_emulated(const std::vector<int>& hosts, Settings settings,
                  const std::function<void(EmulatedRank&)>& body);

}  // namespace tutti::cuda

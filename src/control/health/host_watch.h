#pragma once

#include "control/health/host_block.h"
#include "control/process/hub.h"

namespace tutti {

// One site's watch over the other processes of its host, and theirs over it. Everything here needs
// the control mutex.
class HostWatch {
 public:
  HostWatch(Hub& hub, const Roster& roster, HostBlock& block, int own_leader);
  HostWatch(const HostWatch&) = delete;
  HostWatch& operator=(const HostWatch&) = delete;
  ~HostWatch();

  // Records in the block the ranks whose process has ended.
  void look();
  void wake_others() const noexcept;

 private:
  struct Process {
    const HostBlock::Slot* leader;
    std::vector<int> ranks;
    std::shared_ptr<const ExitWatch> exit_watch;
    int looks_since_end = 0;
  };

  Hub& hub_;
  const Roster& roster_;
  HostBlock& block_;
  Lifeline& own_lifeline_;
  std::vector<Process> others_;
};

}  // namespace tutti

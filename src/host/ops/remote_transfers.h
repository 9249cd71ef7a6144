// A group's Sends and Recvs with ranks of other islands. Each is one message, straight from or to
// the program's buffer, and its label does what a notice does within an island.
#pragma once

#include <vector>

#include "host/progress.h"
#include "host/rank/context.h"

namespace tutti::host {

class RemoteTransfers {
 public:
  explicit RemoteTransfers(Context& context);

  // The call must outlast the group. Throws only before it has taken the call.
  [[gnu::noinline]] void add(const Call& call);
  bool finished() const noexcept { return transfers_.empty(); }
  bool has_messages_under_way() const noexcept { return posted_ != 0; }
  // Done once all have finished.
  Progress advance() noexcept;
  // Spoils the outputs of the unfinished ones. The network must be done with their buffers.
  void abandon() noexcept;

  void report_wait(std::chrono::steady_clock::time_point since);

 private:
  struct Transfer {
    const Call* call;
    uint64_t call_number = 0;
    uint64_t message = 0;  // 0 until it is posted.
  };

  void post(Transfer& transfer) noexcept;
  bool is_over(const Transfer& transfer) const noexcept;
  void clear() noexcept;

  Context& context_;
  std::vector<uint64_t> calls_made_;  // For each peer and direction.
  std::vector<Transfer> transfers_;
  size_t posted_ = 0;
  size_t first_unfinished_ = 0;
  std::vector<int> absent_;
};

}  // namespace tutti::host

// One rank's puts, signals and waits in the running group. They begin in the order of their calls,
// so a wait holds up those behind it, and a put does not.
#pragma once

#include "host/messages/messenger.h"
#include "host/progress.h"

namespace tutti::host {

class OneSidedCalls {
 public:
  explicit OneSidedCalls(Session& whole) noexcept : whole_(whole) {}
  // Before the first call.
  void attach(Messenger& messenger) noexcept { messenger_ = &messenger; }

  void add(const Call& call) { calls_.push_back(&call); }
  bool finished() const noexcept { return calls_.empty(); }
  [[gnu::noinline]] Progress advance(bool session_has_failed);
  // The session has failed. On return no peer reads a put's source.
  [[gnu::noinline]] void abandon() noexcept;
  [[gnu::noinline]] void report_wait(std::chrono::steady_clock::time_point since);

 private:
  struct PostedPut {
    const Call* call;
    uint64_t message;
  };

  bool begin(const Call& call, bool session_has_failed);
  void clear() noexcept;

  Session& whole_;
  Messenger* messenger_ = nullptr;
  std::vector<const Call*> calls_;
  size_t next_call_ = 0;
  std::vector<PostedPut> puts_;
  size_t first_unfinished_put_ = 0;
  uint64_t earlier_calls_ = 0;  // Those of other groups, to number calls in reports.
};

}  // namespace tutti::host

// What the host and GPU executors both offer to a communicator.
#pragma once

#include <nccl.h>

#include <cstddef>
#include <optional>

#include "base/call.h"
#include "control/statistics.h"
#include "control/symmetric_memory.h"
#include "tuning/choice.h"

namespace tutti {

struct MemoryUse {
  size_t persistent_bytes = 0;
  size_t suspendable_bytes = 0;
};

// An executor is created by all ranks together, and must not outlive its session. Destroying it
// needs no peer, and follows drain() or stop().
class Executor {
 public:
  virtual ~Executor() = default;

  // Throws ncclInvalidArgument if this executor cannot use the memory. `argument` is its name, and
  // `stream` that of its call, or null.
  virtual void check_buffer(const void* buffer, size_t bytes, const char* argument,
                            void* stream) const = 0;

  virtual double predict_seconds(const Call& call) const noexcept = 0;
  // How a collective would run.
  virtual std::optional<Choice> choice_for(const Call& /*call*/) const noexcept { return {}; }

  // Raises any fault that asynchronous work has found. Any thread may call this.
  virtual void poll() noexcept = 0;
  // True when no submitted call is unfinished.
  virtual bool idle() noexcept = 0;
  // The same, but what ended calls have sent may have yet to leave.
  virtual bool calls_have_ended() noexcept { return idle(); }
  // Waits until idle, or until the session has failed. It releases no stream that a failed call
  // holds, so a caller that goes on to destroy the executor calls stop() first.
  virtual void drain() = 0;
  // This rank makes no more calls, so its unfinished tagged messages end.
  virtual void end_messages() noexcept {}
  // The session has failed. Returns once no thread, kernel or peer will touch this rank's buffers
  // again. It needs no peer's help, and may run while another thread is inside submit().
  //
  // This is what releases a stream that a failed call holds, so it is called only where the program
  // has asked to end the communicator's work: by Abort, Destroy, Revoke and an aborting Shrink, and
  // perhaps more than once. Finalize, Suspend and all other calls leave the stream held.
  virtual void stop() noexcept = 0;
  // A call has returned the session's fault to the program, which therefore knows of it. Any thread
  // may call this, any number of times.
  virtual void note_fault_returned() noexcept {}

  // Lets other processes work on the buffer in place, where its memory allows. Both are local.
  virtual void register_buffer(void* buffer, size_t bytes) = 0;
  virtual void deregister_buffer(void* buffer, size_t bytes) = 0;

  // Lets peers put data in a registered buffer. Numbers ascend from 1. Once remove_window() has
  // returned, no put writes there.
  virtual void add_window(uint32_t /*number*/, void* /*buffer*/, size_t /*bytes*/) {}
  virtual void remove_window(uint32_t /*number*/) {}
  // Whether one-sided calls reach ranks whose memory this one cannot map.
  virtual bool relays_puts() const noexcept { return true; }
  // Null on all ranks or on none.
  virtual SymmetricMemory* symmetric_memory() noexcept { return nullptr; }
  bool maps_memory_of(int peer, int own_rank) noexcept {
    const SymmetricMemory* const memory = symmetric_memory();
    return memory != nullptr && peer / memory->team_size() == own_rank / memory->team_size();
  }

  // Give back and retake the staging memory. All ranks call these together.
  virtual void suspend() = 0;
  virtual void resume() = 0;
  virtual MemoryUse memory_use() const noexcept = 0;

  Statistics& statistics() noexcept { return statistics_; }

 private:
  Statistics statistics_;
};

// One call of a group. A lone call is a group of one.
struct Task {
  Executor* executor;
  Call call;
};

}  // namespace tutti

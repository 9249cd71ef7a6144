// Runs one communicator's jobs in order: on the caller's thread where it can, and else on a worker.
//
// A job's callback may make calls and wait for them, as the futures of PowerSGD do. Those go behind
// the jobs that were posted before the callback was set, and ahead of later ones. That is where
// they go if the job is already done by then, so all ranks agree on the order.
#pragma once

#include <atomic>
#include <deque>
#include <span>
#include <thread>
#include <unordered_set>

#include "base/standby.h"
#include "job.h"

namespace tutti::python {

// All public functions need the GIL. Its Python subclass has the methods that word its errors.
class Line {
 public:
  Line(uintptr_t pointer, int own_rank, int rank_count) noexcept
      : comm(reinterpret_cast<ncclComm_t>(pointer)), rank(own_rank), size(rank_count) {}

  // Both raise what has failed. The second makes one group of the library.
  void run(Job& job);
  static void run_together(std::span<Job* const> jobs);

  void post(Job& job, nb::handle job_object);
  // Says whether the job is done. With `may_run`, this thread runs the jobs up to it where no other
  // is at it, however long that takes. A message may have -1 seconds, as in tuttiMessageWait.
  bool wait(Job& job, double seconds, bool may_run);
  // False, and no call, if the job has finished.
  bool set_callback(Job& job, nb::object callback);
  void cancel(const Job& job) noexcept;

  // The worker's life. It ends when it has had nothing to do for a while.
  void serve();
  bool wait_until_idle(double seconds);
  // The communicator has ended, so the library has let go of all messages' buffers.
  void release_messages();
  void disown_in_child() noexcept;

  bool is_in_call() const noexcept { return calls_ > 0; }
  // A signal handler has interrupted this thread's call.
  bool is_reentered() const noexcept { return is_main_thread() && has_main_threads_call_; }
  [[noreturn]] static void raise_ending(nb::handle handle);
  // What Python's `conclude` takes, or None where all is well.
  static nb::object describe(const Failure& failure);

  ncclComm_t const comm;  // NOLINT(misc-misplaced-const)
  const int rank;
  const int size;
  std::atomic<bool> has_ended{false};
  std::atomic<bool> is_freed{false};
  std::atomic<double> timeout{0};
  uintptr_t default_stream = 0;  // 0 on the CPU.
  uint64_t calls_made = 0;       // PyTorch's sequence number. The GIL guards it.

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;
  class Call;

  void refuse_reentry(nb::handle handle) const;
  void release_retired();
  bool wait_in_line(Job& job, double seconds, bool may_run);
  void post_message(Job& job, nb::handle job_object);
  bool wait_for_message(Job& job, int milliseconds);
  void run_message(Job& job);
  void end_message(Job& job);

  // These need no GIL, and all but the last need the lock.
  bool has_turn() const noexcept { return owner_ == std::this_thread::get_id(); }
  bool take_turn(Lock& lock) noexcept;  // False after an interrupt.
  void give_turn() noexcept;
  void note_awaited(uint64_t number) noexcept;
  void note_overlap(uint64_t number, Clock::time_point started) noexcept;
  void catch_up(Lock& lock) noexcept;
  void run_through(Lock& lock, uint64_t number) noexcept;
  void announce(Lock& lock) noexcept;
  void retire(Job& job) noexcept;
  void execute(Job& job) noexcept;

  std::atomic<int> calls_{0};
  bool has_main_threads_call_ = false;

  // The GIL guards these two.
  std::unordered_set<Job*> messages_;
  size_t messages_at_next_sweep_ = 0;

  std::mutex mutex_;  // Guards the rest. No thread asks for the GIL while it holds this.
  std::condition_variable changed_;
  Standby standby_;
  bool has_worker_ = false;
  bool is_inherited_ = false;  // By a forked child, in which its jobs never end.
  std::thread::id owner_;      // Whose turn it is.
  int turns_ = 0;              // It may take them within each other.
  bool is_in_function_ = false;
  uint64_t posted_ = 0, started_ = 0;
  // The program has asked for the jobs up to this one. Later ones overlap its other work.
  uint64_t awaited_ = 0;
  Clock::time_point awaited_since_;  // For the job that started last.
  std::deque<Job*> queue_;
  std::deque<Job*> unannounced_;  // The first one's callback is running.
  std::vector<Job*> retired_;     // Their references need the GIL to go.
};

}  // namespace tutti::python

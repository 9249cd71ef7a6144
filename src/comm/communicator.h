// One rank of a communicator: its session, its executor, and the state of its life.
#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "base/error.h"
#include "base/thread.h"
#include "comm/meeting.h"
#include "comm/operators.h"
#include "comm/registrations.h"
#include "comm/setup.h"
#include "control/executor.h"
#include "control/rendezvous.h"

namespace tutti::comm {

struct Tracer;

class Communicator {
 public:
  // Reasons to refuse work. Several may hold at once.
  enum Condition : uint32_t {
    Starting = 1U << 0,  // It has no session or executor yet.
    Pending = 1U << 1,   // A non-blocking call is under way.
    Broken = 1U << 2,    // The last non-blocking call failed.
    Suspended = 1U << 3,
    Finalized = 1U << 4,
    Revoked = 1U << 5,
    Retired = 1U << 6,    // Recovery has dealt with its fault, which is no longer news.
    Inherited = 1U << 7,  // This process is a forked child, and the rank is still its parent's.
  };

  explicit Communicator(Setup setup) : setup_(std::move(setup)) {}
  ~Communicator();
  void set_handle(ncclComm_t handle) noexcept { handle_ = handle; }

  // All ranks call this, each with its new session. `call` is the entry point, for the log.
  void establish(std::unique_ptr<Membership> session, Meeting& meeting, const char* call);

  bool is(Condition condition) const noexcept { return (conditions_.load() & condition) != 0; }
  void set(Condition condition) noexcept { conditions_.fetch_or(condition); }
  void clear(Condition condition) noexcept { conditions_.fetch_and(~uint32_t{condition}); }

  // Each throws the reason, and includes the one before. The accessors below need the first.
  void require_started() const;
  void require_settled() const;  // It is this process's, and no non-blocking call is under way.
  void require_usable(uint32_t tolerated = 0) const {
    if ((conditions_.load() & ~tolerated) != 0 || session_->failed()) [[unlikely]] {
      explain_refusal(tolerated);
    }
  }
  void require_own() const;  // This process is not a forked child.
  // Throws the fault, looking first for one that asynchronous work has found.
  void require_no_fault() const {
    executor_->poll();
    if (session_->failed()) [[unlikely]] {
      throw_if_failed();
    }
  }
  // Tells the executor that the program is about to learn of the fault, if there is one. A call
  // whose error does not come from one of the functions above must say so itself.
  void note_fault_returned() const noexcept;
  // Waits until the enqueued calls have ended, or throws the fault as soon as there is one.
  void synchronize() const;
  // Gives ncclSuccess or ncclInProgress, or throws the communicator's error.
  ncclResult_t async_state() const;

  template <typename... Args>
  [[noreturn]] void refuse(ncclResult_t code, fmt::format_string<Args...> format,
                           Args&&... args) const {
    fail(code, "rank {}: {}", rank_, fmt::format(format, std::forward<Args>(args)...));
  }

  ncclComm_t handle() const noexcept { return handle_; }
  int rank() const noexcept { return rank_; }
  int size() const noexcept { return size_; }
  Kind kind() const noexcept { return setup_.kind; }
  const Setup& setup() const noexcept { return setup_; }
  Membership& session() const noexcept { return *session_; }
  Executor& executor() const noexcept { return *executor_; }
  const std::shared_ptr<Tracer>& tracer() const noexcept { return tracer_; }  // It may be null.
  Registrations& registrations() noexcept { return registrations_; }
  void count_dev_comms(int change) noexcept { dev_comms_ += change; }
  // The fields that NCCL's Destroy, Abort and Finalize lines show. It works in any state.
  std::string describe() const;

  // These belong to the thread whose turn it is.
  Operators& operators() noexcept { return operators_; }
  const Operators& operators() const noexcept { return operators_; }
  uint64_t count_call() noexcept { return call_count_++; }
  std::optional<ncclUniqueId>& growth_id() noexcept { return growth_id_; }

  // Runs `work` on a thread of its own. Its outcome is then what async_state() gives.
  template <typename Work>
  void run_in_background(Work work);
  void wait_for_background() const noexcept;

  // While one of these lives, abort() and revoke() cancel the meeting.
  class Attendance {
   public:
    Attendance(Communicator& comm, Meeting& meeting) noexcept : comm_(comm) {
      comm.attend(&meeting);
    }
    Attendance(const Attendance&) = delete;
    ~Attendance() { comm_.attend(nullptr); }

   private:
    Communicator& comm_;
  };

  // Both release every wait at once, and may be called from any thread. stop() then waits until
  // the buffers are left alone.
  void abort() noexcept;
  void revoke() noexcept;
  void stop() noexcept;

 private:
  void explain_refusal(uint32_t tolerated) const;
  void throw_if_broken() const;
  void throw_if_failed() const;
  void log_init(const Session& session, const char* call, const char* stage) const;
  void attend(Meeting* meeting) noexcept;
  void begin_background();
  void end_background(std::exception_ptr error) noexcept;

  // Clearing Starting publishes the session, the executor, the rank, the size and the kind.
  std::atomic<uint32_t> conditions_{Starting};
  std::unique_ptr<Membership> session_;
  std::unique_ptr<Executor> executor_;
  int rank_ = -1;
  int size_ = 0;
  uint64_t call_count_ = 0;
  ncclComm_t handle_ = nullptr;
  Setup setup_;

  std::shared_ptr<Tracer> tracer_;
  Operators operators_;
  Registrations registrations_;
  std::atomic<int> dev_comms_ = 0;
  std::optional<ncclUniqueId> growth_id_;

  mutable std::mutex mutex_;  // Guards the members below.
  Meeting* meeting_ = nullptr;
  bool aborted_ = false;
  std::exception_ptr background_error_;
  std::thread background_;
};

template <typename Work>
void Communicator::run_in_background(Work work) {
  begin_background();
  try {
    // The new thread cannot report its end before it is stored.
    const std::lock_guard lock(mutex_);
    background_ = start_thread([this, body = std::move(work)]() mutable {
      std::exception_ptr error;
      try {
        body();
      } catch (...) {
        error = std::current_exception();
      }
      end_background(error);
    });
  } catch (...) {
    end_background(std::current_exception());
    throw;
  }
}

}  // namespace tutti::comm

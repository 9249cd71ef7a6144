// Calls that may wait for other ranks on the CPU: creating, suspending and ending communicators.
// One thread can make them for several ranks only if they run side by side.
#pragma once

#include <functional>
#include <vector>

#include "comm/communicator.h"
#include "comm/handle.h"

namespace tutti::comm {

// Owns a communicator that is being made, and aborts it unless it is kept.
class NewHandle {
 public:
  NewHandle() = default;
  NewHandle(Setup setup, ncclComm_t* destination);
  NewHandle(NewHandle&& other) noexcept;
  ~NewHandle();

  ncclComm_t get() const noexcept { return handle_; }
  // Gives the program the handle early, so that it can poll or abort. Not keeping takes it back.
  void show() noexcept;
  void keep() noexcept;

 private:
  ncclComm_t handle_ = nullptr;
  ncclComm_t* destination_ = nullptr;
  bool shown_ = false;
};

struct Job {
  enum class Mode {
    Blocking,
    Background,
    Teardown,  // Blocking, and never dropped: the program has already let go.
  };

  using Work = std::function<void(Communicator& subject, Meeting& meeting)>;

  ncclComm_t subject;  // Its jobs run in order, and aborting it cancels them.
  Mode mode;
  Work work;
  NewHandle created = {};
  std::function<void()> afterwards = {};  // Runs even if `work` throws, once the subject is let go.
  // With this, `work` runs even if the subject is aborted first, and can tell the other ranks so.
  std::optional<Visit> held = {};
  bool is_awaited = false;  // By peers, so it runs even after another job of its group has failed.
};

// A step that an existing communicator's ranks take together. It blocks on any communicator, as
// clients take ncclInProgress from such calls for an error.
inline Job with_peers(ncclComm_t subject, Job::Work work) {
  return {
      .subject = subject, .mode = Job::Mode::Blocking, .work = std::move(work), .is_awaited = true};
}

inline Job::Mode mode_of(const Setup& setup) noexcept {
  return setup.blocking() ? Job::Mode::Blocking : Job::Mode::Background;
}

// A job that makes a communicator. The program gets the handle at once, to poll or abort.
inline Job starting(Setup setup, ncclComm_t* result, Job::Work work) {
  const Job::Mode mode = mode_of(setup);
  NewHandle created(std::move(setup), result);
  Visit held(created.get());
  created.show();
  return {created.get(), mode, std::move(work), std::move(created), {}, std::move(held)};
}

// Gives ncclInProgress if some went to the background. If a blocking job fails, this throws its
// error, and none of them has created a communicator.
ncclResult_t run_jobs(std::vector<Job> jobs);
// Runs only the teardowns.
void drop_jobs(std::vector<Job> jobs) noexcept;

}  // namespace tutti::comm

#include "comm/jobs.h"

#include <list>
#include <map>
#include <optional>

#include "base/log.h"
#include "base/memory_reserve.h"
#include "comm/failure.h"
#include "comm/handle.h"

namespace tutti::comm {
namespace {

// One subject's jobs, in order.
struct Chain {
  std::vector<Job> jobs;
  Meeting meeting;
  std::thread thread;  // Where it has one of its own.
};

std::list<Chain> take_chains(std::vector<Job>& jobs, bool background) {
  std::list<Chain> chains;
  std::map<ncclComm_t, Chain*> chain_of;
  for (Job& job : jobs) {
    if ((job.mode == Job::Mode::Background) != background) continue;
    Chain*& chain = chain_of[job.subject];
    if (chain == nullptr) chain = &chains.emplace_back();
    chain->jobs.push_back(std::move(job));
  }
  return chains;
}

void tear_down(const Job& job, Meeting& meeting) {
  const ReserveAccess reserve;
  std::optional<Visit> subject;
  try {
    subject.emplace(job.subject);
  } catch (const Error&) {
    return;  // A Destroy that this Abort released has finished the work, or the other way round.
  }
  job.work(**subject, meeting);
}

void run_job(Job& job, Meeting& meeting) {
  struct Afterwards {
    const Job& job;
    ~Afterwards() {
      if (job.afterwards) job.afterwards();
    }
  } const afterwards{job};
  if (job.mode == Job::Mode::Teardown) return tear_down(job, meeting);
  const Visit subject = job.held ? std::move(*job.held) : Visit(job.subject);
  const Communicator::Attendance attendance(*subject, meeting);
  try {
    job.work(*subject, meeting);
  } catch (...) {
    subject->note_fault_returned();
    throw;
  }
}

void start_in_background(std::vector<Job> jobs) {
  const Visit subject = jobs.front().held ? *jobs.front().held : Visit(jobs.front().subject);
  // The program learns how an init went through its handle, so that outlives a failure.
  if (jobs.front().created.get() == subject->handle()) jobs.front().created.keep();
  subject->run_in_background([held = Visit(subject), waiting = std::move(jobs)]() mutable {
    Meeting meeting;
    for (std::vector<Job> own = std::move(waiting); Job & job : own) {
      run_job(job, meeting);
      job.created.keep();
    }
  });
}

// Runs chains side by side. The first failure cancels the rest, which may be waiting for it.
class BlockingRun {
 public:
  explicit BlockingRun(std::list<Chain> chains) : chains_(std::move(chains)) {}

  void finish() {
    for (Chain& chain : chains_) {
      try {
        if (&chain != &chains_.back()) {
          chain.thread = start_thread([this, &chain] { run(chain); });
          continue;
        }
      } catch (...) {
        note_failure();
      }
      run(chain);
    }
    for (Chain& chain : chains_) {
      if (chain.thread.joinable()) chain.thread.join();
    }
    if (error_) std::rethrow_exception(error_);
    for (Chain& chain : chains_) {
      for (Job& job : chain.jobs) job.created.keep();
    }
  }

 private:
  void run(Chain& chain) noexcept {
    for (Job& job : chain.jobs) {
      try {
        if (!failed_.load() || job.mode == Job::Mode::Teardown || job.is_awaited)
          run_job(job, chain.meeting);
      } catch (...) {
        note_failure();
      }
      job.held.reset();
    }
  }

  void note_failure() noexcept {
    if (failed_.exchange(true)) return;
    error_ = std::current_exception();
    for (Chain& chain : chains_) chain.meeting.cancel();
  }

  std::list<Chain> chains_;
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

}  // namespace

NewHandle::NewHandle(Setup setup, ncclComm_t* destination)
    : handle_(open_handle(std::move(setup))), destination_(destination) {}

NewHandle::NewHandle(NewHandle&& other) noexcept
    : handle_(std::exchange(other.handle_, nullptr)),
      destination_(other.destination_),
      shown_(other.shown_) {}

NewHandle::~NewHandle() {
  if (handle_ == nullptr) return;
  if (shown_) {
    // In a group, the program may have copied the handle and put that memory to another use.
    ncclComm_t shown = handle_;
    __atomic_compare_exchange_n(destination_, &shown, nullptr, false, __ATOMIC_RELEASE,
                                __ATOMIC_RELAXED);
  }
  try {
    Visit(handle_)->abort();
  } catch (...) {
    return;  // The program has aborted it already.
  }
  close_handle(handle_);
}

void NewHandle::show() noexcept {
  if (!std::exchange(shown_, true)) store_handle(destination_, handle_);
}

void NewHandle::keep() noexcept {
  if (handle_ != nullptr) show();
  handle_ = nullptr;
}

ncclResult_t run_jobs(std::vector<Job> jobs) {
  const Uncancellable uncancellable;
  std::optional<ReserveAccess> reserve(std::in_place);  // No teardown may be dropped.
  std::list<Chain> background = take_chains(jobs, true);
  BlockingRun blocking(take_chains(jobs, false));
  reserve.reset();
  std::exception_ptr error;
  for (Chain& chain : background) {
    try {
      start_in_background(std::move(chain.jobs));
    } catch (...) {
      error = std::current_exception();
    }
  }
  blocking.finish();
  if (error) std::rethrow_exception(error);
  return background.empty() ? ncclSuccess : ncclInProgress;
}

void drop_jobs(std::vector<Job> jobs) noexcept {
  try {
    std::vector<Job> teardowns;
    for (Job& job : jobs) {
      job.held.reset();
      if (job.mode == Job::Mode::Teardown) teardowns.push_back(std::move(job));
    }
    run_jobs(std::move(teardowns));
  } catch (...) {
    log::warn("while ending a failed group: {}", current_failure().message);
  }
}

}  // namespace tutti::comm

#include "line.h"

#include <algorithm>
#include <cmath>

namespace tutti::python {
namespace {

using Seconds = std::chrono::duration<double>;
using State = Job::State;

constexpr std::chrono::milliseconds kCheckSignalsEvery{50};
constexpr std::chrono::seconds kWorkersIdleTime{1};
constexpr size_t kFewestMessagesToSweep = 16;

// Python's method raises, unless the failure and any interrupt turn out to be nothing.
void conclude(const Job& job) {
  if (job.failure.code == ncclSuccess && !is_interrupted()) return;
  job.handle.attr("conclude")(Line::describe(job.failure));
}

}  // namespace

// While it lives, this thread is inside the library.
class Line::Call {
 public:
  explicit Call(Line& line) noexcept : line_(line) {
    ++line.calls_;
    if (is_main_thread()) line.has_main_threads_call_ = true;
  }
  Call(const Call&) = delete;
  ~Call() {
    if (is_main_thread()) line_.has_main_threads_call_ = false;
    --line_.calls_;
  }

 private:
  Line& line_;
};

void Line::raise_ending(nb::handle handle) {
  const nb::object error = handle.attr("ended_error")();
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

nb::object Line::describe(const Failure& failure) {
  if (failure.code == ncclSuccess) return nb::none();
  const nb::bytes cause(failure.cause.data(), failure.cause.size());
  return nb::make_tuple(int(failure.code), cause, failure.culprit);
}

void Line::refuse_reentry(nb::handle handle) const {
  if (is_reentered()) handle.attr("refuse_reentry")();
}

bool Line::take_turn(Lock& lock) noexcept {
  while (turns_ > 0 && !has_turn()) {
    if (changed_.wait_for(lock, kCheckSignalsEvery) == std::cv_status::no_timeout) continue;
    lock.unlock();
    const bool has_raised = check_for_interrupt() != 0;
    lock.lock();
    if (has_raised) return false;
  }
  owner_ = std::this_thread::get_id();
  ++turns_;
  return true;
}

void Line::give_turn() noexcept {
  if (--turns_ > 0) return;
  owner_ = {};
  changed_.notify_all();
}

void Line::execute(Job& job) noexcept {
  if (has_ended) {
    job.failure = {ncclInvalidUsage, rank, {}};
    return;
  }
  if (job.timeout > 0) library.tuttiCommSetTimeout(comm, job.timeout);
  if (job.function.is_valid()) {
    const bool was_in_function = std::exchange(is_in_function_, true);
    const WithGil gil;
    call_quietly(job.function);
    is_in_function_ = was_in_function;
  } else {
    const Call call(*this);
    if (const ncclResult_t code = job.perform_steps()) job.failure = Failure::of(code);
  }
  if (job.timeout > 0 && !has_ended) library.tuttiCommSetTimeout(comm, timeout);
}

void Line::note_awaited(uint64_t number) noexcept {
  if (awaited_ < started_ && started_ <= number) awaited_since_ = Clock::now();
  awaited_ = std::max(awaited_, number);
}

void Line::note_overlap(uint64_t number, Clock::time_point started) noexcept {
  const Seconds overlap = (number > awaited_ ? Clock::now() : awaited_since_) - started;
  if (!has_ended) library.tuttiCommNoteOverlap(comm, overlap.count());
}

void Line::catch_up(Lock& lock) noexcept {
  if (is_in_function_) return;  // Its calls are steps of the job that is running.
  run_through(lock, unannounced_.empty() ? posted_ : unannounced_.front()->last_before_callback);
}

void Line::run_through(Lock& lock, uint64_t number) noexcept {
  while (!queue_.empty() && queue_.front()->number <= number) {
    Job& job = *queue_.front();
    queue_.pop_front();
    job.state = State::Running;
    started_ = job.number;
    const auto overlaps_since = job.number > awaited_ ? std::optional(Clock::now()) : std::nullopt;
    lock.unlock();
    execute(job);
    lock.lock();
    if (overlaps_since) note_overlap(job.number, *overlaps_since);
    if (!job.callback.is_valid()) {
      retire(job);
      continue;
    }
    job.state = State::Finished;
    unannounced_.push_back(&job);
    if (unannounced_.size() == 1) announce(lock);
  }
}

void Line::announce(Lock& lock) noexcept {
  while (!unannounced_.empty()) {
    Job& job = *unannounced_.front();
    lock.unlock();
    {
      const WithGil gil;
      call_quietly(job.callback);
      job.callback.reset();
    }
    lock.lock();
    unannounced_.pop_front();
    retire(job);
  }
}

void Line::retire(Job& job) noexcept {
  job.state = State::Done;
  retired_.push_back(&job);
  changed_.notify_all();
}

void Line::release_retired() {
  Lock lock(mutex_);
  while (!retired_.empty()) {
    Job& job = *retired_.back();
    retired_.pop_back();
    lock.unlock();
    job.release_memory();
    Py_DECREF(job.self);
    lock.lock();
  }
}

void Line::run(Job& job) {
  refuse_reentry(job.handle);
  if (job.envelope) return run_message(job);
  bool has_retired = false;
  {
    const WithoutGil released;
    Lock lock(mutex_);
    note_awaited(posted_);
    if (take_turn(lock)) {
      catch_up(lock);
      lock.unlock();
      execute(job);
      lock.lock();
      give_turn();
    }
    has_retired = !retired_.empty();
  }
  if (has_retired) release_retired();
  conclude(job);
}

void Line::run_together(std::span<Job* const> jobs) {
  std::vector<Line*> lines;  // In one order for all threads, so that none waits for another's turn.
  for (Job* job : jobs) {
    job->line.refuse_reentry(job->handle);
    if (job->line.has_ended) raise_ending(job->handle);
    lines.push_back(&job->line);
  }
  std::ranges::sort(lines);
  lines.erase(std::unique(lines.begin(), lines.end()), lines.end());
  Failure failure;
  {
    const WithoutGil released;
    size_t taken = 0;
    for (Line* line : lines) {
      Lock lock(line->mutex_);
      line->note_awaited(line->posted_);
      if (!line->take_turn(lock)) break;
      line->catch_up(lock);
      ++taken;
    }
    if (taken == lines.size()) {
      std::deque<Call> calls;
      for (Line* line : lines) calls.emplace_back(*line);
      library.ncclGroupStart();
      for (Job* job : jobs) job->perform_steps();  // The group's end repeats any refusal.
      failure = Failure::of(library.ncclGroupEnd());
    }
    for (Line* line : std::span(lines).first(taken)) {
      const Lock lock(line->mutex_);
      line->give_turn();
    }
  }
  if (failure.code == ncclSuccess && !is_interrupted()) return;
  nb::list others;
  for (const Job* job : jobs) others.append(job->handle);
  jobs.front()->handle.attr("conclude")(describe(failure), others);
}

void Line::post(Job& job, nb::handle job_object) {
  refuse_reentry(job.handle);
  if (job.state != State::New) throw std::logic_error("a job runs only once");
  if (job.envelope) return post_message(job, job_object);
  release_retired();
  job.self = job_object.inc_ref().ptr();
  Lock lock(mutex_);
  if (has_turn()) {  // A callback, whose calls cannot wait for the worker.
    lock.unlock();
    {
      const WithoutGil released;
      Lock own(mutex_);
      catch_up(own);
      own.unlock();
      execute(job);
    }
    job.state = State::Finished;
    if (job.callback.is_valid()) call_quietly(std::exchange(job.callback, {}));
    lock.lock();
    return retire(job);
  }
  queue_.push_back(&job);
  job.state = State::Posted;
  job.number = job.last_before_callback = ++posted_;
  if (job.callback.is_valid()) note_awaited(job.number);
  job.callback.is_valid() ? standby_.wake() : standby_.note_work();
  if (std::exchange(has_worker_, true)) return;
  lock.unlock();
  try {
    job.handle.attr("start_worker")();
  } catch (...) {
    lock.lock();
    has_worker_ = false;
    throw;
  }
}

bool Line::wait(Job& job, double seconds, bool may_run) {
  refuse_reentry(job.handle);
  if (is_inherited_ && job.state != State::Done) raise_ending(job.handle);
  const bool is_done = job.envelope
                           ? wait_for_message(job, seconds < 0 ? -1 : int(std::ceil(seconds * 1e3)))
                           : wait_in_line(job, seconds, may_run);
  if (is_interrupted()) conclude(job);
  return is_done;
}

bool Line::wait_in_line(Job& job, double seconds, bool may_run) {
  bool is_done = false;
  {
    const WithoutGil released;
    const auto deadline = Clock::now() + Seconds(seconds);
    Lock lock(mutex_);
    note_awaited(job.number);
    const auto can_go_on = [&] { return job.state == State::Done || (may_run && turns_ == 0); };
    if (!has_turn() && !can_go_on() && seconds > 0) {
      if (turns_ == 0) standby_.wake();
      changed_.wait_until(lock, deadline, can_go_on);
    }
    if (job.state != State::Done && (has_turn() || can_go_on())) {
      take_turn(lock);
      run_through(lock, job.number);
      give_turn();
    }
    is_done = job.state == State::Done || (has_turn() && job.state == State::Finished);
  }
  release_retired();
  return is_done;
}

bool Line::set_callback(Job& job, nb::object callback) {
  const Lock lock(mutex_);
  if (job.state >= State::Finished) return false;
  if (!job.callback.is_valid()) job.callback = std::move(callback);
  job.last_before_callback = posted_;
  note_awaited(job.number);  // A wait for its future cannot be seen from here.
  if (job.state == State::Posted) standby_.wake();  // Its future's waiter cannot run it.
  return true;
}

void Line::serve() {
  {
    const WithoutGil released;
    Lock lock(mutex_);
    while (standby_.pause(lock, !queue_.empty(), kWorkersIdleTime)) {
      if (queue_.empty()) continue;
      // Whoever has the turn mostly runs the queue too, so this waits for no turn.
      if (turns_ > 0) {
        changed_.wait(lock, [this] { return turns_ == 0; });
        continue;
      }
      standby_.note_use();
      take_turn(lock);
      run_through(lock, UINT64_MAX);
      give_turn();
    }
    has_worker_ = false;
  }
  release_retired();
}

bool Line::wait_until_idle(double seconds) {
  const WithoutGil released;
  Lock lock(mutex_);
  note_awaited(posted_);
  const auto is_idle = [this] { return queue_.empty() && (turns_ == 0 || has_turn()); };
  return changed_.wait_for(lock, Seconds(seconds), is_idle);
}

void Line::disown_in_child() noexcept {
  std::construct_at(&mutex_);
  std::construct_at(&changed_);
  std::construct_at(&standby_);
  std::construct_at(&queue_);  // Another thread may have been changing it.
  std::construct_at(&unannounced_);
  std::construct_at(&retired_);
  messages_.clear();
  has_ended = is_inherited_ = true;
  has_worker_ = is_in_function_ = has_main_threads_call_ = false;
  owner_ = {};
  turns_ = calls_ = 0;
}

void Line::run_message(Job& job) {
  {
    const WithoutGil released;
    const Call call(*this);
    job.failure = Failure::of(job.post_message());
    if (job.failure.code == ncclSuccess) job.wait_for_message(-1);
  }
  conclude(job);
}

void Line::post_message(Job& job, nb::handle job_object) {
  // A program need not wait for its messages, whose buffers would then be kept for good.
  if (messages_.size() >= std::max(messages_at_next_sweep_, kFewestMessagesToSweep)) {
    std::vector<nb::object> unwanted;
    for (const Job* each : messages_) {
      if (Py_REFCNT(each->self) == 1) unwanted.push_back(nb::borrow(each->self));
    }
    for (const nb::object& each : unwanted) wait_for_message(nb::cast<Job&>(each), 0);
    messages_at_next_sweep_ = 2 * messages_.size();
  }
  messages_.insert(&job);
  job.self = job_object.inc_ref().ptr();
  job.state = State::Running;
  {
    const WithoutGil released;
    job.failure = Failure::of(job.post_message());
  }
  job.state = State::Posted;
  if (job.failure.code != ncclSuccess) end_message(job);
}

bool Line::wait_for_message(Job& job, int milliseconds) {
  if (job.state == State::Done) return true;
  if (job.state == State::Running) {  // Another thread waits, and only one can get the result.
    const WithoutGil released;
    if (milliseconds != 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
    return false;
  }
  job.state = State::Running;
  ncclResult_t result = ncclInvalidUsage;
  if (is_freed) {
    job.failure = {result, rank, {}};
  } else {
    const WithoutGil released;
    const Call call(*this);
    result = job.wait_for_message(milliseconds);
  }
  job.state = State::Posted;
  if (result != ncclInProgress) end_message(job);
  return result != ncclInProgress;
}

void Line::end_message(Job& job) {
  job.state = State::Done;
  messages_.erase(&job);
  job.release_memory();
  Py_DECREF(job.self);
}

void Line::cancel(const Job& job) noexcept {
  if (!job.envelope || job.state == State::Done || has_ended) return;
  const WithoutGil released;
  library.tuttiMessageCancel(comm, job.envelope->message);
}

void Line::release_messages() {
  std::vector<nb::object> jobs;
  for (const Job* job : messages_) jobs.push_back(nb::borrow(job->self));
  for (const nb::object& job : jobs) wait_for_message(nb::cast<Job&>(job), 0);
}

}  // namespace tutti::python

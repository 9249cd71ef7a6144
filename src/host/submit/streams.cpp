#include "host/submit/streams.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/thread.h"
#include "control/process/hub.h"
#include "control/session/attendance.h"
#include "host/buffers.h"
#include "host/host.h"
#include "host/submit/group.h"

namespace tutti::host {

struct Stream {
  Line line;
  std::condition_variable wake;
  std::optional<Fault> fault;  // The first that has not been reported.
  // Calls behind a failed one may use its output, so they fail too. That ends with the work that is
  // queued after the program has learned of the fault.
  std::optional<Fault> blockage;
  const Executor* blocked_by = nullptr;  // Only compared, as it may be gone.
  uint64_t first_informed_work = UINT64_MAX;
  bool closing = false;
  std::thread worker;
};

// A group or a callback.
struct Work {
  std::vector<Task> tasks;
  void (*callback)(ncclResult_t, void*) = nullptr;
  void* data = nullptr;

  std::vector<Line*> lines;
  std::vector<Stream*> streams;
  Stream* runner = nullptr;  // Null where the submitting thread runs it.
  uint64_t serial = 0;
  std::optional<Nanoseconds> awaited_since;  // Until then, the program had other work.
  bool started = false;
  bool was_given_up = false;  // The program itself aborted or revoked the communicator that failed.
  Executor* failed = nullptr;
  std::optional<Fault> fault;
};

namespace {

using Lock = std::unique_lock<std::mutex>;

struct Streams {
  std::mutex mutex;
  std::condition_variable changed;  // Wakes all but the workers.
  std::map<const void*, std::unique_ptr<Stream>> live;
  std::map<const void*, std::unique_ptr<Stream>> inherited;  // A forked child's, with no workers.
  uint64_t next_serial = 0;
  std::atomic<size_t> live_count{0};  // Spares programs with no host stream the lock.
};

constinit thread_local const Work* running_callback = nullptr;

Streams& streams() {
  static Streams& all = *[] {
    const ReserveAccess reserve;
    return new Streams;  // Workers may outlive main().
  }();
  return all;
}

void disown_streams_in_child() noexcept {
  Streams& all = streams();
  all.inherited.merge(all.live);
  all.live_count = 0;
  std::construct_at(&all.changed);  // The old one counts waiters that the fork left behind.
  all.mutex.unlock();
}

Stream& find_stream(const void* handle) {
  const auto found = streams().live.find(handle);
  if (found == streams().live.end()) {
    if (streams().inherited.contains(handle)) {
      fail(ncclInvalidUsage, "a forked child cannot use its parent's stream; create its own");
    }
    fail(ncclInvalidArgument,
         "{} is not a host stream; pass NULL to block, or a stream from tuttiStreamCreate", handle);
  }
  return *found->second;
}

bool is_first_everywhere(const Work& work) noexcept {
  return std::all_of(work.lines.begin(), work.lines.end(),
                     [&](const Line* line) { return line->entries.front().get() == &work; });
}

// On a callback's thread, refuses to wait for a line that cannot move before the callback returns.
void refuse_to_wait_behind_callback(const Line& awaited, bool only_for_blocked_thread = false) {
  if (running_callback == nullptr) return;
  std::vector<const Work*> queue{running_callback};
  std::set<const Work*> held_up;
  while (!queue.empty()) {
    const Work* work = queue.back();
    queue.pop_back();
    for (const Line* line : work->lines) {
      if (line == &awaited && (work->runner == nullptr || !only_for_blocked_thread)) {
        fail(ncclInvalidUsage,
             "a stream's callback cannot wait for work that is queued behind it, nor use a "
             "communicator in which another thread waits for such work; make this call from "
             "another thread");
      }
      const auto next =
          std::find_if(line->entries.rbegin(), line->entries.rend(), [&](const auto& each) {
            return each.get() == work;
          }).base();
      if (next != line->entries.end() && held_up.insert(next->get()).second) {
        queue.push_back(next->get());
      }
    }
  }
}

void wake_runner(const Work& work) noexcept {
  if (work.runner != nullptr) work.runner->wake.notify_one();
}

// The program waits for the line's work, or asks whether it is done.
void note_awaited(const Line& line) noexcept {
  for (const std::shared_ptr<Work>& work : line.entries | std::views::reverse) {
    if (work->awaited_since) return;
    work->awaited_since = nanoseconds_now();
  }
}

void note_overlap(const Work& work, Nanoseconds started) noexcept {
  const Nanoseconds overlap =
      (work.awaited_since ? *work.awaited_since : nanoseconds_now()) - started;
  for (const Line* line : work.lines) {
    if (line->statistics != nullptr) line->statistics->add_overlap(overlap);
  }
}

void join_lines(const std::shared_ptr<Work>& work) {
  decltype(Line::entries) places(work->lines.size(), work);  // So that nothing below can throw.
  work->serial = streams().next_serial++;
  for (Line* line : work->lines) {
    line->entries.splice(line->entries.end(), places, places.begin());
    ++line->length;
  }
  wake_runner(*work);
}

void leave_lines(Work& work) noexcept {
  const ReserveAccess reserve;
  for (Stream* stream : work.streams) {
    if (!stream->fault) stream->fault = work.fault;
    if (!work.fault || work.was_given_up || stream->blockage) continue;
    stream->blockage = work.fault;
    stream->blocked_by = work.failed;
  }
  for (Line* line : work.lines) {
    line->entries.pop_front();
    if (!line->entries.empty()) wake_runner(*line->entries.front());
    --line->length;  // Last, because an executor that looks idle may be destroyed.
  }
  streams().changed.notify_all();
}

void note_failure(Work& work, Executor& executor, std::optional<Fault> fault) noexcept {
  if (work.failed != nullptr) return;
  work.failed = &executor;
  work.was_given_up = fault && fault->is_own_wish;
  work.fault = std::move(fault);
}

// Their peers would wait for these calls, so their communicators fail with them.
void fail_if_blocked(Work& work) noexcept {
  const ReserveAccess reserve;
  for (Stream* stream : work.streams) {
    if (work.serial >= stream->first_informed_work) {
      stream->blockage.reset();
      stream->first_informed_work = UINT64_MAX;
    }
    if (!stream->blockage) continue;
    for (const Task& task : work.tasks) {
      Session& session = HostExecutor::of(task).session();
      if (session.failed()) continue;
      session.raise(Fault{
          stream->blockage->code, -1,
          fmt::format("rank {} did not run a call, as an earlier one in its stream had failed: {}",
                      session.rank(), stream->blockage->message)});
    }
  }
}

void run_work(Work& work, Lock& lock) noexcept {
  work.started = true;
  fail_if_blocked(work);
  Group group(work.tasks);  // Under the lock, so that stop() finds each task queued or running.
  const bool has_fault = work.runner != nullptr && work.runner->fault;
  const ncclResult_t status = has_fault ? work.runner->fault->code : ncclSuccess;
  const auto overlaps_since = work.awaited_since ? std::nullopt : std::optional(nanoseconds_now());
  lock.unlock();

  std::optional<Fault> fault;
  Executor* const failed = group.run(&fault);
  if (work.callback != nullptr) {
    running_callback = &work;
    work.callback(status, work.data);
    running_callback = nullptr;
  }

  lock.lock();
  if (failed != nullptr) note_failure(work, *failed, std::move(fault));
  if (overlaps_since) note_overlap(work, *overlaps_since);
  leave_lines(work);
}

void serve_stream(Stream& stream) noexcept {
  pthread_setname_np(pthread_self(), "tutti-stream");
  const auto& entries = stream.line.entries;
  Lock lock(streams().mutex);
  while (!stream.closing) {
    if (!entries.empty() && entries.front()->runner == &stream &&
        is_first_everywhere(*entries.front())) {
      const std::shared_ptr<Work> work = entries.front();
      run_work(*work, lock);
    } else {
      stream.wake.wait(lock);
    }
  }
}

// Looks the stream up anew after each wait, since another thread may have destroyed it.
Stream& wait_for_stream(const void* handle, Lock& lock) {
  if (find_stream(handle).worker.get_id() == std::this_thread::get_id()) {
    fail(ncclInvalidUsage, "a callback cannot wait for its own stream; do so from another thread");
  }
  refuse_to_wait_behind_callback(find_stream(handle).line);
  note_awaited(find_stream(handle).line);
  streams().changed.wait(lock, [&] { return find_stream(handle).line.is_empty(); });
  return find_stream(handle);
}

void report_fault(Stream& stream) {
  stream.blockage.reset();
  if (const auto fault = std::exchange(stream.fault, std::nullopt)) {
    const ReserveAccess reserve;
    throw FaultError(*fault);
  }
}

template <typename T>
void add_once(std::vector<T*>& list, T* item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

}  // namespace

Executor* enqueue(std::span<const Task> tasks) {
  const auto work = std::make_shared<Work>();
  work->tasks.assign(tasks.begin(), tasks.end());
  bool blocks = false;

  Lock lock(streams().mutex);
  for (const Task& task : tasks) {
    add_once(work->lines, &HostExecutor::of(task).line());
    if (names_a_stream(task.call.stream)) {
      add_once(work->streams, &find_stream(task.call.stream));
    } else {
      blocks = true;
    }
  }
  for (Stream* stream : work->streams) work->lines.push_back(&stream->line);
  if (!blocks) work->runner = work->streams.front();
  if (blocks) {
    work->awaited_since = 0;
    for (const Line* line : work->lines) {
      refuse_to_wait_behind_callback(*line);
      note_awaited(*line);
    }
  }
  join_lines(work);
  record_calls(tasks);
  if (!blocks) return nullptr;

  streams().changed.wait(lock, [&] { return is_first_everywhere(*work); });
  run_work(*work, lock);
  return work->failed;
}

void wait_until_empty_or_failed(HostExecutor& executor) {
  if (executor.line().is_empty()) return;
  // The line may be held up by another communicator, which a fault of this one does not wake.
  constexpr std::chrono::milliseconds kLookInterval{50};
  Lock lock(streams().mutex);
  while (!executor.line().is_empty() && !executor.session().failed()) {
    refuse_to_wait_behind_callback(executor.line());
    note_awaited(executor.line());
    streams().changed.wait_for(lock, kLookInterval);
  }
}

void refuse_to_wait_for_blocked_thread(Executor& executor) {
  if (running_callback == nullptr) return;
  const Lock lock(streams().mutex);
  refuse_to_wait_behind_callback(static_cast<HostExecutor&>(executor).line(), true);
}

void refuse_to_wait_in_callback(Executor& executor) {
  if (running_callback == nullptr) return;
  const Lock lock(streams().mutex);
  refuse_to_wait_behind_callback(static_cast<HostExecutor&>(executor).line());
}

void unblock_streams(HostExecutor& executor) noexcept {
  if (streams().live_count == 0) return;
  const Lock lock(streams().mutex);
  for (const auto& [handle, stream] : streams().live) {
    const auto& queued = stream->line.entries;
    const auto is_concerned = [&](const auto& work) {
      return work->failed == &executor ||
             std::ranges::count(work->tasks, &executor, &Task::executor) > 0;
    };
    if ((stream->blockage && stream->blocked_by == &executor) ||
        std::ranges::any_of(queued, is_concerned)) {
      stream->first_informed_work = std::min(stream->first_informed_work, streams().next_serial);
    }
  }
}

void cancel_queued(HostExecutor& executor) noexcept {
  Line& line = executor.line();
  if (line.is_empty()) return;
  const Lock lock(streams().mutex);
  // The running call may write to the same output, and must not do so after the NaN.
  executor.lane().stop();
  const auto is_cancelled = [&](const Task& task) { return task.executor == &executor; };
  for (const std::shared_ptr<Work>& work : line.entries) {
    std::erase(work->lines, &line);
    if (work->started) continue;
    for (const Task& task : work->tasks) {
      if (is_cancelled(task)) spoil_output(task.call, executor.session().size());
    }
    std::erase_if(work->tasks, is_cancelled);
    note_failure(*work, executor, executor.session().fault());
    wake_runner(*work);
  }
  line.entries.clear();
  line.length = 0;
  streams().changed.notify_all();
}

void* create_stream() {
  [[maybe_unused]] static const bool is_registered = [] {
    at_fork_outside_control([] { streams().mutex.lock(); }, [] { streams().mutex.unlock(); },
                            disown_streams_in_child);
    return true;
  }();
  auto created = std::make_unique<Stream>();
  Stream* const stream = created.get();
  const Lock lock(streams().mutex);
  streams().live.emplace(stream, std::move(created));
  try {
    stream->worker = start_thread([stream] { serve_stream(*stream); });
  } catch (...) {
    streams().live.erase(stream);
    throw;
  }
  ++streams().live_count;
  return stream;
}

void destroy_stream(void* stream) {
  Lock lock(streams().mutex);
  if (streams().inherited.contains(stream)) return;
  wait_for_stream(stream, lock).closing = true;
  const auto entry = streams().live.extract(stream);
  --streams().live_count;
  lock.unlock();
  entry.mapped()->wake.notify_one();
  entry.mapped()->worker.join();
}

bool is_stream(const void* stream) noexcept {
  if (streams().live_count == 0) return false;
  const Lock lock(streams().mutex);
  return streams().live.contains(stream);
}

void synchronize_stream(void* stream) {
  Lock lock(streams().mutex);
  report_fault(wait_for_stream(stream, lock));
}

bool stream_is_idle(void* stream) {
  const Lock lock(streams().mutex);
  Stream& found = find_stream(stream);
  note_awaited(found.line);
  if (!found.line.is_empty()) return false;
  report_fault(found);
  return true;
}

void add_stream_callback(void* stream, void (*callback)(ncclResult_t, void*), void* data) {
  const auto work = std::make_shared<Work>();
  work->callback = callback;
  work->data = data;
  const Lock lock(streams().mutex);
  work->runner = &find_stream(stream);
  work->lines.push_back(&work->runner->line);
  join_lines(work);
  note_awaited(work->runner->line);  // The program may be waiting for the callback.
}

}  // namespace tutti::host

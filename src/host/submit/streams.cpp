#include "host/submit/streams.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/error.h"
#include "base/thread.h"
#include "control/session/attendance.h"
#include "host/buffers.h"
#include "host/host.h"
#include "host/submit/group.h"

namespace tutti::host {

struct Stream {
  Line line;
  std::condition_variable wake;
  std::optional<Fault> fault;  // The first that has not been reported.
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
  bool started = false;
  Executor* failed = nullptr;
  std::optional<Fault> fault;
};

namespace {

using Lock = std::unique_lock<std::mutex>;

struct Streams {
  std::mutex mutex;
  std::condition_variable changed;  // Wakes all but the workers.
  std::map<const void*, std::unique_ptr<Stream>> live;
  std::atomic<size_t> live_count{0};  // Spares programs with no host stream the lock.
};

constinit thread_local const Work* running_callback = nullptr;

Streams& streams() {
  static Streams& all = *new Streams;  // Workers may outlive main().
  return all;
}

Stream& find_stream(const void* handle) {
  const auto found = streams().live.find(handle);
  if (found == streams().live.end()) {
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

void join_lines(const std::shared_ptr<Work>& work) {
  decltype(Line::entries) places(work->lines.size(), work);  // So that nothing below can throw.
  for (Line* line : work->lines) {
    line->entries.splice(line->entries.end(), places, places.begin());
    ++line->length;
  }
  wake_runner(*work);
}

void leave_lines(Work& work) noexcept {
  for (Stream* stream : work.streams) {
    if (!stream->fault) stream->fault = work.fault;
  }
  for (Line* line : work.lines) {
    line->entries.pop_front();
    if (!line->entries.empty()) wake_runner(*line->entries.front());
    --line->length;  // Last, because an executor that looks idle may be destroyed.
  }
  streams().changed.notify_all();
}

void run_work(Work& work, Lock& lock) noexcept {
  work.started = true;
  Group group(work.tasks);  // Under the lock, so that stop() finds each task queued or running.
  const bool has_fault = work.runner != nullptr && work.runner->fault;
  const ncclResult_t status = has_fault ? work.runner->fault->code : ncclSuccess;
  lock.unlock();

  std::optional<Fault> fault;
  Executor* const failed = group.run(&fault);
  if (work.callback != nullptr) {
    running_callback = &work;
    work.callback(status, work.data);
    running_callback = nullptr;
  }

  lock.lock();
  if (work.failed == nullptr) {
    work.failed = failed;
    work.fault = std::move(fault);
  }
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
  streams().changed.wait(lock, [&] { return find_stream(handle).line.is_empty(); });
  return find_stream(handle);
}

void report_fault(Stream& stream) {
  if (const auto fault = std::exchange(stream.fault, std::nullopt)) {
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
  for (const Line* line : work->lines) {
    if (blocks) refuse_to_wait_behind_callback(*line);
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
    if (work->failed == nullptr) {
      work->failed = &executor;
      work->fault = executor.session().fault();
    }
    wake_runner(*work);
  }
  line.entries.clear();
  line.length = 0;
  streams().changed.notify_all();
}

void* create_stream() {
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
}

}  // namespace tutti::host

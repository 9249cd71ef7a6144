// The GPU executor, as the communicator sees it. In a host-only build, whatever needs a GPU throws.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/settings.h"
#include "base/stream_timer.h"
#include "control/executor.h"
#include "control/session.h"

namespace tutti::cuda {

// A GPU, and the context in which a rank uses it.
struct Binding {
  int device = -1;
  void* context = nullptr;
  uint64_t bus_id = 0;
};

// The calling thread's current context, or device 0's primary one where it has none.
Binding bind_current_device();
// The primary context of a device. Throws ncclInvalidArgument if there is no such device.
Binding bind_device(int device);

// Any thread may call this. `settings` includes what the communicator's config asks for.
std::unique_ptr<Executor> create_executor(Session& session, const Settings& settings,
                                          const Binding& binding);

// Enqueues a group's tasks, whose executors all come from create_executor. It keeps the thread's
// current context.
void submit(std::span<const Task> tasks);

// Makes `event` complete once the work now in `stream` has.
void record_event(const Binding& binding, void* event, void* stream);

// For profiler plugins. A timer cannot be put in a stream that is being captured.
bool is_captured(const Binding& binding, void* stream);
std::unique_ptr<StreamTimer> start_timer(const Binding& binding, void* stream);
void run_in_context(const Binding& binding, const std::function<void()>& body);

// Memory on the current device that other processes can map. free_memory is false for memory from
// elsewhere, and then touches no GPU.
void* allocate_memory(size_t bytes);
bool free_memory(void* memory);

}  // namespace tutti::cuda

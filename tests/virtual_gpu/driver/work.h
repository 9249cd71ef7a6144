// The work that streams and graphs hand to GPUs: tasks, each of which waits for those before it.
#pragma once

#include <cuda.h>

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>

#include "virtual_gpu/driver/kernel.h"

namespace vgpu {

class Gpu;

// One lock guards all tasks and all objects of the API.
struct Driver {
  std::mutex mutex;
  std::condition_variable task_ended;
};
Driver& driver();
using Lock = std::unique_lock<std::mutex>;

// With none of the first three, it only marks a place.
struct Work {
  std::shared_ptr<const Launch> launch = {};
  std::function<bool()> on_gpu = {};  // Called until it returns true.
  std::function<void()> on_host = {};
  // A fill is how the CPU calls waiting kernels off, and it gives them under a second to notice.
  bool rouses_blocks = false;
};

struct Task {
  Gpu* gpu;
  Work work;
  std::shared_ptr<void> keepsake = {};  // Kept until the task ends.
  std::vector<std::shared_ptr<Task>> followers = {};
  std::atomic<int> unended_before = 0;
  int unstartable_before = 0;  // Fewer, as a kernel may let the next one start before it ends.
  bool lets_followers_start = false;
  bool has_ended = false;
};
using Tasks = std::vector<std::shared_ptr<Task>>;

// These need the lock.
std::shared_ptr<Task> submit(Gpu& gpu, const Work& work, const Tasks& after);
void let_followers_start(Task& task);
void end_task(const std::shared_ptr<Task>& task);
bool have_ended(const Tasks& tasks);
void wait_for(Tasks tasks, Lock& lock);

}  // namespace vgpu

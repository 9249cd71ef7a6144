#include "virtual_gpu/driver/work.h"

#include <algorithm>
#include <thread>

#include "virtual_gpu/driver/gpu.h"

namespace vgpu {
namespace {

bool may_overlap(const Task& earlier, const Task& later) {
  return earlier.work.launch && later.work.launch && later.work.launch->may_start_early;
}

void start_task(const std::shared_ptr<Task>& task) {
  if (!task->work.on_host) return task->gpu->accept(task);
  std::thread([task] {
    task->work.on_host();
    const Lock lock(driver().mutex);
    end_task(task);
  }).detach();
}

}  // namespace

Driver& driver() {
  static auto& state = *new Driver;  // GPUs still run while the process exits.
  return state;
}

std::shared_ptr<Task> submit(Gpu& gpu, const Work& work, const Tasks& after) {
  const auto task = std::make_shared<Task>(&gpu, work);
  for (const std::shared_ptr<Task>& earlier : after) {
    if (earlier->has_ended) continue;
    earlier->followers.push_back(task);
    ++task->unended_before;
    task->unstartable_before +=
        int(!earlier->lets_followers_start || !may_overlap(*earlier, *task));
  }
  gpu.unended.insert(task);
  if (task->unstartable_before == 0) start_task(task);
  return task;
}

void let_followers_start(Task& task) {
  task.lets_followers_start = true;
  for (const std::shared_ptr<Task>& follower : task.followers) {
    if (may_overlap(task, *follower) && --follower->unstartable_before == 0) start_task(follower);
  }
}

void end_task(const std::shared_ptr<Task>& task) {
  if (!task->lets_followers_start) let_followers_start(*task);
  for (const std::shared_ptr<Task>& follower : task->followers) {
    --follower->unended_before;
    if (!may_overlap(*task, *follower) && --follower->unstartable_before == 0) start_task(follower);
  }
  task->has_ended = true;
  task->followers.clear();
  task->keepsake.reset();
  task->gpu->unended.erase(task);
  driver().task_ended.notify_all();
}

void wait_for(Tasks tasks, Lock& lock) {
  for (; !tasks.empty(); tasks.pop_back()) {
    driver().task_ended.wait(lock, [&] { return tasks.back()->has_ended; });
  }
}

bool have_ended(const Tasks& tasks) {
  return std::ranges::all_of(tasks, [](const auto& task) { return task->has_ended; });
}

}  // namespace vgpu

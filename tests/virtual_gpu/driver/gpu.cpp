#include "virtual_gpu/driver/gpu.h"

#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <thread>
#include <utility>

namespace vgpu {
namespace {

using std::chrono_literals::operator""us;
using std::chrono_literals::operator""s;

constexpr int kRoomOfMultiprocessor = 720720;  // Every number of blocks up to 16 divides it.
constexpr auto kPatienceForRoom = 3s;

int room_for_block(const Launch& launch) {
  return kRoomOfMultiprocessor /
         launch.kernel->blocks_per_multiprocessor(launch.threads(), launch.shared_bytes);
}

int room_of(int gpu) { return Machine::get().model(gpu).multiprocessors * kRoomOfMultiprocessor; }

std::atomic<bool> is_stopping = false;
std::atomic<int> busy_gpus = 0;

}  // namespace

Gpu::Gpu(int number) : chip_(number), free_room_(room_of(number)) {
  // The program's signals are not for this thread, but its own faults are.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  std::thread([this] { run(); }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void Gpu::accept(const std::shared_ptr<Task>& task) {
  accepted_.push_back(task);
  has_accepted_ = true;
  wake_.notify_one();
}

// A GPU's stores are on their way once it has issued them, and arrive even if its process stops.
void Gpu::pause_if_stopping() {
  while (is_stopping) {
    chip_.stores.land_all();
    --busy_gpus;
    is_stopping.wait(true);
    ++busy_gpus;
  }
}

void Gpu::run() {
  pthread_setname_np(pthread_self(), fmt::format("cuda-virtual-{}", number()).c_str());
  unlock_gpu_memory();
  ++busy_gpus;
  for (;;) {
    if (has_accepted_ || started_.empty()) admit();
    pause_if_stopping();
    chip_.pages.refresh();
    for (auto started = started_.begin(); started != started_.end();) {
      if (!chip_.has_trapped && !advance(*started)) {
        ++started;
        continue;
      }
      const Lock lock(driver().mutex);
      if (chip_.has_trapped) {
        error = CUDA_ERROR_LAUNCH_FAILED;
        chip_.stores.drop_all();
      }
      end_task(started->task);
      started = started_.erase(started);
      chip_.has_progressed = true;
    }
    chip_.stores.land_those_due();
    if (std::exchange(chip_.has_progressed, false)) {
      last_progress_ = Clock::now();
    } else {
      rest();
    }
  }
}

void Gpu::admit() {
  Lock lock(driver().mutex);
  // The page table holds on to freed memory, so an idle GPU refreshes it too.
  while (accepted_.empty()) {
    chip_.pages.refresh();
    --busy_gpus;
    wake_.wait_for(lock, 1s);
    ++busy_gpus;
  }
  has_accepted_ = false;
  for (const std::shared_ptr<Task>& task : std::exchange(accepted_, {})) {
    Started& started = started_.emplace_back(task);
    if (!task->work.launch) continue;
    started.grid.emplace(*task->work.launch, ++chip_.serials);
    std::vector<uint64_t>& queue = started.queued_blocks;
    for (uint64_t block = task->work.launch->blocks(); block-- > 0;) {
      queue.push_back(block);
      std::swap(queue.back(), queue[queue.size() - 1 - chip_.chance.below(queue.size())]);
    }
  }
}

// True once the task has ended.
bool Gpu::advance(Started& started) {
  Task& task = *started.task;
  if (task.work.rouses_blocks) chip_.last_rousing = Clock::now();
  if (!started.grid) return !task.work.on_gpu || task.work.on_gpu();
  Grid& grid = *started.grid;
  grid.previous_has_ended = task.unended_before == 0;
  place_blocks(started);
  for (const std::unique_ptr<Block>& block : started.blocks) {
    if (chip_.has_trapped) return true;
    // Some blocks fall behind.
    if (!chip_.chance.one_in(4)) block->take_turn();
  }
  free_room_ += room_for_block(grid.launch) *
                int(std::erase_if(started.blocks, [](auto& block) { return block->has_ended(); }));
  if (!task.lets_followers_start && grid.blocks_that_let_next_start == grid.launch.blocks()) {
    const Lock lock(driver().mutex);
    let_followers_start(task);
  }
  return started.blocks.empty() && started.queued_blocks.empty() && grid.previous_has_ended &&
         chip_.stores.end_launch(grid.serial);
}

void Gpu::place_blocks(Started& started) {
  const int room = room_for_block(started.grid->launch);
  for (; !started.queued_blocks.empty() && free_room_ >= room; free_room_ -= room) {
    started.blocks.push_back(
        std::make_unique<Block>(chip_, *started.grid, started.queued_blocks.back()));
    started.queued_blocks.pop_back();
  }
}

void Gpu::rest() {
  const Clock::duration idle = Clock::now() - last_progress_;
  if (idle < 10us) return;
  if (idle > kPatienceForRoom) check_residency();
  Lock lock(driver().mutex);
  if (accepted_.empty()) wake_.wait_for(lock, pause_after(idle));
}

void Gpu::check_residency() {
  for (const Started& started : started_) {
    if (started.queued_blocks.empty() || !started.grid->previous_has_ended) continue;
    const Launch& launch = started.grid->launch;
    const std::string message = fmt::format(
        "{} of the {} blocks of kernel {} find no room on GPU {}, where all others wait",
        started.queued_blocks.size(), launch.blocks(), launch.kernel->name, number());
    // Behind other kernels, which may wait for a late peer, there is still hope.
    if (launch.blocks() > uint64_t(room_of(number()) / room_for_block(launch))) stop(message);
    if (!std::exchange(has_warned_, true)) warn(message);
  }
}

}  // namespace vgpu

// SIGSTOP for the calling process, as it acts beside real GPUs.
extern "C" [[gnu::visibility("default")]] void vgpu_stop_process() {
  vgpu::is_stopping = true;
  // A GPU's thread may be inside a host function that does not return.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  while (vgpu::busy_gpus > 0 && std::chrono::steady_clock::now() < deadline)
    std::this_thread::yield();
  raise(SIGSTOP);
  vgpu::is_stopping = false;
  vgpu::is_stopping.notify_all();
}

// One process's context on one GPU. A thread of its own runs the tasks that may start, in turns.
// Processes that share a GPU each get all of it, as they do in their time slices.
#pragma once

#include <list>
#include <set>

#include "virtual_gpu/driver/block.h"
#include "virtual_gpu/driver/work.h"

namespace vgpu {

class Gpu {
 public:
  explicit Gpu(int number);
  int number() const { return chip_.gpu; }

  // These need the driver's lock.
  void accept(const std::shared_ptr<Task>& task);
  std::set<std::shared_ptr<Task>> unended;
  CUresult error = CUDA_SUCCESS;  // It sticks.

 private:
  struct Started {
    std::shared_ptr<Task> task;
    std::optional<Grid> grid;
    std::vector<uint64_t> queued_blocks;
    std::vector<std::unique_ptr<Block>> blocks;
  };

  [[noreturn]] void run();
  void admit();
  void pause_if_stopping();
  bool advance(Started& started);
  void place_blocks(Started& started);
  void rest();
  void check_residency();

  Chip chip_;
  Tasks accepted_;
  std::condition_variable wake_;
  std::atomic<bool> has_accepted_ = false;
  std::list<Started> started_;
  int free_room_;
  Clock::time_point last_progress_;
  bool has_warned_ = false;
};

}  // namespace vgpu

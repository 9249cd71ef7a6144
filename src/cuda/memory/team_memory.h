// How the ranks of a host make a window together: they agree on its offset, and each maps the
// memory of its LSA team there.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>

#include "control/island.h"
#include "control/symmetric_memory.h"
#include "cuda/memory/flat_space.h"

namespace tutti::cuda {

// One of a rank's signals, with one peer. The peer writes the first count.
struct alignas(32) SignalCounts {
  uint64_t arrived, taken, sent;
};

class TeamMemory final : public SymmetricMemory {
 public:
  // `abort_flag` is an address for the GPU. `is_idle` says that none of the rank's calls is left.
  TeamMemory(Island& island, const Context& context, int team_size, uint32_t* abort_flag,
             std::function<bool()> is_idle) noexcept
      : island_(island),
        context_(context),
        team_size_(team_size),
        abort_flag_(abort_flag),
        is_idle_(std::move(is_idle)) {}
  ~TeamMemory() override;

  int team_size() const noexcept override { return team_size_; }
  SymmetricWindow add(void* buffer, size_t bytes, int flags) override;
  SymmetricWindow add_zeroed(size_t bytes) override;
  bool remove(ncclWindow_t handle) override;
  ncclDevCommWindowTable* window_table() const noexcept override { return space_->table(); }
  uint32_t* abort_flag() const noexcept override { return abort_flag_; }
  bool has_signals() const noexcept override { return has_signals_; }

  // The GPU's address of what rank `at` counts for rank `of`. Both are numbered as in the whole.
  SignalCounts* signal_counts(int at, int of, int32_t signal) const noexcept;

 private:
  struct Attempt;

  SymmetricWindow share(Attempt& attempt);
  bool compare_buffers(Attempt& attempt);
  bool find_known_stretch(Attempt& attempt);
  void agree_on_offset(Attempt& attempt);
  void map_team(Attempt& attempt);
  void publish(Attempt& attempt);
  void clear_removed(bool unmaps);
  int team_rank() const noexcept { return island_.whole().rank() % team_size_; }

  Island& island_;
  const Context& context_;
  const int team_size_;
  uint32_t* const abort_flag_;
  const std::function<bool()> is_idle_;
  SymmetricWindow signals_;
  std::atomic<bool> has_signals_ = false;

  std::mutex adding_;  // Held while waiting for peers, so remove() does not take it.
  std::mutex mutex_;   // Guards the space, which the first window makes.
  std::unique_ptr<FlatSpace> space_;
  std::set<ncclWindow_t> removed_;  // Still mapped, as a kernel may use them.
};

}  // namespace tutti::cuda

// What all communicators of one CUDA context share: the loaded kernels and the residency budget.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "cuda/gpu.h"
#include "driver/runtime.h"

namespace tutti::cuda {

enum class Kernel {
  OneShot,
  AmongFew,
  Sum2,
  Sum4,
  Sum8,
  OneShotBatch,
  AmongFewBatch,
  SumBatch,
  Unrolled,
  Bulk,
  Transfer,
  Parcels,
  Put,
  WaitForSignals,
  Relay,
  AddBias,
  Upload,
  TestPeers,
  EndHold
};
inline constexpr size_t kKernelCount = size_t(Kernel::EndHold) + 1;

struct Grid {
  uint32_t blocks, ranks, threads;
  bool may_overlap;  // With the end of the kernel before it, which saves part of a microsecond.
  uint32_t shared_bytes = 0;
};

// Its functions expect the context to be current.
class Context {
 public:
  // Loads every kernel on first use, because a lazy load waits for peers' spinning kernels.
  static Context& of(const Binding& binding);

  driver::ContextHandle handle() const noexcept { return handle_; }
  uint64_t id() const noexcept { return id_; }
  int device() const noexcept { return device_; }
  int multiprocessors() const noexcept { return multiprocessors_; }

  int free_threads() const noexcept;
  // Of all communicators.
  int ranks() const noexcept { return ranks_; }
  void add_rank(int reserved_threads) noexcept {
    ++ranks_;
    reserved_threads_ += reserved_threads;
  }
  void remove_rank(int reserved_threads) noexcept {
    --ranks_;
    reserved_threads_ -= reserved_threads;
  }

  void launch(Kernel kernel, Grid grid, void* argument, driver::Stream stream) const;
  // Copies whole words through kernel arguments, so that a graph needs no memory kept alive for it.
  void upload_in_stream(void* target, std::span<const std::byte> source,
                        driver::Stream stream) const;

  // For setup and faults. These run on a stream of the context's own, and finish() waits for them.
  void launch_aside(Kernel kernel, uint32_t threads, void* argument, uint32_t blocks = 1) const;
  void fill(std::byte* target, uint8_t value, size_t bytes) const;
  void upload(void* target, std::span<const std::byte> source) const;
  void download(std::span<std::byte> target, const void* source) const;
  void copy(void* target, const void* source, size_t bytes) const;
  void finish() const;
  bool finished() const noexcept;

 private:
  Context(const Binding& binding, uint64_t id);

  driver::ContextHandle handle_;
  uint64_t id_;
  int device_;
  int multiprocessors_;
  std::array<driver::Function, kKernelCount> kernels_{};
  bool has_launch_attributes_ = false;
  driver::Stream side_stream_ = nullptr;
  std::atomic<int> ranks_ = 0, reserved_threads_ = 0;
};

}  // namespace tutti::cuda

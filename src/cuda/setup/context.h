// What all communicators of one CUDA context share: the loaded kernels and the residency budget.
#pragma once

#include <array>
#include <atomic>
#include <span>

#include "cuda/gpu.h"
#include "driver/api.h"

namespace tutti::cuda {

enum class Kernel {
  OneShot,
  Sum2,
  Sum4,
  Sum8,
  OneShotBatch,
  Bulk,
  Transfer,
  TransferBatch,
  UploadTransfers
};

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

  CUcontext handle() const noexcept { return handle_; }
  uint64_t id() const noexcept { return id_; }
  int device() const noexcept { return device_; }
  int multiprocessors() const noexcept { return multiprocessors_; }

  int free_blocks() const noexcept;
  void reserve_blocks(int blocks) noexcept { reserved_blocks_ += blocks; }

  void launch(Kernel kernel, Grid grid, void* argument, CUstream stream) const;

  // For setup. These run on a stream of the context's own, and finish() waits for them.
  void fill(std::byte* target, uint8_t value, size_t bytes) const;
  void upload(void* target, std::span<const std::byte> source) const;
  void finish() const;
  bool finished() const noexcept;

 private:
  Context(const Binding& binding, uint64_t id);

  CUcontext handle_;
  uint64_t id_;
  int device_;
  int multiprocessors_;
  std::array<CUfunction, 9> kernels_{};
  bool overlaps_launches_ = false;
  CUstream setup_stream_ = nullptr;
  std::atomic<int> reserved_blocks_ = 0;
};

}  // namespace tutti::cuda

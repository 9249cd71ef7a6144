// Where one rank's buffers live and its work runs.
#pragma once

#include <nccl.h>

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>

namespace tutti::cli::bench {

using Memory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

// Of fixed size, since ranks exchange it.
struct DeviceInfo {
  bool is_gpu = false;
  int number = 0;  // The GPU, or the core.
  int multiprocessors = 0;
  std::array<char, 16> uuid{};
  std::array<char, 16> bus{};
  std::array<char, 64> name{};
};

// Captured work. It must be destroyed before the communicators that it uses.
class Graph {
 public:
  virtual ~Graph() = default;
  // With `takes_turn`, ranks that share a GPU are sure of hardware queues of their own.
  virtual void launch(bool takes_turn) = 0;
};

// A GPU may be shared with a rank whose kernel spins until this one launches its own. Only enter,
// copy, the end mark and Graph::launch are safe then: call the rest between barriers.
class Device {
 public:
  static constexpr size_t kLargestView = size_t{8} << 20;

  virtual ~Device() = default;
  virtual DeviceInfo info() const = 0;
  // Makes this the thread's current device, which the calls below need.
  virtual void enter() {}
  virtual cudaStream_t stream() const { return nullptr; }

  virtual Memory allocate(size_t bytes) = 0;
  virtual size_t free_gpu_bytes() { return 0; }

  // Enqueues a copy.
  virtual void copy(std::byte* to, const std::byte* from, size_t bytes) = 0;
  // Repeats a period of at most kLargestView bytes, and waits.
  virtual void fill(std::span<std::byte> to, std::span<const std::byte> period) = 0;
  // At most kLargestView bytes as the host can read them, until the next call.
  virtual std::span<const std::byte> view(std::span<const std::byte> from) { return from; }

  // Marks the end of the enqueued work. passed_mark() reads memory only, so it can be spun on;
  // is_idle() asks the driver, and throws if the work failed.
  virtual void mark() {}
  virtual bool passed_mark() const { return true; }
  virtual bool is_idle() { return true; }

  virtual void begin_capture() = 0;
  virtual std::unique_ptr<Graph> end_capture() = 0;
};

std::unique_ptr<Device> open_host();

// The GPUs are dealt out in turn to the ranks of a host.
std::unique_ptr<Device> open_gpu(int local_rank);

}  // namespace tutti::cli::bench

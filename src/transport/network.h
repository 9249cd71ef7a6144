// Ordered messages between ranks that share no memory, over TCP, RDMA or a net plugin.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "protocol/stamp.h"

namespace tutti {

// A collective's channel c uses lane c. Lanes never hold each other up.
inline constexpr int kCollectiveLanes = 16;
inline constexpr int kTransferLane = kCollectiveLanes;
inline constexpr int kSetupLane = kTransferLane + 1;
inline constexpr int kMessageLane = kSetupLane + 1;
// For what a network that is built on another tells its peers.
inline constexpr int kNoteLane = kMessageLane + 1;
inline constexpr int kLaneCount = kNoteLane + 1;

// Each direction of a route delivers in order. It opens on first use.
struct Route {
  int peer;
  int lane;
};

// Travels with every message. Where it is not what the receiver expects, the session fails with a
// mismatch. The message then never counts as received, and no byte reaches unregistered memory.
struct Label {
  uint64_t call_number;  // From 1; per directed pair on kTransferLane.
  Stamp stamp;
};

enum class MemoryPlace : uint8_t { Host, Gpu };

// Memory that the network card may use directly.
enum class NetworkMemory : int { Unregistered = -1 };

struct Payload {
  std::byte* data = nullptr;
  size_t bytes = 0;  // Both ends give the same number, which may be 0.
  // Any host memory works unregistered, though a plugin then costs a copy.
  NetworkMemory memory = NetworkMemory::Unregistered;
};

// Copies from or to GPU memory, on any thread, and returns when that is done. Throws.
using GpuCopy = std::function<void(void* to, const void* from, size_t bytes)>;

// One rank's end. One thread at a time may use it, but any may call wake(). Only sleep() waits, and
// only a GpuCopy calls CUDA. Whatever goes wrong after registration becomes the session's fault.
class Network {
 public:
  virtual ~Network() = default;

  // As NCCL_NET spells it, such as "Socket".
  virtual const char* name() const noexcept = 0;
  virtual bool reaches_gpu_memory() const noexcept = 0;
  // Whether a dma-buf must map the GPU's memory over PCIe, where the GPU also has C2C.
  virtual bool needs_pcie_mapping() const noexcept { return false; }
  // Lasts as long as the network. `dma_buffer` is a descriptor for GPU memory, or -1. Throws.
  virtual NetworkMemory register_memory(std::byte* data, size_t bytes, MemoryPlace place,
                                        int dma_buffer) = 0;
  // A program's own buffer, which stays allocated until it is deregistered. Payloads within it may
  // then move with no copy, and those in host memory need not name it. Gives Unregistered where the
  // network cannot use it. Any thread may call these.
  virtual NetworkMemory register_buffer(std::byte* /*data*/, size_t /*bytes*/,
                                        MemoryPlace /*place*/, int /*dma_buffer*/) {
    return NetworkMemory::Unregistered;
  }
  virtual void deregister_buffer(std::byte* /*data*/, size_t /*bytes*/) noexcept {}
  // For when the cards that reach GPU memory have failed. Give it before any message.
  virtual void learn_gpu_copy(const GpuCopy& /*copy*/) {}

  // Both queue a message, any number deep, and give its number on the route, from 1. The payload is
  // in use until sent() or received() reaches that number. A send may have to wait for its receive.
  virtual uint64_t send(Route route, Label label, Payload payload) noexcept = 0;
  virtual uint64_t receive(Route route, Label label, Payload payload) noexcept = 0;
  virtual uint64_t sent(Route route) const noexcept = 0;
  // A message in GPU memory counts only once kernels can see it.
  virtual uint64_t received(Route route) const noexcept = 0;

  // Moves what it can, and says whether anything moved.
  virtual bool progress() noexcept = 0;
  // Returns early once progress() has work, or wake() has been called.
  virtual void sleep(std::chrono::microseconds at_most) noexcept = 0;
  virtual void wake() noexcept = 0;

  // Drops what is queued, for good. No payload is touched after this. Without it, messages that
  // count as sent still arrive after the network is destroyed.
  virtual void stop() noexcept = 0;

  // Frees registered memory once the network is gone.
  void keep(std::shared_ptr<const void> memory) { kept_.push_back(std::move(memory)); }

 private:
  std::vector<std::shared_ptr<const void>> kept_;
};

}  // namespace tutti

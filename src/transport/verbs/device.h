// An RDMA device, which all of a process's communicators share.
#pragma once

#include <mutex>
#include <vector>

#include "transport/verbs/library.h"

namespace tutti::verbs {

class Device {
 public:
  // Throws.
  static std::shared_ptr<Device> open(const Library& library, ibv_device* device);
  Device(const Library& own_library, ibv_device* device);

  ibv_context* context() const noexcept { return context_.get(); }
  // Reads the device's asynchronous events, and counts those that may have changed a port.
  uint64_t count_changes() noexcept;
  bool is_dead() const noexcept;
  // Whether the card and the kernel can register a dma-buf.
  bool takes_dma_buffers() const noexcept;

  const Library& library;
  const std::string name;
  const std::string folder;  // Under /sys.
  ibv_device_attr attributes{};

 private:
  Handle<ibv_context> context_;
  mutable std::mutex mutex_;
  uint64_t changes_ = 0;
  bool is_dead_ = false;
};

// Whether a kernel module lets cards register GPU memory by its address.
bool has_peer_memory_module();

}  // namespace tutti::verbs

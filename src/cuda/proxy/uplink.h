// What a rank needs beyond one host: its network, the memory for that, and its proxy.
#pragma once

#include "cuda/memory/resources.h"
#include "cuda/proxy/proxy.h"
#include "tuning/fabric.h"

namespace tutti::cuda {

// All ranks call this together. It gives `fabric` the network's measured costs.
std::unique_ptr<Network> open_gpu_network(Island& island, Fabric& fabric, const Settings& settings,
                                          std::string_view gpu_bus_id);

class Uplink {
 public:
  // The context must be current, and the rank's State clear.
  Uplink(Island& island, std::unique_ptr<Network> network, Resources& resources, const View& view,
         const Placement& placement, PlanSite site, const Settings& settings,
         std::string_view gpu_bus_id, Statistics& statistics,
         std::function<void(const Wait*)> tick);

  Proxy& proxy() noexcept { return *proxy_; }

  // The context must be current.
  void register_buffer(const void* buffer, size_t bytes);
  void deregister_buffer(const void* buffer, size_t bytes) noexcept {
    card_buffers_.remove(*network_, buffer, bytes);
  }
  // The context must be current. The first window makes one-sided calls possible.
  void add_window(uint32_t number, std::span<std::byte> memory);
  void remove_window(uint32_t number, bool are_calls_running) {
    if (puts_) puts_->remove_window(number, are_calls_running);
  }
  PutTraffic& puts() noexcept { return *puts_; }
  // The session has failed. Waits until no card uses the program's buffers.
  void recall_buffers() const noexcept;
  // On the control thread.
  void report_blocked_copy() noexcept;

 private:
  void copy(void* to, const void* from, size_t bytes);

  Resources& resources_;
  const bool uses_dma_buffers_;
  const double stall_seconds_;
  Session& whole_;
  std::atomic<Nanoseconds> copying_since_ = 0;
  Nanoseconds reported_copy_ = 0;
  // The network may use the memory of these two until it has gone.
  CardBuffers card_buffers_;
  std::unique_ptr<PutTraffic> puts_;
  std::unique_ptr<Network> network_;
  std::optional<Proxy> proxy_;
};

}  // namespace tutti::cuda

// A network that two threads use: the one in a call, and the one that moves tagged messages.
#pragma once

#include <atomic>
#include <memory>
#include <thread>

#include "transport/network.h"

namespace tutti::host {

// Each takes its turn for one function. A thread that sleeps in the network is woken for that.
class SharedNetwork final : public Network {
 public:
  explicit SharedNetwork(std::unique_ptr<Network> network) noexcept
      : network_(std::move(network)) {}

  const char* name() const noexcept override { return network_->name(); }
  bool reaches_gpu_memory() const noexcept override { return network_->reaches_gpu_memory(); }
  NetworkMemory register_memory(std::byte* data, size_t bytes, MemoryPlace place,
                                int dma_buffer) override {
    return Turn(*this)->register_memory(data, bytes, place, dma_buffer);
  }
  NetworkMemory register_buffer(std::byte* data, size_t bytes, MemoryPlace place,
                                int dma_buffer) override {
    return network_->register_buffer(data, bytes, place, dma_buffer);
  }
  void deregister_buffer(std::byte* data, size_t bytes) noexcept override {
    network_->deregister_buffer(data, bytes);
  }
  uint64_t send(Route route, Label label, Payload payload) noexcept override {
    return Turn(*this)->send(route, label, payload);
  }
  uint64_t receive(Route route, Label label, Payload payload) noexcept override {
    return Turn(*this)->receive(route, label, payload);
  }
  uint64_t sent(Route route) const noexcept override { return Turn(*this)->sent(route); }
  uint64_t received(Route route) const noexcept override { return Turn(*this)->received(route); }
  bool progress() noexcept override { return Turn(*this)->progress(); }
  void sleep(std::chrono::microseconds at_most) noexcept override {
    if (contenders_.load() != 0) return std::this_thread::yield();
    Turn(*this)->sleep(at_most);
  }
  void wake() noexcept override { network_->wake(); }
  void stop() noexcept override { Turn(*this)->stop(); }

 private:
  class Turn {
   public:
    explicit Turn(const SharedNetwork& shared) noexcept : shared_(shared) {
      if (!shared.is_taken_.exchange(true, std::memory_order_acquire)) return;
      ++shared.contenders_;
      do {
        shared.network_->wake();
        std::this_thread::sleep_for(std::chrono::microseconds(1));
      } while (shared.is_taken_.exchange(true, std::memory_order_acquire));
      --shared.contenders_;
    }
    Turn(const Turn&) = delete;
    ~Turn() { shared_.is_taken_.store(false, std::memory_order_release); }
    Network* operator->() const noexcept { return shared_.network_.get(); }

   private:
    const SharedNetwork& shared_;
  };

  const std::unique_ptr<Network> network_;
  // A wait takes several turns for each poll, and a mutex would cost it twice as much.
  mutable std::atomic<bool> is_taken_{false};
  mutable std::atomic<int> contenders_{0};
};

}  // namespace tutti::host

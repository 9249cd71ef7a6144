#include "transport/threaded_network.h"

#include <atomic>
#include <deque>
#include <mutex>
#include <span>

#include "base/thread.h"

namespace tutti {
namespace {

struct Tally {
  uint64_t queued = 0;
  std::atomic<uint64_t> finished = 0;
};

struct Consignment {
  bool sends;
  Route route;
  Label label;
  Payload payload;
  uint64_t number;
  Tally* tally;
};

// A network with a thread of its own.
class Carrier {
 public:
  Carrier(std::unique_ptr<Network> network, Network& to_wake, std::atomic<bool>& has_moved,
          std::function<void()> on_no_memory)
      : network_(std::move(network)),
        to_wake_(to_wake),
        has_moved_(has_moved),
        on_no_memory_(std::move(on_no_memory)) {}
  Carrier(const Carrier&) = delete;
  ~Carrier() { end_thread(); }

  void take(const Consignment& consignment) noexcept {
    try {
      const std::lock_guard lock(mutex_);
      inbox_.push_back(consignment);
    } catch (const std::bad_alloc&) {
      return on_no_memory_();
    }
    try {
      if (!thread_.joinable() && !quitting_) thread_ = start_thread([this] { serve(); });
    } catch (const std::exception&) {
      quitting_ = true;  // progress() does the work then.
    }
    network_->wake();
  }

  bool stand_in() noexcept { return quitting_ && !stopped_ && take_turn(); }

  void stop() noexcept {
    end_thread();
    stopped_ = true;
    network_->stop();
  }

 private:
  void end_thread() noexcept {
    quitting_ = true;
    network_->wake();
    if (thread_.joinable()) thread_.join();
  }

  void serve() noexcept {
    while (!quitting_) {
      if (!take_turn()) network_->sleep(std::chrono::seconds(1));
    }
  }

  bool take_turn() noexcept {
    const size_t known = under_way_.size();
    try {
      const std::lock_guard lock(mutex_);
      under_way_.insert(under_way_.end(), inbox_.begin(), inbox_.end());
      inbox_.clear();
    } catch (const std::bad_alloc&) {
      on_no_memory_();
    }
    for (const Consignment& next : std::span(under_way_).subspan(known)) {
      (network_.get()->*(next.sends ? &Network::send : &Network::receive))(next.route, next.label,
                                                                           next.payload);
    }
    const bool moved = network_->progress();
    const size_t finished = std::erase_if(under_way_, [&](const Consignment& each) {
      if ((each.sends ? network_->sent(each.route) : network_->received(each.route)) <
          each.number) {
        return false;
      }
      each.tally->finished.store(each.number, std::memory_order_release);
      return true;
    });
    if (moved || finished > 0) has_moved_ = true;
    if (finished > 0) to_wake_.wake();
    return moved || finished > 0;
  }

  std::unique_ptr<Network> network_;
  Network& to_wake_;
  std::atomic<bool>& has_moved_;
  std::function<void()> on_no_memory_;
  std::mutex mutex_;
  std::vector<Consignment> inbox_, under_way_;
  std::atomic<bool> quitting_ = false;
  bool stopped_ = false;
  std::thread thread_;
};

class ThreadedNetwork final : public Network {
 public:
  ThreadedNetwork(std::vector<std::unique_ptr<Network>> networks, int ranks,
                  const std::function<void()>& on_no_memory)
      : own_(std::move(networks[0])), tallies_(size_t(ranks) * kCollectiveLanes * 2) {
    for (auto& network : std::span(networks).subspan(1)) {
      carriers_.emplace_back(std::move(network), *own_, has_moved_, on_no_memory);
    }
  }

  const char* name() const noexcept override { return own_->name(); }
  bool reaches_gpu_memory() const noexcept override { return false; }
  NetworkMemory register_memory(std::byte* /*data*/, size_t /*bytes*/, MemoryPlace /*place*/,
                                int /*dma_buffer*/) override {
    return NetworkMemory::Unregistered;
  }

  uint64_t send(Route route, Label label, Payload payload) noexcept override {
    return is_own(route) ? own_->send(route, label, payload) : consign(true, route, label, payload);
  }
  uint64_t receive(Route route, Label label, Payload payload) noexcept override {
    return is_own(route) ? own_->receive(route, label, payload)
                         : consign(false, route, label, payload);
  }
  uint64_t sent(Route route) const noexcept override {
    return is_own(route) ? own_->sent(route) : tallies_[index_of(true, route)].finished.load();
  }
  uint64_t received(Route route) const noexcept override {
    return is_own(route) ? own_->received(route) : tallies_[index_of(false, route)].finished.load();
  }

  bool progress() noexcept override {
    bool moved = own_->progress();
    for (Carrier& carrier : carriers_) moved |= carrier.stand_in();
    return (has_moved_ && has_moved_.exchange(false)) || moved;
  }
  void sleep(std::chrono::microseconds at_most) noexcept override { own_->sleep(at_most); }
  void wake() noexcept override { own_->wake(); }

  void stop() noexcept override {
    for (Carrier& carrier : carriers_) carrier.stop();
    own_->stop();
  }

 private:
  size_t thread_of(Route route) const noexcept {
    return size_t(route.lane) % (carriers_.size() + 1);
  }
  bool is_own(Route route) const noexcept {
    return route.lane >= kCollectiveLanes || thread_of(route) == 0;
  }
  static size_t index_of(bool sends, Route route) noexcept {
    return (size_t(route.peer) * kCollectiveLanes + size_t(route.lane)) * 2 + size_t(sends);
  }

  uint64_t consign(bool sends, Route route, Label label, Payload payload) noexcept {
    Tally& tally = tallies_[index_of(sends, route)];
    carriers_[thread_of(route) - 1].take({sends, route, label, payload, ++tally.queued, &tally});
    return tally.queued;
  }

  std::unique_ptr<Network> own_;
  std::vector<Tally> tallies_;
  std::atomic<bool> has_moved_ = false;
  std::deque<Carrier> carriers_;
};

}  // namespace

std::unique_ptr<Network> spread_over_threads(std::vector<std::unique_ptr<Network>> networks,
                                             int ranks, const std::function<void()>& on_no_memory) {
  if (networks.size() == 1) return std::move(networks[0]);
  return std::make_unique<ThreadedNetwork>(std::move(networks), ranks, on_no_memory);
}

}  // namespace tutti

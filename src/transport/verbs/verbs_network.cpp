#include "transport/verbs/verbs_network.h"

#include <fcntl.h>

#include "base/log.h"
#include "transport/route_table.h"
#include "transport/verbs/service.h"

namespace tutti::verbs {
namespace {

// The service makes connections too, so this table, which sent() reads with no lock, is apart.
struct UsedRoute {
  UsedRoute(Route /*route*/, Connection& own_connection) : connection(own_connection) {}
  Connection& connection;
};

void warn_of_copies(const Commons& commons, const Error& error) {
  static std::atomic_flag has_warned;
  if (has_warned.test_and_set()) return;
  log::alert("{}: RDMA costs an extra copy, after a failure in {}",
             commons.name_of_rank(commons.rank), error.what());
}

class VerbsNetwork final : public Network {
 public:
  VerbsNetwork(NetworkSetup setup, std::unique_ptr<Network> sockets, NetworkFaults& faults)
      : reaches_gpu_memory_(reach_gpu_memory(setup.cards)),
        needs_pcie_mapping_(setup.needs_pcie_mapping),
        waits_(setup.cards.size() + 1),
        routes_(setup.ranks),
        service_(std::make_unique<Service>(std::move(setup), std::move(sockets), faults)) {}
  ~VerbsNetwork() override {
    // The thread, the queues and the registrations are the parent's.
    if (generation_ != fork_generation()) {
      [[maybe_unused]] const Service* left_alone = service_.release();
    }
  }

  const char* name() const noexcept override { return kNetworkName; }
  bool reaches_gpu_memory() const noexcept override { return reaches_gpu_memory_; }
  bool needs_pcie_mapping() const noexcept override { return needs_pcie_mapping_; }
  NetworkMemory register_memory(std::byte* data, size_t bytes, MemoryPlace place,
                                int dma_buffer) override;
  NetworkMemory register_buffer(std::byte* data, size_t bytes, MemoryPlace place,
                                int dma_buffer) override;
  void deregister_buffer(std::byte* data, size_t bytes) noexcept override {
    const std::lock_guard guard(service_->mutex);
    service_->commons().memory.remove_buffer(data, bytes);
    service_->drop_unused_buffers();
  }
  void learn_gpu_copy(const GpuCopy& copy) override {
    const std::lock_guard guard(service_->mutex);
    service_->commons().memory.gpu_copy = copy;
  }

  uint64_t send(Route route, Label label, Payload payload) noexcept override {
    return post(route, Direction::Send, {label, payload});
  }
  uint64_t receive(Route route, Label label, Payload payload) noexcept override {
    return post(route, Direction::Receive, {label, payload});
  }
  uint64_t sent(Route route) const noexcept override {
    const UsedRoute* used = routes_.find(route);
    return used != nullptr ? used->connection.sent() : 0;
  }
  uint64_t received(Route route) const noexcept override {
    const UsedRoute* used = routes_.find(route);
    return used != nullptr ? used->connection.received() : 0;
  }

  bool progress() noexcept override {
    if (service_->wants_mutex()) return false;
    const std::lock_guard guard(service_->mutex);
    return service_->progress();
  }
  void sleep(std::chrono::microseconds at_most) noexcept override;
  void wake() noexcept override { service_->bell.ring(); }
  void stop() noexcept override {
    if (generation_ != fork_generation()) return;
    const std::lock_guard guard(service_->mutex);
    service_->stop();
  }

 private:
  Region region_of(std::byte* data, size_t bytes, MemoryPlace place, int dma_buffer) const;
  uint64_t post(Route route, Direction direction, const QueuedMessage& message) noexcept;

  const bool reaches_gpu_memory_;
  const bool needs_pcie_mapping_;
  const unsigned generation_ = fork_generation();
  std::vector<pollfd> waits_;  // For each card, and the bell.
  RouteTable<UsedRoute> routes_;
  std::unique_ptr<Service> service_;
};

Region VerbsNetwork::region_of(std::byte* data, size_t bytes, MemoryPlace place,
                               int dma_buffer) const {
  Region region{data, bytes, place};
  if (place == MemoryPlace::Gpu && !reaches_gpu_memory_) {
    fail(ncclSystemError, "the network {} cannot reach this GPU memory", name());
  }
  if (dma_buffer >= 0) {
    region.dma_buffer = Fd(fcntl(dma_buffer, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (!region.dma_buffer) fail_with_errno("registering GPU memory");
  }
  return region;
}

NetworkMemory VerbsNetwork::register_memory(std::byte* data, size_t bytes, MemoryPlace place,
                                            int dma_buffer) {
  const std::lock_guard guard(service_->mutex);
  Commons& commons = service_->commons();
  try {
    return commons.memory.add(region_of(data, bytes, place, dma_buffer));
  } catch (const Error& error) {
    if (place == MemoryPlace::Gpu) throw;
    warn_of_copies(commons, error);
    return NetworkMemory::Unregistered;
  }
}

NetworkMemory VerbsNetwork::register_buffer(std::byte* data, size_t bytes, MemoryPlace place,
                                            int dma_buffer) {
  if (bytes <= kMostEagerBytes) return NetworkMemory::Unregistered;
  const std::lock_guard guard(service_->mutex);
  try {
    return service_->commons().memory.add_buffer(region_of(data, bytes, place, dma_buffer));
  } catch (const Error& error) {
    warn_of_copies(service_->commons(), error);
    return NetworkMemory::Unregistered;
  }
}

uint64_t VerbsNetwork::post(Route route, Direction direction, const QueuedMessage& message) noexcept
    try {
  const std::lock_guard guard(service_->mutex);
  if (service_->is_stopped()) return UINT64_MAX;
  UsedRoute* used = routes_.find(route);
  if (used == nullptr) used = &routes_.add(route, service_->connection(route));
  const uint64_t number = service_->post(used->connection, direction, message);
  if (number == 1) {
    log_route(service_->commons().rank, route, direction,
              reaches_gpu_memory_ ? "IB/0/GDRDMA" : "IB/0");
  }
  return number;
} catch (const std::exception&) {
  service_->commons().faults.fail_here();
  return UINT64_MAX;
}

void VerbsNetwork::sleep(std::chrono::microseconds at_most) noexcept {
  std::unique_lock lock(service_->mutex);
  std::deque<Card>& cards = service_->commons().cards;
  for (Card& card : cards) waits_[card.index] = {card.arm(), POLLIN, 0};
  if (service_->prepare_to_sleep()) return;
  lock.unlock();
  if (!service_->bell.wait(waits_, at_most)) return;
  lock.lock();
  for (Card& card : cards) {
    const pollfd& wait = waits_[card.index];
    if (wait.fd >= 0 && wait.revents != 0) card.take_events();
  }
}

}  // namespace

bool reach_gpu_memory(const std::vector<CardChoice>& cards) noexcept {
  return std::all_of(cards.begin(), cards.end(), [](const CardChoice& card) {
    return !card.is_near || card.reaches_gpu_memory;
  });
}

void try_card(const CardChoice& card) {
  std::deque<Card> cards;
  cards.emplace_back(card, 0);
  Memory memory(cards, false);
  memory.registration(*memory.take_chunk().region, cards[0]);
}

std::unique_ptr<Network> make_network(NetworkSetup setup, std::unique_ptr<Network> sockets,
                                      NetworkFaults& faults) {
  return std::make_unique<VerbsNetwork>(std::move(setup), std::move(sockets), faults);
}

}  // namespace tutti::verbs

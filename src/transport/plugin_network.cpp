#include "transport/plugin_network.h"

#include <fcntl.h>

#include <map>

#include "base/standard_descriptors.h"
#include "transport/plugin_stream.h"
#include "transport/plugin_trial.h"
#include "transport/route_table.h"

namespace tutti {
namespace {

// A plugin has nothing to wait on, so a wait is a series of naps that grow with it.
constexpr std::chrono::microseconds kShortestNap{10};
constexpr std::chrono::microseconds kLongestNap{1000};

// A GPU's messages all lie in registered memory, and eight such pieces fill 100 GB/s for 80 us. A
// CPU's may be copied, and each connection then pins eight pieces of its own.
constexpr size_t kRegisteredPieceBytes = size_t{1} << 20;
constexpr size_t kCopiedPieceBytes = size_t{128} << 10;

// Tells a sender where the receiver of one lane listens.
struct HandleNote {
  NetHandle handle;
  int64_t lane = 0;
  uint64_t ticket = 0;
  Rail rail;

  Payload payload() noexcept { return {reinterpret_cast<std::byte*>(this), sizeof *this}; }
};

struct HandleInbox {
  HandleNote note;
  uint64_t awaited = 0;
};

struct PluginRoute {
  PluginRoute(Route own_route, PluginCommons& commons)
      : route(own_route), out(commons, Direction::Send), in(commons, Direction::Receive) {}

  PluginStream& stream(Direction direction) noexcept {
    return direction == Direction::Send ? out : in;
  }
  bool is_busy() const noexcept { return !broken && !(out.queue.empty() && in.queue.empty()); }

  const Route route;
  PluginStream out;
  PluginStream in;
  std::optional<NetHandle> peer_handle;
  int sending_device = 0;
  HandleNote own_note;
  std::optional<void*> listener;
  bool listed = false;
  bool broken = false;
};

class PluginNetwork final : public Network {
 public:
  PluginNetwork(PluginUse use, std::unique_ptr<Network> sockets, NetworkFaults& faults, int rank,
                int ranks)
      : commons_{.plugin = std::move(use.plugin),
                 .piece_bytes = use.serves_gpu ? kRegisteredPieceBytes : kCopiedPieceBytes,
                 .small_payloads_ride_along = !use.any_rank_reaches_gpu_memory,
                 .flushes = use.needs_flush},
        devices_(std::move(use.devices)),
        rail_devices_(std::move(use.rail_devices)),
        reaches_gpu_memory_(use.reaches_gpu_memory),
        needs_pcie_mapping_(use.needs_pcie_mapping),
        key_(use.key),
        rank_(rank),
        routes_(ranks),
        sockets_(std::move(sockets)),
        faults_(faults) {}
  ~PluginNetwork() override;

  const char* name() const noexcept override { return commons_.plugin->name(); }
  bool reaches_gpu_memory() const noexcept override { return reaches_gpu_memory_; }
  bool needs_pcie_mapping() const noexcept override { return needs_pcie_mapping_; }
  NetworkMemory register_memory(std::byte* data, size_t bytes, MemoryPlace place,
                                int dma_buffer) override;

  uint64_t send(Route route, Label label, Payload payload) noexcept override {
    return post(route, Direction::Send, {label, payload});
  }
  uint64_t receive(Route route, Label label, Payload payload) noexcept override {
    return post(route, Direction::Receive, {label, payload});
  }
  uint64_t sent(Route route) const noexcept override {
    const PluginRoute* state = routes_.find(route);
    return state != nullptr ? state->out.queue.finished() : 0;
  }
  uint64_t received(Route route) const noexcept override {
    const PluginRoute* state = routes_.find(route);
    return state != nullptr ? state->in.queue.finished() : 0;
  }

  bool progress() noexcept override;
  void sleep(std::chrono::microseconds at_most) noexcept override;
  void wake() noexcept override { sockets_->wake(); }
  void stop() noexcept override;

 private:
  int device_of(Route route) const noexcept {
    return devices_[size_t(route.lane) % devices_.size()];
  }
  Rail rail_of(int device) const noexcept {
    return commons_.plugin->devices()[size_t(device)].rail;
  }
  int device_towards(Route route, Rail rail) const noexcept;
  // Those that may carry a message.
  const std::vector<int>& used_devices() const noexcept {
    return rail_devices_.empty() ? devices_ : rail_devices_;
  }
  bool all_devices_take(int memory_kind) const noexcept;
  void log_opening(Route route, Direction direction, int device) const;
  PluginRoute& state_of(Route route);
  uint64_t post(Route route, Direction direction, const QueuedMessage& message) noexcept;
  bool advance(PluginRoute& state, Direction direction) noexcept;
  void open_sender(PluginRoute& state);
  void open_receiver(PluginRoute& state);

  PluginCommons commons_;
  const std::vector<int> devices_;
  const std::vector<int> rail_devices_;
  const bool reaches_gpu_memory_;
  const bool needs_pcie_mapping_;
  const uint64_t key_;
  uint64_t listeners_ = 0;
  const int rank_;
  const unsigned generation_ = fork_generation();
  RouteTable<PluginRoute> routes_;
  std::vector<PluginRoute*> busy_;
  std::map<int, HandleInbox> inboxes_;
  const std::unique_ptr<Network> sockets_;
  NetworkFaults& faults_;
  std::chrono::microseconds nap_ = kShortestNap;
  bool moved_ = false;  // Outside progress(), which has yet to say so.
  bool stopped_ = false;
};

PluginNetwork::~PluginNetwork() {
  if (generation_ == fork_generation()) {
    stop();
  } else {
    // The connections and the plugin's context are the parent's.
    [[maybe_unused]] const NetPlugin* left_alone = commons_.plugin.release();
  }
}

void PluginNetwork::stop() noexcept {
  if (std::exchange(stopped_, true) || generation_ != fork_generation()) return;
  sockets_->stop();
  busy_.clear();
  for (const auto& state : routes_.all()) {
    state->out.close();
    state->in.close();
    if (state->listener) commons_.plugin->close_listener(*state->listener);
  }
}

int PluginNetwork::device_towards(Route route, Rail rail) const noexcept {
  const auto is_on_rail = [&](int device) { return rail_of(device) == rail; };
  const auto found = std::find_if(rail_devices_.begin(), rail_devices_.end(), is_on_rail);
  return is_on_rail(device_of(route)) || found == rail_devices_.end() ? device_of(route) : *found;
}

void PluginNetwork::log_opening(Route route, Direction direction, int device) const {
  log_route(rank_, route, direction,
            fmt::format("{}/{}{}", name(), device, reaches_gpu_memory_ ? "/GDRDMA" : ""));
}

bool PluginNetwork::all_devices_take(int memory_kind) const noexcept {
  return std::all_of(used_devices().begin(), used_devices().end(), [&](int device) {
    return (commons_.plugin->devices()[size_t(device)].memory_kinds & memory_kind) != 0;
  });
}

// The plugin registers memory for each connection, and so hears of it only when one uses it. GPU
// memory gets a trial now, while the caller can still fall back on host memory.
NetworkMemory PluginNetwork::register_memory(std::byte* data, size_t bytes, MemoryPlace place,
                                             int dma_buffer) {
  Fd copy;
  if (place == MemoryPlace::Gpu) {
    const bool by_descriptor = dma_buffer >= 0 && all_devices_take(NCCL_PTR_DMABUF);
    if (!reaches_gpu_memory_ || !(by_descriptor || all_devices_take(NCCL_PTR_CUDA))) {
      fail(ncclSystemError, "the network {} cannot reach this GPU memory", name());
    }
    if (by_descriptor) copy = Fd(fcntl(dma_buffer, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
    if (by_descriptor && !copy) fail_with_errno("registering GPU memory");
    for (const int device : used_devices()) {
      try_gpu_memory(*commons_.plugin, device, data, bytes, copy.get());
    }
  }
  commons_.regions.push_back({data, bytes, place, std::move(copy)});
  return NetworkMemory(commons_.regions.size() - 1);
}

PluginRoute& PluginNetwork::state_of(Route route) {
  PluginRoute* state = routes_.find(route);
  return state != nullptr ? *state : routes_.add(route, commons_);
}

uint64_t PluginNetwork::post(Route route, Direction direction,
                             const QueuedMessage& message) noexcept try {
  if (stopped_) return UINT64_MAX;
  PluginRoute& state = state_of(route);
  const uint64_t number = state.stream(direction).queue.push(message);
  if (!state.listed) busy_.push_back(&state);
  state.listed = true;
  moved_ |= advance(state, direction);
  nap_ = kShortestNap;
  return number;
} catch (const std::exception&) {
  faults_.fail_here();
  return UINT64_MAX;
}

bool PluginNetwork::advance(PluginRoute& state, Direction direction) noexcept {
  PluginStream& stream = state.stream(direction);
  if (state.broken || stream.queue.empty()) return false;
  try {
    if (!stream.is_open()) direction == Direction::Send ? open_sender(state) : open_receiver(state);
    const bool moved = stream.is_open() && stream.advance();
    const auto& refusal = stream.refused();
    if (!refusal) return moved;
    faults_.mismatch(state.route, refusal->expected, refusal->arrived);
  } catch (const BrokenConnection& error) {
    faults_.lose(state.route, direction, stream.queue.front().header, error.what());
  } catch (const std::exception&) {
    faults_.fail_here();
  }
  state.broken = true;
  return true;
}

// A peer's handles come on one socket, in the order in which it first receives on each lane.
void PluginNetwork::open_sender(PluginRoute& state) {
  const Route side{state.route.peer, kSetupLane};
  HandleInbox& inbox = inboxes_[side.peer];
  while (!state.peer_handle) {
    if (inbox.awaited == 0) inbox.awaited = sockets_->receive(side, {}, inbox.note.payload());
    if (sockets_->received(side) < inbox.awaited) return;
    inbox.awaited = 0;
    const int64_t lane = inbox.note.lane;
    if (lane < 0 || lane >= kLaneCount) throw BrokenConnection(ncclRemoteError, "it named no lane");
    PluginRoute& offered = state_of({side.peer, int(lane)});
    offered.peer_handle = inbox.note.handle;
    offered.sending_device = device_towards(offered.route, inbox.note.rail);
    offered.out.ticket = inbox.note.ticket;
    moved_ = true;
  }
  const StandardDescriptorGuard guard;
  state.out.open(commons_.plugin->connect(state.sending_device, *state.peer_handle));
  if (state.out.is_open()) log_opening(state.route, Direction::Send, state.sending_device);
}

void PluginNetwork::open_receiver(PluginRoute& state) {
  NetPlugin& plugin = *commons_.plugin;
  const StandardDescriptorGuard guard;
  if (!state.listener) {
    state.listener = plugin.listen(device_of(state.route), state.own_note.handle);
    log_opening(state.route, Direction::Receive, device_of(state.route));
    state.own_note.rail = rail_of(device_of(state.route));
    state.own_note.lane = state.route.lane;
    state.own_note.ticket = state.in.ticket = key_ + ++listeners_;
    sockets_->send({state.route.peer, kSetupLane}, {}, state.own_note.payload());
  }
  state.in.open(plugin.accept(*state.listener));
  if (!state.in.is_open()) return;
  plugin.close_listener(*state.listener);
  state.listener.reset();
}

bool PluginNetwork::progress() noexcept {
  if (stopped_) return false;
  bool moved = sockets_->progress();
  size_t kept = 0;
  for (PluginRoute* state : busy_) {
    moved |= advance(*state, Direction::Send);
    moved |= advance(*state, Direction::Receive);
    state->listed = state->is_busy();
    if (state->listed) busy_[kept++] = state;
  }
  busy_.resize(kept);
  moved |= std::exchange(moved_, false);
  if (moved) nap_ = kShortestNap;
  return moved;
}

void PluginNetwork::sleep(std::chrono::microseconds at_most) noexcept {
  if (moved_ && !stopped_) return;
  sockets_->sleep(busy_.empty() ? at_most : std::min(at_most, nap_));
  nap_ = std::min(kLongestNap, nap_ + nap_ / 8);
}

}  // namespace

std::unique_ptr<Network> make_plugin_network(PluginUse use, std::unique_ptr<Network> sockets,
                                             NetworkFaults& faults, int rank, int ranks) {
  return std::make_unique<PluginNetwork>(std::move(use), std::move(sockets), faults, rank, ranks);
}

}  // namespace tutti

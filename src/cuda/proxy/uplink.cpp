#include "cuda/proxy/uplink.h"

#include <algorithm>

#include "base/cpu_quota.h"
#include "base/error.h"
#include "base/log.h"
#include "base/poll_until.h"
#include "control/setup/open_network.h"
#include "cuda/faults/board.h"
#include "cuda/rank/geometry.h"
#include "topology/near_cores.h"
#include "transport/threaded_network.h"

namespace tutti::cuda {
namespace {

// Half of a rank's share of the cores, as the program needs some too.
int affordable_threads(int island_ranks) {
  constexpr int kMost = 4;
  const CpuShare share = own_cpu_share();
  const double usable = std::min<double>(CPU_COUNT(&share.cores), share.quota_cores);
  return std::clamp(int(usable) / island_ranks / 2, 1, kMost);
}

// Gives the GPU's address of the slots, or null.
std::byte* provide_on_gpu(Network& network, Resources& resources, size_t bytes, SlotMemory& slots,
                          int rank, bool as_dma_buffer) {
  const int device = resources.context.device();
  try {
    driver::MappedMemory mapped(
        driver::PhysicalMemory::create(device, bytes, driver::Sharing::Network), {&device, 1});
    std::byte* const base = mapped.range.get();
    const Fd dma_buffer =
        as_dma_buffer ? driver::export_dma_buffer(base, bytes, network.needs_pcie_mapping()) : Fd();
    slots = {base, network.register_memory(base, bytes, MemoryPlace::Gpu, dma_buffer.get())};
    resources.network_on_gpu.emplace(std::move(mapped));
    return base;
  } catch (const Error& error) {
    log::info(log::Subsystem::Init | log::Subsystem::Net,
              "Rank {}: the network cannot use GPU memory directly: {}", rank, error.what());
    return nullptr;
  }
}

}  // namespace

std::unique_ptr<Network> open_gpu_network(Island& island, Fabric& fabric, const Settings& settings,
                                          std::string_view gpu_bus_id) {
  Session& session = island.whole();
  std::vector<std::unique_ptr<Network>> networks;
  Network& first =
      *networks.emplace_back(open_network(session, fabric.layout, settings, gpu_bus_id));
  fabric.network = measure_network(session, first, fabric.layout, ProbeMemory::Registered);
  if (first.name() != std::string_view("Socket")) return std::move(networks[0]);
  const std::vector<int> wishes =
      session.all_gather(settings.socket_threads.value_or(affordable_threads(island.size())));
  Settings for_sockets = settings;
  for_sockets.net = "Socket";
  while (int(networks.size()) < *std::min_element(wishes.begin(), wishes.end())) {
    networks.push_back(open_network(session, fabric.layout, for_sockets, gpu_bus_id));
  }
  return spread_over_threads(std::move(networks), session.size(), [&session] {
    session.raise(Fault{ncclSystemError, session.rank(), "out of memory"});
  });
}

Uplink::Uplink(Island& island, std::unique_ptr<Network> network, Resources& resources,
               const View& view, const Placement& placement, PlanSite site,
               const Settings& settings, std::string_view gpu_bus_id, Statistics& statistics,
               std::function<void(const Wait*)> tick)
    : resources_(resources),
      uses_dma_buffers_(settings.dma_buffers),
      stall_seconds_(settings.stall_seconds),
      whole_(island.whole()),
      network_(std::move(network)) {
  // The pages are touched here, and the proxy's threads inherit these cores.
  const topology::NearCores near(gpu_bus_id);
  const NetworkArea area(placement);
  const size_t slot_bytes = area.bytes + TransferTraffic::kBytes;
  const size_t page_bytes =
      round_up(sizeof(ProxyPage) + area.slots * sizeof(SlotTags), driver::kPageBytes);
  SlotMemory slots;
  std::byte* on_gpu = network_->reaches_gpu_memory()
                          ? provide_on_gpu(*network_, resources, slot_bytes, slots, whole_.rank(),
                                           uses_dma_buffers_)
                          : nullptr;
  log::info(log::Subsystem::Net, "Rank {}: {} MiB of slots for NET/{} in {}", whole_.rank(),
            slot_bytes >> 20, network_->name(),
            on_gpu != nullptr ? "GPU memory (GDRDMA)" : "pinned host memory");
  if (on_gpu != nullptr) {
    network_->learn_gpu_copy(
        [this](void* to, const void* from, size_t bytes) { copy(to, from, bytes); });
  }
  resources.network_on_host =
      take_pinned_memory(resources.context, page_bytes + (on_gpu != nullptr ? 0 : slot_bytes));
  std::byte* const pinned = resources.network_on_host->pin.get();
  std::fill_n(pinned, sizeof(ProxyPage) + area.slots * sizeof(SlotTags), std::byte{});
  if (on_gpu == nullptr) {
    slots = {pinned + page_bytes,
             network_->register_memory(pinned + page_bytes, slot_bytes, MemoryPlace::Host, -1)};
    on_gpu = driver::device_address(slots.base);
  }

  const std::array addresses{driver::device_address(pinned), on_gpu, on_gpu + area.bytes};
  static_assert(sizeof addresses == offsetof(NetworkState, announced));
  resources.context.upload(&view.state_of(island.rank())->network,
                           std::as_bytes(std::span(addresses)));
  resources.context.finish();
  Board& board = resources.arena->board();
  write_board(board.ranks[island.rank()].gates[kRoundGate].open, 1);  // Nothing has parked.
  proxy_.emplace(
      island, *network_, statistics,
      ProxySetup{
          .site = std::move(site),
          .page = reinterpret_cast<ProxyPage*>(pinned),
          .board = &board,
          .collective_slots = slots,
          .piece_slots = {slots.base + area.bytes, slots.registration},
          .card_buffers = &card_buffers_,
          .slots = area.slots,
          .salt = view.salt,
          .gated = placement.gated,
          .crew = resources.arena->ranks_in_context_of(island.rank()),
          .enter_context =
              [context = resources.context.handle()] { driver::runtime().set_context(context); },
          .has_graphs = [&order = resources.order] { return order.used_by_graphs(); },
          .tick = std::move(tick)});
}

void Uplink::copy(void* to, const void* from, size_t bytes) {
  const Context& context = resources_.context;
  const driver::ContextScope scope(context.handle());
  const driver::RelaxedCapture relaxed;
  copying_since_ = nanoseconds_now();
  context.copy(to, from, bytes);
  context.finish();
  copying_since_ = 0;
}

// The proxy, which reports all other waits, is then stuck in the copy or behind it.
void Uplink::report_blocked_copy() noexcept {
  const Nanoseconds since = copying_since_;
  const double seconds = double(nanoseconds_now() - since) / 1e9;
  if (since == 0 || stall_seconds_ == 0 || seconds < stall_seconds_ || whole_.failed() ||
      std::exchange(reported_copy_, since) == since) {
    return;
  }
  log::alert(
      "rank {}: stall: no RDMA port that reaches its GPU works, and for {:.0f} s CUDA has held up "
      "the copy that takes their place, probably behind a cudaFree or a kernel's first launch; "
      "repair the ports, or set NCCL_NET_GDR_LEVEL=LOC",
      whole_.rank(), seconds);
}

// Cards that could not take the slots in GPU memory cannot take the program's either.
void Uplink::register_buffer(const void* buffer, size_t bytes) {
  if (resources_.network_on_gpu)
    card_buffers_.add(*network_, buffer, bytes, uses_dma_buffers_, whole_.rank());
}

void Uplink::add_window(uint32_t number, std::span<std::byte> memory) {
  if (!puts_) {
    resources_.relay_slots =
        take_pinned_memory(resources_.context, round_up(RelayLanes::kBytes, driver::kPageBytes));
    std::byte* const pinned = resources_.relay_slots->pin.get();
    puts_ = std::make_unique<PutTraffic>(whole_, *network_,
                                         RelayLanes(pinned, driver::device_address(pinned)));
    proxy_->serve_puts(*puts_);
  }
  puts_->add_window(number, memory);
}

void Uplink::recall_buffers() const noexcept {
  constexpr std::chrono::milliseconds kPatience{200};
  if (card_buffers_.has_had_any()) poll_until([&] { return proxy_->has_stopped(); }, kPatience);
}

}  // namespace tutti::cuda

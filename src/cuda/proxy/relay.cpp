#include "cuda/proxy/relay.h"

#include <algorithm>

#include "base/cpu_quota.h"
#include "base/error.h"
#include "base/log.h"
#include "control/setup/open_network.h"
#include "control/setup/survey.h"
#include "cuda/proxy/fit.h"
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

}  // namespace

Relay::Relay(Island& island, Resources& resources, const View& view, Fabric fabric,
             const Settings& settings, std::string_view gpu_bus_id)
    : island_(island),
      resources_(resources),
      view_(view),
      network_(open_network(island.whole(), fabric.layout, settings, gpu_bus_id)),
      planner_(make_planner(std::move(fabric), settings, gpu_bus_id)),
      proxy_(island, *network_, prepare_proxy(), planner_.sizes()) {}

// Gives their number, with the proxy's own.
int Relay::add_network_threads(const Layout& layout, Settings settings,
                               std::string_view gpu_bus_id) {
  if (network_->name() != std::string_view("Socket")) return 1;
  Session& session = island_.whole();
  const std::vector<int> wishes =
      session.all_gather(settings.socket_threads.value_or(affordable_threads(island_.size())));
  const int threads = *std::min_element(wishes.begin(), wishes.end());
  settings.net = "Socket";
  std::vector<std::unique_ptr<Network>> networks;
  networks.push_back(std::move(network_));
  while (int(networks.size()) < threads) {
    networks.push_back(open_network(session, layout, settings, gpu_bus_id));
  }
  network_ = spread_over_threads(std::move(networks), session.size(), [&session] {
    session.raise(Fault{ncclSystemError, session.rank(), "out of memory"});
  });
  return threads;
}

Planner Relay::make_planner(Fabric fabric, const Settings& settings, std::string_view gpu_bus_id) {
  Session& session = island_.whole();
  fabric.network = measure_network(session, *network_, fabric.layout);
  const int threads = add_network_threads(fabric.layout, settings, gpu_bus_id);
  const auto fit = [&](const ChoiceTable& table) {
    return fit_to_proxy(table, fabric, std::min(threads, settings.max_ctas.value_or(threads)));
  };
  return {fabric, agree_on_tuner(session, fabric, settings, fit), session.rank(),
          view_.geometry.channels};
}

size_t Relay::gpu_bytes() const noexcept {
  return resources_.network_on_gpu ? resources_.network_on_gpu->physical.bytes() : 0;
}

bool Relay::provide_on_gpu(PostMemory& memory, size_t bytes) {
  const int device = resources_.context.device();
  try {
    driver::MappedMemory mapped(driver::PhysicalMemory::create_for_network(device, bytes),
                                {&device, 1});
    std::byte* const base = mapped.range.get();
    memory.registration = network_->register_memory(base, bytes, MemoryPlace::Gpu,
                                                    driver::export_dma_buffer(base, bytes).get());
    memory.far_on_gpu = memory.far_on_network = base;
    resources_.network_on_gpu.emplace(std::move(mapped));
    return true;
  } catch (const Error& error) {
    log::info(log::Subsystem::Net, "Rank {}: the network cannot use GPU memory directly: {}",
              island_.whole().rank(), error.what());
    return false;
  }
}

ProxySetup Relay::prepare_proxy() {
  const size_t bytes = 2 * planner_.sizes().far_area(island_.whole().size());
  PostMemory post{.staging = view_.staging};
  const bool on_gpu = network_->reaches_gpu_memory() && provide_on_gpu(post, bytes);
  if (!on_gpu) {
    resources_.network_on_host = take_pinned_memory(resources_.context, bytes);
    post.far_on_network = resources_.network_on_host->pin.get();
    post.far_on_gpu = driver::device_address(post.far_on_network);
    post.registration =
        network_->register_memory(post.far_on_network, bytes, MemoryPlace::Host, -1);
  }
  log::info(log::Subsystem::Net, "Rank {}: {} MiB of slots for NET/{} in {}",
            island_.whole().rank(), bytes >> 20, network_->name(),
            on_gpu ? "GPU memory (GDRDMA)" : "pinned host memory");
  Arena& arena = *resources_.arena;
  return {post,
          view_.geometry,
          arena.host_mailbox(island_.rank()),
          &arena.board(),
          std::span(view_.state_of(island_.rank())->programs, kProgramBytes),
          arena.crew_of(island_.rank()).members(),
          [context = resources_.context.handle()] { driver::api().cuCtxSetCurrent(context); }};
}

void Relay::launch(std::span<const Share> shares, CUstream stream, const driver::Capture& capture) {
  const Relay& lead = *shares[0].relay;
  std::vector<Errand> errands;
  uint32_t passes = 0;
  for (const Share& share : shares) {
    passes = std::max(passes, errands.emplace_back(share.relay->planner_.plan(share.calls)).passes);
  }
  Batch<kBatchCapacity> batch;
  batch.view = lead.view_;
  batch.calls = 1;
  batch.rounds = passes;
  const auto operands = most_operands(lead.island_.whole().size());
  Grid grid{1, uint32_t(shares.size()), kBlockThreads, false, uint32_t(operands * sizeof(void*))};
  for (size_t index = 0; index < shares.size(); ++index) {
    Errand& errand = errands[index];
    errand.passes = passes;
    errand.lead = lead.island_.rank();
    Relay& relay = *shares[index].relay;
    if (capture) errand.graphs = relay.resources_.order.lifetime_of(capture);
    Work& work = batch.works[index] = {};
    work.rank = uint8_t(relay.island_.rank());
    work.blocks = uint16_t(errand.blocks);
    work.ticket = relay.proxy_.file(std::move(errand));
    grid.blocks = std::max<uint32_t>(grid.blocks, work.blocks);
  }
  for (batch.step = 0; batch.step <= passes; ++batch.step) {
    if (batch.step > 0) wait_at_gate(batch.view, lead.island_.rank(), kRoundGate, stream);
    lead.resources_.context.launch(Kernel::Bulk, grid, &batch, stream);
  }
}

}  // namespace tutti::cuda

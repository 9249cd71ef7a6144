// Makes a rank's executor, together with all other ranks.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.h"
#include "base/log.h"
#include "control/setup/survey.h"
#include "cuda/gpu.h"
#include "cuda/setup/amd.h"
#include "cuda/setup/peer_test.h"
#include "cuda/setup/tuning.h"
#include "cuda/submit/executor.h"

namespace tutti::cuda {
namespace {

GpuId id_of_gpu(int device) {
  GpuId uuid{};
  driver::check(driver::runtime().device_uuid(&uuid, device), "identifying a GPU");
  return uuid;
}

void check_limits(const Session& session, const Layout& layout) {
  if (session.size() > kMaxWholeRanks) {
    fail(ncclInvalidUsage, "{} GPU ranks are more than the limit of {}", session.size(),
         kMaxWholeRanks);
  }
  std::vector<int> sizes(size_t(session.size()));
  const std::vector<int>& hosts =
      layout.real_host_of_rank.empty() ? layout.host_of_rank : layout.real_host_of_rank;
  for (int rank = 0; rank < session.size(); ++rank) {
    if (++sizes[hosts[rank]] <= kMaxRanks) continue;
    fail(ncclInvalidUsage, "the GPU ranks on host {} are more than the limit of {}",
         session.member(rank).host_name, kMaxRanks);
  }
}

std::string bus_id_of(int device) {
  std::array<char, 32> text{};
  driver::check(driver::runtime().device_bus_id(text.data(), int(text.size()), device),
                "reading a GPU's bus id");
  return text.data();
}

PeerInfo describe_rank(const Island& session, const Context& context, const Settings& settings) {
  static std::atomic<uint64_t> serials = 0;
  return {.host_key = session.member(session.rank()).host_key,
          .process_key = session.member(session.rank()).process_key,
          .context_id = context.id(),
          .serial = ++serials,
          .gpu = id_of_gpu(context.device()),
          .device = context.device(),
          .multiprocessors = context.multiprocessors(),
          .free_threads = context.free_threads(),
          .min_blocks = settings.min_ctas.value_or(1),
          .max_blocks = std::max(settings.max_ctas.value_or(kMaxBlocks), 1),
          .island_ranks = session.size(),
          .single_copy = settings.single_copy,
          .has_wide_waits =
              driver::attribute_of(context.device(), driver::Attribute::HasWideWaits) != 0};
}

RankSet ask_about_peer_access(std::span<const PeerInfo> peers, int rank) {
  const auto can_access = [&](const GpuId& gpu) -> std::optional<bool> {
    for (int device = 0, count = driver::device_count(); device < count; ++device) {
      if (id_of_gpu(device) != gpu) continue;
      int reaches = 0;
      driver::check(driver::runtime().can_access_peer(&reaches, peers[rank].device, device),
                    "asking about peer access");
      return reaches != 0;
    }
    return std::nullopt;
  };
  return reachable_ranks(peers, rank, can_access);
}

PlainBuffers open_plain_buffers(Session& session, const Context& context,
                                const Placement& placement) {
  if (placement.one_context) return PlainBuffers::Reachable;
  if (!placement.one_process || !placement.single_copy) return PlainBuffers::Unreachable;
  bool enabled = true;
  for (void* peer : session.all_gather<void*>(context.handle())) {
    if (peer == context.handle()) continue;
    const driver::Result result =
        driver::runtime().enable_peer_access(static_cast<driver::ContextHandle>(peer));
    enabled &= result == driver::kSuccess || result == driver::kPeerAccessAlreadyEnabled;
  }
  return all_agree(session, enabled) ? PlainBuffers::ReachableIfFromCudaMalloc
                                     : PlainBuffers::Unreachable;
}

// Keeps of the pairs that should have peer access those whose memory could be mapped, and passed a
// test.
void open_arena(Surroundings& found, Context& context, const Settings& settings) {
  Island& island = *found.island;
  const PeerInfo own = describe_rank(island, context, settings);
  const std::vector<PeerInfo> peers = island.all_gather(own);
  const std::vector<PeerInfo> all =
      island.size() < island.whole().size() ? island.whole().all_gather(own) : peers;
  const std::vector<RankSet>& forbidden = found.fabric.layout.forbidden_peers;
  const RankSet allowed = forbidden.empty() ? ~RankSet{0} : ~forbidden[island.whole().rank()];
  const auto place = [&](RankSet reachable) {
    return choose_placement(peers, island.all_gather(reachable), all, settings);
  };
  const Placement hoped_for = found.placement =
      place(ask_about_peer_access(peers, island.rank()) & allowed);
  found.resources =
      make_resources(context, Arena::open(island, peers, hoped_for), settings.graph_mixing);
  Arena& arena = *found.resources->arena;
  found.crew = Crew::join(peers, island.rank(), arena.geometry(), hoped_for);
  if (!hoped_for.one_context) found.placement = place(arena.mapped_for(island.rank()));
  const RankSet mapped = found.placement.direct_peers[size_t(island.rank())];
  const bool has_links =
      ranks_of_gpu(peers, 0) != all_ranks(island.size()) || settings.gpu_wait == GpuWait::Kernel;
  if (has_links && found.placement.uses_gpu_staging()) {
    found.placement = place(test_peer_links(island, context, arena, mapped));
  }
  const RankSet direct = found.placement.direct_peers[size_t(island.rank())];
  const auto warn = [&](RankSet lost, const char* cause) {
    if ((lost &= ~all_ranks(island.rank() + 1)) == 0) return;
    log::alert("ranks {} and {} exchange data through host memory, which is slower, as {}",
               island.whole().rank(), island.global(std::countr_zero(lost)), cause);
  };
  warn(hoped_for.direct_peers[size_t(island.rank())] & ~mapped,
       "one cannot map the other's GPU memory; NCCL_DEBUG=INFO shows why");
  warn(mapped & ~direct,
       "data sent between their GPUs did not arrive although the driver reports peer access; turn "
       "off PCIe ACS and the IOMMU");
  arena.settle(island, found.placement);
}

Surroundings explore(Session& session, Context& context, const Settings& settings) {
  Surroundings found;
  Fabric& fabric = found.fabric;
  fabric.layout = islands_of(session, settings, true);
  check_limits(session, fabric.layout);
  found.bus_id = bus_id_of(context.device());
  arrange_layout(session, fabric.layout, settings, found.bus_id);
  found.island = std::make_unique<Island>(session, fabric.layout);
  open_arena(found, context, settings);
  Arena& arena = *found.resources->arena;
  const Placement& placement = found.placement;
  found.plain_buffers = open_plain_buffers(*found.island, context, placement);
  fabric.medium = placement.medium;
  fabric.keeps_lines_whole = fabric.layout.peers_use_nvlink && !placement.uses_host_memory();
  if constexpr (kIsAmd) {
    fabric.keeps_lines_whole =
        try_protocols(*found.island, context, arena, placement, fabric.keeps_lines_whole);
  }
  fabric.reaches_buffers =
      placement.single_copy && found.plain_buffers != PlainBuffers::Unreachable;
  found.team_size = longest_team(found.island->ranks(), placement.direct_peers);
  if (placement.spans_hosts()) {
    struct HostLinks {
      Medium medium;
      bool keeps_lines_whole;
      uint8_t team_size;
    };
    const HostLinks own{fabric.medium, fabric.keeps_lines_whole, uint8_t(found.team_size)};
    for (const HostLinks& each : session.all_gather(own)) {
      found.team_size = std::gcd(found.team_size, each.team_size);
      fabric.medium = std::max(fabric.medium, each.medium);
      fabric.keeps_lines_whole &= each.keeps_lines_whole;
    }
    fabric.reaches_buffers = false;
    found.network = open_gpu_network(*found.island, fabric, settings, found.bus_id);
  }
  found.tuner = agree_on_gpu_tuner(session, fabric, placement, arena.geometry(), settings);
  if (placement.walks_plans()) {
    found.plans = Plans(*found.tuner, plan_site_of(*found.island, fabric.layout), placement);
    found.resident_code = found.plans.take_resident_code();
  }
  arena.allocate_states(*found.island, found.plans.gpu_bytes());
  return found;
}

void log_placement(const Session& session, const Placement& placement, const MemoryUse& memory) {
  const char* memory_path = !placement.uses_host_memory() ? "GPU memory"
                            : placement.uses_gpu_staging()
                                ? "GPU memory, and host memory between GPUs without peer access"
                                : "host memory, as peer access is missing or disabled";
  const char* waiting =
      placement.gated ? "streams wait, as the GPU is time-sliced" : "kernels wait";
  log::info(log::Subsystem::Init,
            "Rank {} of {}: {} blocks of {} threads through {}; {}; {} scope; {} MiB of GPU memory",
            session.rank(), session.size(), placement.blocks, placement.threads, memory_path,
            waiting, placement.system_scope ? "system" : "GPU",
            (memory.persistent_bytes + memory.suspendable_bytes) >> 20);
}

Binding describe_binding(int device, driver::ContextHandle context) {
  const auto part = [&](driver::Attribute attribute) {
    return uint64_t(driver::attribute_of(device, attribute));
  };
  // The digits of "domain:bus:device.0" as one number, as NCCL's logs have it.
  return {device, context,
          part(driver::Attribute::PciDomain) << 20 | part(driver::Attribute::PciBus) << 12 |
              part(driver::Attribute::PciDevice) << 4};
}

}  // namespace

Binding bind_device(int device) {
  if (const int count = driver::device_count(); device < 0 || device >= count) {
    fail(ncclInvalidArgument, "there is no GPU {}: this process sees {}", device, count);
  }
  return describe_binding(device, driver::primary_context(device));
}

Binding bind_current_device() {
  driver::ContextHandle context = nullptr;
  driver::check(driver::runtime().current_context(&context), "reading the current GPU context");
  if (context == nullptr) return bind_device(0);
  int device = 0;
  driver::check(driver::runtime().context_device(&device), "reading the current GPU");
  // The runtime may make a primary context current before it has started it.
  unsigned long long id = 0;
  if (driver::runtime().context_id(context, &id) != driver::kSuccess) return bind_device(device);
  return describe_binding(device, context);
}

std::unique_ptr<Executor> create_executor(Session& session, const Settings& wanted,
                                          const Binding& binding) {
  if constexpr (kIsAmd) warn_of_untried_hardware(session);
  const Settings settings = kIsAmd ? settings_for_amd(wanted) : wanted;
  const driver::ContextScope scope(static_cast<driver::ContextHandle>(binding.context));
  const driver::RelaxedCapture relaxed;
  free_leftovers();
  Context& context = Context::of(binding);
  Surroundings surroundings = explore(session, context, settings);
  const Placement placement = surroundings.placement;
  auto executor = std::make_unique<GpuExecutor>(context, std::move(surroundings), settings);
  session.barrier();  // Every mailbox is clear before anyone writes to it.
  log_placement(session, placement, executor->memory_use());
  return executor;
}

void record_event(const Binding& binding, void* event, void* stream) {
  const driver::ContextScope scope(static_cast<driver::ContextHandle>(binding.context));
  driver::check(driver::runtime().record_event(static_cast<driver::EventHandle>(event),
                                               static_cast<driver::Stream>(stream)),
                "recording the launch completion event");
}

}  // namespace tutti::cuda

// Makes a rank's executor, together with all other ranks.
#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/log.h"
#include "control/setup/survey.h"
#include "cuda/executor.h"
#include "cuda/gpu.h"

namespace tutti::cuda {
namespace {

GpuId id_of_gpu(int device) {
  CUuuid uuid{};
  driver::check(driver::api().cuDeviceGetUuid(&uuid, device), "identifying a GPU");
  return std::bit_cast<GpuId>(uuid);
}

void check_limits(const Session& session, const Layout& layout) {
  if (session.size() > kMaxRelayedRanks) {
    fail(ncclInvalidUsage, "{} GPU ranks are more than the limit of {}", session.size(),
         kMaxRelayedRanks);
  }
  std::vector<int> sizes(size_t(session.size()));
  for (int rank = 0; rank < session.size(); ++rank) {
    if (++sizes[layout.host_of_rank[rank]] <= kMaxRanks) continue;
    fail(ncclInvalidUsage, "the GPU ranks on host {} are more than the limit of {}",
         session.member(rank).host_name, kMaxRanks);
  }
}

std::string bus_id_of(int device) {
  std::array<char, 32> text{};
  driver::check(driver::api().cuDeviceGetPCIBusId(text.data(), int(text.size()), device),
                "reading a GPU's bus id");
  return text.data();
}

Site describe_site(const Session& session, const Context& context, const Settings& settings) {
  static std::atomic<uint64_t> serials = 0;
  return {.process_key = session.member(session.rank()).process_key,
          .context_id = context.id(),
          .serial = ++serials,
          .gpu = id_of_gpu(context.device()),
          .device = context.device(),
          .multiprocessors = context.multiprocessors(),
          .free_blocks = context.free_blocks(),
          .min_blocks = settings.min_ctas.value_or(1),
          .max_blocks = std::max(settings.max_ctas.value_or(kMaxChannels), 1),
          .single_copy = settings.single_copy,
          .has_wide_waits =
              driver::attribute_of(context.device(),
                                   CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS) != 0};
}

RankSet ask_about_peer_access(std::span<const Site> sites, int rank) {
  const auto can_access = [&](const GpuId& gpu) -> std::optional<bool> {
    for (int device = 0, count = driver::device_count(); device < count; ++device) {
      if (id_of_gpu(device) != gpu) continue;
      int reaches = 0;
      driver::check(driver::api().cuDeviceCanAccessPeer(&reaches, sites[rank].device, device),
                    "asking about peer access");
      return reaches != 0;
    }
    return std::nullopt;
  };
  return reachable_ranks(sites, rank, can_access);
}

PlainBuffers open_plain_buffers(Session& session, const Context& context,
                                const Placement& placement) {
  if (placement.relayed_ranks > 0) return PlainBuffers::Unreachable;
  if (placement.one_context) return PlainBuffers::Reachable;
  if (!placement.one_process || !placement.single_copy) return PlainBuffers::Unreachable;
  bool enabled = true;
  for (void* peer : session.all_gather<void*>(context.handle())) {
    if (peer == context.handle()) continue;
    const CUresult result = driver::api().cuCtxEnablePeerAccess(static_cast<CUcontext>(peer), 0);
    enabled &= result == CUDA_SUCCESS || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
  }
  return all_agree(session, enabled) ? PlainBuffers::ReachableIfFromCudaMalloc
                                     : PlainBuffers::Unreachable;
}

// Without `tries_peers`, only ranks of one context count as reaching each other.
bool open_arena(Surroundings& surroundings, const Context& context, const Settings& settings,
                bool tries_peers) {
  Island& island = *surroundings.island;
  const Site own = describe_site(island, context, settings);
  const std::vector<Site> sites = island.all_gather(own);
  const std::vector<RankSet>& forbidden = surroundings.fabric.layout.forbidden_peers;
  const RankSet allowed = forbidden.empty() ? ~RankSet{0} : ~forbidden[island.whole().rank()];
  const std::vector<RankSet> reachable =
      island.all_gather(tries_peers ? ask_about_peer_access(sites, island.rank()) & allowed
                                    : ranks_of_context(sites, island.rank()));
  Placement& placement = surroundings.placement = choose_placement(sites, reachable, settings);
  if (!surroundings.all_sites.empty()) {
    placement = relay_between_islands(placement, sites, surroundings.all_sites, settings);
  }
  surroundings.arena = Arena::open(island, sites, placement);
  return surroundings.arena != nullptr;
}

Surroundings explore(Session& session, const Context& context, const Settings& settings) {
  Surroundings found;
  Layout& layout = found.fabric.layout = islands_of(session, settings, true);
  check_limits(session, layout);
  found.bus_id = bus_id_of(context.device());
  arrange_layout(session, layout, settings, found.bus_id);
  found.island = std::make_unique<Island>(session, layout);
  const bool has_others = found.island->size() < session.size();
  if (has_others) found.all_sites = session.all_gather(describe_site(session, context, settings));

  if (!open_arena(found, context, settings, true)) {
    if (found.island->rank() == 0) {
      log::alert(
          "a GPU cannot map its peers' memory, so data goes through host memory, which is "
          "slower; NCCL_DEBUG=INFO shows why");
    }
    if (!open_arena(found, context, settings, false)) {
      fail(ncclUnhandledCudaError, "rank {}: its GPU memory could not be mapped", session.rank());
    }
  }
  found.plain_buffers = open_plain_buffers(*found.island, context, found.placement);
  found.fabric.medium = found.placement.medium;
  if (has_others) {
    const std::vector<Medium> media = session.all_gather(found.placement.medium);
    found.fabric.medium = *std::max_element(media.begin(), media.end());
  }
  const bool keeps_lines_whole = layout.peers_use_nvlink && !found.placement.in_host_memory;
  found.fabric.keeps_lines_whole =
      has_others ? all_agree(session, keeps_lines_whole) : keeps_lines_whole;
  return found;
}

void log_placement(const Session& session, const Placement& placement, const MemoryUse& memory) {
  const char* memory_path = placement.in_host_memory
                                ? "host memory, as peer access is missing or disabled"
                                : "GPU memory";
  const char* waiting =
      placement.gated ? "streams wait, as the GPU is time-sliced" : "kernels wait";
  log::info(log::Subsystem::Init,
            "Rank {} of {}: {} channels through {}; {}; {} scope; {} MiB of GPU memory",
            session.rank(), session.size(), placement.channels, memory_path, waiting,
            placement.system_scope ? "system" : "GPU",
            (memory.persistent_bytes + memory.suspendable_bytes) >> 20);
}

Binding describe_binding(int device, CUcontext context) {
  const auto part = [&](CUdevice_attribute attribute) {
    return uint64_t(driver::attribute_of(device, attribute));
  };
  // The digits of "domain:bus:device.0" as one number, as NCCL's logs have it.
  return {device, context,
          part(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID) << 20 |
              part(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) << 12 |
              part(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID) << 4};
}

}  // namespace

Binding bind_device(int device) {
  if (const int count = driver::device_count(); device < 0 || device >= count) {
    fail(ncclInvalidArgument, "there is no GPU {}: this process sees {}", device, count);
  }
  return describe_binding(device, driver::primary_context(device));
}

Binding bind_current_device() {
  CUcontext context = nullptr;
  driver::check(driver::api().cuCtxGetCurrent(&context), "reading the current CUDA context");
  if (context == nullptr) return bind_device(0);
  CUdevice device = 0;
  driver::check(driver::api().cuCtxGetDevice(&device), "reading the current GPU");
  // The runtime may make a primary context current before it has started it.
  unsigned long long id = 0;
  if (driver::api().cuCtxGetId(context, &id) != CUDA_SUCCESS) return bind_device(device);
  return describe_binding(device, context);
}

std::unique_ptr<Executor> create_executor(Session& session, const Settings& settings,
                                          const Binding& binding) {
  const driver::ContextScope scope(static_cast<CUcontext>(binding.context));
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
  const driver::ContextScope scope(static_cast<CUcontext>(binding.context));
  driver::check(
      driver::api().cuEventRecord(static_cast<CUevent>(event), static_cast<CUstream>(stream)),
      "recording the launch completion event");
}

}  // namespace tutti::cuda

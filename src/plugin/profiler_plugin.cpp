#include "plugin/profiler_plugin.h"

#include <map>
#include <mutex>

#include "base/fork_safe_lock.h"
#include "base/log.h"
#include "base/settings_forms.h"
#include "plugin/library.h"
#include "plugin/logger.h"

namespace tutti {
namespace {

// Plugins start and finish one at a time: NVIDIA's example passes over a rank that starts while
// another does.
ForkSafeLock profiler_starts;

// A plugin has one mask in a process. It may set it in its first init alone, and change it at any
// time. Never destroyed, and used under profiler_starts.
int& mask_of(const profiler::Functions& functions) {
  static auto* const masks = new std::map<const void*, int>;
  return (*masks)[&functions];
}

struct FoundProfiler {
  const profiler::Functions* functions = nullptr;
  int version = 0;
};

FoundProfiler newest_profiler_in(const PluginLibrary& library) {
  constexpr int kNewestVersion = 7;
  for (int version = kNewestVersion; library.handle != nullptr && version >= 1; --version) {
    if (const void* found = library.symbol(fmt::format("ncclProfiler_v{}", version).c_str())) {
      return {static_cast<const profiler::Functions*>(found), version};
    }
  }
  return {};
}

// Plugins keep these pointers, and know only the names that NCCL gives. It has none for uint8.
const char* profiler_name_of(DataType type) noexcept {
  constexpr std::array<const char*, kDataTypeCount> kNames{
      "ncclInt8",    "ncclInt8",     "ncclInt32",      "ncclUint32",
      "ncclInt64",   "ncclUint64",   "ncclFloat16",    "ncclFloat32",
      "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};
  return kNames[size_t(type)];
}

const char* profiler_name_of(Algorithm algorithm) noexcept {
  if (algorithm == Algorithm::Ring) return "RING";
  return algorithm == Algorithm::Tree ? "TREE" : name_of(algorithm);
}

const char* profiler_name_of(Protocol protocol) noexcept {
  return protocol == Protocol::Simple ? "SIMPLE" : name_of(protocol);
}

}  // namespace

std::unique_ptr<ProfilerPlugin> ProfilerPlugin::open(const Settings& settings, ProfiledRank rank) {
  const std::string& choice = settings.profiler_plugin;
  if (upper_case(choice) == "NONE") return nullptr;
  const auto give_up = [](const std::string& why) {
    if (is_first_mention(why)) log::alert("PROFILER/Plugin: {}; going on without a profiler", why);
    return nullptr;
  };
  PluginLibrary library = open_plugin_library("profiler", choice);
  if (library.handle == nullptr) {
    if (!choice.empty() || !library.absent) return give_up(library.error);
    if (rank.hosts == 1 || upper_case(settings.net) == "SOCKET") return nullptr;
    library = open_first_net_library(settings.net_plugin);
    if (newest_profiler_in(library).version == 0) return nullptr;
  }
  const auto [functions, version] = newest_profiler_in(library);
  if (functions == nullptr || functions->init.v1 == nullptr || functions->start_event == nullptr ||
      functions->stop_event == nullptr) {
    return give_up(library.path + " has no usable ncclProfiler_v1 to ncclProfiler_v7");
  }
  auto plugin = std::make_unique<ProfilerPlugin>(*functions, version, std::move(rank));
  if (const ncclResult_t result = plugin->init(); result != ncclSuccess) {
    return give_up(fmt::format("the init of {} failed with result {}", library.path, int(result)));
  }
  log::info(log::Subsystem::Init, "PROFILER/Plugin: Loaded {} (v{})",
            functions->name != nullptr ? functions->name : "a profiler", version);
  log::info(log::Subsystem::Init, "Successfully loaded external profiler plugin {}", library.path);
  return plugin;
}

ncclResult_t ProfilerPlugin::init() {
  const std::lock_guard lock(profiler_starts);
  mask_ = &mask_of(functions_);
  const auto& [name, id, hosts, ranks, rank] = rank_;
  void* context = nullptr;
  const ncclResult_t result = version_ >= 5 ? functions_.init.v5(&context, id, mask_, name.c_str(),
                                                                 hosts, ranks, rank, log_for_plugin)
                              : version_ == 4
                                  ? functions_.init.v4(&context, mask_, name.c_str(), id, hosts,
                                                       ranks, rank, log_for_plugin)
                                  : functions_.init.v1(&context, mask_);
  if (result == ncclSuccess) context_ = context;
  return result;
}

ProfilerPlugin::~ProfilerPlugin() {
  if (context_ == nullptr || functions_.finalize == nullptr) return;
  const std::lock_guard lock(profiler_starts);
  functions_.finalize(context_);
}

int ProfilerPlugin::wanted_events() const noexcept {
  using namespace profiler;
  int events = __atomic_load_n(mask_, __ATOMIC_RELAXED);
  if (version_ < 3) events &= ~kKernelChannel;
  if ((events & (kProxyOp | kProxyStep | kKernelChannel | kNetPlugin)) != 0) events |= kColl | kP2p;
  if ((events & kColl) != 0) events |= kGroup | kCollApi;
  if ((events & kP2p) != 0) events |= kGroup | kP2pApi;
  if ((events & (kGroup | kCollApi | kP2pApi | kKernelLaunch)) != 0) events |= kGroupApi;
  return version_ >= 5 ? events : events & ~(kGroupApi | kCollApi | kP2pApi | kKernelLaunch);
}

profiler::Event ProfilerPlugin::event_of(profiler::EventType type, void* parent) const noexcept {
  return {uint64_t(type), parent, rank_.rank, {}};
}

void* ProfilerPlugin::start(profiler::Event& event) const noexcept {
  void* handle = nullptr;
  return functions_.start_event(context_, &handle, &event) == ncclSuccess ? handle : nullptr;
}

void* ProfilerPlugin::start_group_api(int depth, bool is_captured) const noexcept {
  profiler::Event event = event_of(profiler::kGroupApi, nullptr);
  event.group_api = {is_captured, depth};
  return start(event);
}

void* ProfilerPlugin::start_call_api(void* group_api, const ProfiledCall& profiled) const noexcept {
  const Call& call = profiled.call;
  const bool is_transfer = is_point_to_point(call.kind);
  profiler::Event event = event_of(is_transfer ? profiler::kP2pApi : profiler::kCollApi, group_api);
  const char* type = profiler_name_of(call.type);
  if (is_transfer) {
    event.p2p_api = {name_of(call.kind), call.count,           type,
                     call.stream,        profiled.is_captured, profiled.user_tag};
  } else {
    event.coll_api = {name_of(call.kind),   call.count,       type, call.root, call.stream,
                      profiled.is_captured, profiled.user_tag};
  }
  return start(event);
}

void* ProfilerPlugin::start_group() const noexcept {
  profiler::Event event = event_of(profiler::kGroup, nullptr);
  return start(event);
}

void* ProfilerPlugin::start_call(void* call_api, void* group,
                                 const ProfiledCall& call) const noexcept {
  const bool is_transfer = is_point_to_point(call.call.kind);
  // Version 1 has numbers for calls, and none for this one.
  if (version_ == 1 && call.call.kind == Collective::Barrier) return nullptr;
  profiler::Event event =
      event_of(is_transfer ? profiler::kP2p : profiler::kColl, version_ >= 5 ? call_api : group);
  is_transfer ? describe_transfer(event, group, call) : describe_collective(event, group, call);
  return start(event);
}

void ProfilerPlugin::describe_collective(profiler::Event& event, void* group,
                                         const ProfiledCall& profiled) const noexcept {
  const Call& call = profiled.call;
  const Choice choice = profiled.choice.value_or(Choice{});
  const profiler::Coll coll{profiled.sequence_number,
                            name_of(call.kind),
                            call.input,
                            call.output,
                            call.count,
                            call.root,
                            profiler_name_of(call.type),
                            uint8_t(profiled.is_timed),
                            0,
                            profiler_name_of(choice.algorithm),
                            profiler_name_of(choice.protocol),
                            group,
                            "",
                            false,
                            profiled.user_tag};
  const profiler::Owner owner{rank_.communicator_name.c_str(), rank_.communicator_id};
  if (version_ >= 4) {
    event.coll = coll;
  } else if (version_ == 3) {
    event.coll_v3 = {owner, coll};
  } else if (version_ == 2) {
    event.coll_v2 = {owner,
                     coll.sequence_number,
                     coll.function,
                     coll.send,
                     coll.receive,
                     coll.count,
                     coll.root,
                     coll.type,
                     call.segment_bytes(),
                     coll.channels,
                     coll.warps,
                     coll.algorithm,
                     coll.protocol};
  } else {
    // The first five collectives, the types and the protocols have NCCL's numbers. Tree is 0 and
    // Ring 1.
    event.coll_v1 = {owner,
                     coll.sequence_number,
                     uint8_t(call.kind),
                     coll.send,
                     coll.receive,
                     coll.count,
                     coll.root,
                     uint8_t(call.type),
                     uint32_t(call.op),
                     call.segment_bytes(),
                     coll.channels,
                     coll.warps,
                     uint8_t(choice.algorithm != Algorithm::Tree),
                     uint8_t(choice.protocol)};
  }
}

void ProfilerPlugin::describe_transfer(profiler::Event& event, void* group,
                                       const ProfiledCall& profiled) const noexcept {
  constexpr uint8_t kSendNumber = 6;
  constexpr uint8_t kRecvNumber = 7;
  const Call& call = profiled.call;
  const bool sends = call.kind == Collective::Send;
  const profiler::P2p p2p{name_of(call.kind),
                          sends ? call.input : call.output,
                          profiler_name_of(call.type),
                          call.count,
                          call.root,
                          uint8_t(profiled.is_timed),
                          group,
                          profiled.user_tag};
  const profiler::Owner owner{rank_.communicator_name.c_str(), rank_.communicator_id};
  if (version_ >= 4) {
    event.p2p = p2p;
  } else if (version_ >= 2) {
    event.p2p_v2 = {owner, p2p};
  } else {
    event.p2p_v1 = {owner,      sends ? kSendNumber : kRecvNumber,
                    p2p.buffer, uint8_t(call.type),
                    p2p.count,  p2p.peer};
  }
}

void* ProfilerPlugin::start_launch(void* group_api, void* stream) const noexcept {
  profiler::Event event = event_of(profiler::kKernelLaunch, group_api);
  event.launch_stream = stream;
  return start(event);
}

void* ProfilerPlugin::start_kernel(void* call, uint64_t nanoseconds) const noexcept {
  profiler::Event event = event_of(profiler::kKernelChannel, call);
  event.kernel_channel = {0, nanoseconds};
  return start(event);
}

void ProfilerPlugin::record(void* event, profiler::EventState state) const noexcept {
  if (event != nullptr && functions_.record_state != nullptr)
    functions_.record_state(event, state, nullptr);
}

void ProfilerPlugin::stop_kernel(void* event, uint64_t nanoseconds) const noexcept {
  if (event != nullptr && version_ >= 4 && functions_.record_state != nullptr) {
    functions_.record_state(event, profiler::kKernelChannelStop, &nanoseconds);
  }
  stop(event);
}

void ProfilerPlugin::stop(void* event) const noexcept {
  if (event != nullptr) functions_.stop_event(event);
}

}  // namespace tutti

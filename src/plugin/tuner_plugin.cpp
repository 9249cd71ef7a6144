#include "plugin/tuner_plugin.h"

#include <nccl_tuner.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>

#include "base/log.h"
#include "base/settings_forms.h"
#include "plugin/library.h"
#include "plugin/logger.h"

namespace tutti {
namespace {

constexpr log::Subsystem kTunerLines = log::Subsystem::Init | log::Subsystem::Tuning;

thread_local bool tuner_plugin_is_quiet = false;

__attribute__((format(printf, 5, 6))) void log_for_tuner_plugin(ncclDebugLogLevel level,
                                                                unsigned long flags,
                                                                const char* file, int line,
                                                                const char* format, ...) {
  if (format == nullptr || (tuner_plugin_is_quiet && level != NCCL_LOG_WARN)) return;
  std::array<char, 1024> text{};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  log_for_plugin(level, flags, file, line, "%s", text.data());
}

// What the versions have, side by side.
struct TunerFunctions {
  int version = 0;
  const char* name = nullptr;
  decltype(ncclTuner_v3_t::init) init_v3 = nullptr;
  ncclTunerInit_v5_t init_v5 = nullptr;
  decltype(ncclTuner_v3_t::getCollInfo) adjust_v3 = nullptr;
  ncclTunerGetCollInfo_t adjust_v4 = nullptr;
  decltype(ncclTuner_v3_t::destroy) finish = nullptr;
  decltype(ncclTuner_v6_t::getChunkSize) chunk = nullptr;

  bool is_complete() const {
    return (init_v3 != nullptr || init_v5 != nullptr) &&
           (adjust_v3 != nullptr || adjust_v4 != nullptr);
  }
};

TunerFunctions newest_tuner_in(const PluginLibrary& library) {
  if (library.handle == nullptr) return {};
  if (const auto* v6 = static_cast<const ncclTuner_v6_t*>(library.symbol("ncclTunerPlugin_v6"))) {
    return {6,       v6->name,        nullptr,      v6->init,
            nullptr, v6->getCollInfo, v6->finalize, v6->getChunkSize};
  }
  if (const auto* v5 = static_cast<const ncclTuner_v5_t*>(library.symbol("ncclTunerPlugin_v5"))) {
    return {5, v5->name, nullptr, v5->init, nullptr, v5->getCollInfo, v5->finalize};
  }
  if (const auto* v4 = static_cast<const ncclTuner_v4_t*>(library.symbol("ncclTunerPlugin_v4"))) {
    return {4, v4->name, v4->init, nullptr, nullptr, v4->getCollInfo, v4->destroy};
  }
  if (const auto* v3 = static_cast<const ncclTuner_v3_t*>(library.symbol("ncclTunerPlugin_v3"))) {
    return {3, v3->name, v3->init, nullptr, v3->getCollInfo, nullptr, v3->destroy};
  }
  return {};
}

class TunerPlugin final : public Advisor {
 public:
  explicit TunerPlugin(const TunerFunctions& functions) : functions_(functions) {}
  TunerPlugin(const TunerPlugin&) = delete;
  TunerPlugin& operator=(const TunerPlugin&) = delete;
  ~TunerPlugin() override {
    if (has_started_ && functions_.finish != nullptr) functions_.finish(context_);
  }

  ncclResult_t start(const Cluster& cluster, uint64_t communicator_id) {
    const auto ranks = size_t(cluster.ranks);
    const auto hosts = size_t(cluster.hosts);
    domains_ = {cluster.hosts, cluster.fewest_ranks_per_host, cluster.ranks_per_host};
    const ncclResult_t result =
        functions_.init_v5 != nullptr
            ? functions_.init_v5(&context_, communicator_id, ranks, hosts, log_for_tuner_plugin,
                                 &domains_, &constants_)
            : functions_.init_v3(ranks, hosts, log_for_tuner_plugin, &context_);
    has_started_ = result == ncclSuccess;
    return result;
  }

  bool adjust(Collective kind, size_t bytes, AdvisedCosts& costs) noexcept override {
    std::array<std::array<float, NCCL_NUM_PROTOCOLS>, NCCL_NUM_ALGORITHMS> table{};
    for (auto& row : table) row.fill(AdvisedCosts::kUnavailable);
    table[NCCL_ALGO_TREE] = costs.tree;
    table[NCCL_ALGO_RING] = costs.ring;
    auto** const flat = reinterpret_cast<float**>(table.data());
    const ncclResult_t result =
        functions_.adjust_v4 != nullptr
            ? functions_.adjust_v4(context_, ncclFunc_t(kind), bytes, 1, flat, NCCL_NUM_ALGORITHMS,
                                   NCCL_NUM_PROTOCOLS, 0, &costs.channels)
            : functions_.adjust_v3(context_, ncclFunc_t(kind), bytes, 1, flat, NCCL_NUM_ALGORITHMS,
                                   NCCL_NUM_PROTOCOLS, &costs.channels);
    costs.tree = table[NCCL_ALGO_TREE];
    costs.ring = table[NCCL_ALGO_RING];
    return result == ncclSuccess;
  }

  // The plugin knows two algorithms: Tree stands for those of few hops, and Ring for the rest.
  size_t chunk_bytes(Collective kind, size_t bytes, const Choice& choice) noexcept override {
    if (functions_.chunk == nullptr) return choice.chunk_bytes;
    const bool has_few_hops = traits_of(choice.algorithm).has_few_hops;
    size_t chunk = choice.chunk_bytes;
    const ncclResult_t result = functions_.chunk(context_, ncclFunc_t(kind), bytes,
                                                 has_few_hops ? NCCL_ALGO_TREE : NCCL_ALGO_RING,
                                                 int(choice.protocol), choice.channels, &chunk);
    return result == ncclSuccess && chunk > 0 ? chunk : choice.chunk_bytes;
  }

 private:
  TunerFunctions functions_;
  void* context_ = nullptr;
  bool has_started_ = false;
  // The plugin may keep pointers to these.
  ncclNvlDomainInfo_v5_t domains_{};
  ncclTunerConstants_v5_t constants_{};
};

// A network plugin may bring a tuner, which is meant for GPUs on that network.
PluginLibrary library_of_net_plugin(const Settings& settings, const Cluster& cluster) {
  if (cluster.hosts == 1 || cluster.medium == Medium::CpuMemory) return {};
  return open_first_net_library(settings.net_plugin);
}

}  // namespace

std::unique_ptr<Advisor> open_tuner_plugin(const Settings& settings, const Cluster& cluster,
                                           uint64_t communicator_id) {
  const std::string& choice = settings.tuner_plugin;
  if (upper_case(choice) == "NONE") return nullptr;
  const auto give_up = [&](const std::string& why) {
    log::alert("TUNER/Plugin: {}; Tutti's own cost model chooses", why);
    return nullptr;
  };
  PluginLibrary library = open_plugin_library("tuner", choice);
  if (library.handle == nullptr) {
    if (!choice.empty() || !library.absent) return give_up(library.error);
    library = library_of_net_plugin(settings, cluster);
    if (newest_tuner_in(library).version == 0) return nullptr;
  }
  const TunerFunctions functions = newest_tuner_in(library);
  if (!functions.is_complete()) {
    return give_up(library.path + " has no usable ncclTunerPlugin_v3 to ncclTunerPlugin_v6");
  }
  auto plugin = std::make_unique<TunerPlugin>(functions);
  if (const ncclResult_t result = plugin->start(cluster, communicator_id); result != ncclSuccess) {
    return give_up(fmt::format("the init of {} failed with result {}", library.path, int(result)));
  }
  log::info(kTunerLines, "TUNER/Plugin: Using {} (v{})",
            functions.name != nullptr ? functions.name : "a tuner", functions.version);
  log::info(kTunerLines, "Successfully loaded external tuner plugin {}", library.path);
  return plugin;
}

QuietTunerPlugin::QuietTunerPlugin() noexcept { tuner_plugin_is_quiet = true; }
QuietTunerPlugin::~QuietTunerPlugin() { tuner_plugin_is_quiet = false; }

}  // namespace tutti

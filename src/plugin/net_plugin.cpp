#include "plugin/net_plugin.h"

#include "base/log.h"
#include "base/settings_forms.h"
#include "base/settings_source.h"
#include "plugin/library.h"
#include "plugin/net_versions.h"

namespace tutti {
namespace {

struct NetRequest {
  const Settings& settings;
  uint64_t communicator_id;
};

// Gives null if the library lacks this version, and throws if the plugin is of no use.
template <int kVersion, typename Api, typename Properties>
std::unique_ptr<NetPlugin> start_net_version(const PluginLibrary& library,
                                             const NetRequest& request) {
  const auto* api =
      static_cast<const Api*>(library.symbol(fmt::format("ncclNetPlugin_v{}", kVersion).c_str()));
  if (api == nullptr) return nullptr;
  auto plugin =
      std::make_unique<VersionedNetPlugin<kVersion, Api, Properties>>(*api, request.settings);
  plugin->start(request.communicator_id);
  log::info(log::Subsystem::Init | log::Subsystem::Net, "NET/Plugin: Loaded net plugin {} (v{})",
            plugin->name(), kVersion);
  const std::string& wanted = request.settings.net;
  if (!wanted.empty() && upper_case(wanted) != upper_case(plugin->name())) {
    fail(ncclInvalidUsage, "its network is called {}", plugin->name());
  }
  return plugin;
}

std::unique_ptr<NetPlugin> start_newest_net(const PluginLibrary& library,
                                            const NetRequest& request) {
  for (const auto start : {start_net_version<12, ncclNet_v12_t, ncclNetProperties_v12_t>,
                           start_net_version<11, ncclNet_v11_t, ncclNetProperties_v11_t>,
                           start_net_version<10, ncclNet_v10_t, ncclNetProperties_v10_t>,
                           start_net_version<9, ncclNet_v9_t, ncclNetProperties_v9_t>,
                           start_net_version<8, ncclNet_v8_t, ncclNetProperties_v8_t>}) {
    if (auto plugin = start(library, request)) return plugin;
  }
  fail(ncclInvalidUsage, "it exports none of ncclNetPlugin_v8 to ncclNetPlugin_v12");
}

void try_net_plugin(std::string_view name, const NetRequest& request, NetPluginChoice& choice) {
  const PluginEditsHidden edits;
  const PluginLibrary library = open_plugin_library("net", std::string(name));
  std::string reason = library.error;
  if (library.handle != nullptr) {
    try {
      choice.plugin = start_newest_net(library, request);
      return log::info(log::Subsystem::Init | log::Subsystem::Net,
                       "Successfully loaded external network plugin {}", library.path);
    } catch (const Error& error) {
      reason = fmt::format("{}: {}", library.path, error.what());
    }
  }
  log::info(log::Subsystem::Init | log::Subsystem::Net, "NET/Plugin: {}", reason);
  choice.why_not += (choice.why_not.empty() ? "" : "; ") + reason;
}

}  // namespace

NetPluginStarts& net_plugin_starts() {
  // Never destroyed: a communicator may be destroyed while the process exits.
  static auto* const starts = new NetPluginStarts;
  return *starts;
}

NetPluginChoice choose_net_plugin(const Settings& settings, uint64_t communicator_id) {
  NetPluginChoice choice;
  if (upper_case(settings.net) == "SOCKET") return {nullptr, "NCCL_NET is Socket", true};
  if (upper_case(settings.net_plugin) == "NONE") {
    choice = {nullptr, "NCCL_NET_PLUGIN is none", true};
  } else if (settings.net_plugin.empty()) {
    try_net_plugin("", {settings, communicator_id}, choice);
  } else {
    for (const std::string_view name : split_list(settings.net_plugin)) {
      if (!choice.plugin && !name.empty())
        try_net_plugin(name, {settings, communicator_id}, choice);
    }
  }
  if (!choice.plugin && !settings.net.empty()) {
    fail(ncclInvalidUsage,
         "NCCL_NET or config.netName asks for the network {}, which was not found ({}); only "
         "IB and Socket are built in, so name a plugin in NCCL_NET_PLUGIN, or unset NCCL_NET",
         settings.net, choice.why_not);
  }
  return choice;
}

}  // namespace tutti

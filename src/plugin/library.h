// Finds a plugin's shared library by NCCL's rules.
#pragma once

#include <string>
#include <string_view>

namespace tutti {

// It is never unloaded: a plugin's threads and exit handlers may outlive its use.
struct PluginLibrary {
  void* handle = nullptr;
  std::string path;
  std::string error;    // Why the handle is null.
  bool absent = false;  // No such file, as opposed to one that does not load.

  const void* symbol(const char* name) const noexcept;
};

// `kind` is "env", "tuner", "profiler" or "net". `choice` is a short name, a file name, a path,
// STATIC_PLUGIN for the program itself, or "" for libnccl-<kind>.so. After the system's search path
// comes the folder of Tutti's own libraries.
PluginLibrary open_plugin_library(std::string_view kind, const std::string& choice);

// A network plugin may bring a tuner or a profiler. `choices` is the value of NCCL_NET_PLUGIN.
PluginLibrary open_first_net_library(const std::string& choices);

}  // namespace tutti

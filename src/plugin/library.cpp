#include "plugin/library.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>
#include <vector>

#include "base/settings_forms.h"
#include "base/settings_source.h"

namespace tutti {
namespace {

// This code is either in libnccl.so.2 or in a program in bin/. Installed libraries are in
// lib/tutti.
std::string own_library_folder() {
  Dl_info info{};
  void* object = nullptr;
  if (dladdr1(reinterpret_cast<void*>(&own_library_folder), &info, &object, RTLD_DL_LINKMAP) == 0) {
    return "";
  }
  const char* name = static_cast<link_map*>(object)->l_name;
  const bool in_program = *name == '\0';
  std::array<char, PATH_MAX> resolved{};
  if (realpath(in_program ? "/proc/self/exe" : name, resolved.data()) == nullptr) return "";
  std::string folder = resolved.data();
  folder.erase(folder.rfind('/'));
  if (!in_program) return folder + '/';
  folder = folder.substr(0, folder.rfind('/')) + "/lib/";
  return access((folder + "tutti").c_str(), F_OK) == 0 ? folder + "tutti/" : folder;
}

std::vector<std::string> plugin_files_to_try(std::string_view kind, const std::string& choice) {
  if (choice.find('/') != std::string::npos) return {choice};
  std::vector<std::string> files;
  if (choice.empty()) {
    files = {fmt::format("libnccl-{}.so", kind)};
  } else if (choice.starts_with("lib") && choice.ends_with(".so")) {
    files = {choice};
  } else {
    files = {choice, fmt::format("libnccl-{}-{}.so", kind, choice)};
  }
  if (const std::string folder = own_library_folder(); !folder.empty()) {
    files.push_back(folder + files.back());
  }
  return files;
}

PluginLibrary open_plugin_file(const char* file) {
  PluginLibrary library;
  library.handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  if (library.handle == nullptr) {
    const char* reason = dlerror();
    library.error = reason != nullptr ? reason : "dlopen failed";
    // A missing dependency gives the same words, after its own name.
    library.absent = file != nullptr && library.error.starts_with(fmt::format("{}: ", file)) &&
                     library.error.ends_with(std::generic_category().message(ENOENT));
    return library;
  }
  link_map* object = nullptr;
  const bool named = dlinfo(library.handle, RTLD_DI_LINKMAP, &object) == 0 && *object->l_name != 0;
  library.path = named ? object->l_name : "the program";
  return library;
}

}  // namespace

const void* PluginLibrary::symbol(const char* name) const noexcept { return dlsym(handle, name); }

PluginLibrary open_plugin_library(std::string_view kind, const std::string& choice) {
  if (upper_case(choice) == "STATIC_PLUGIN") return open_plugin_file(nullptr);
  PluginLibrary failure;
  std::string tried;
  for (const std::string& file : plugin_files_to_try(kind, choice)) {
    PluginLibrary library = open_plugin_file(file.c_str());
    if (library.handle != nullptr) return library;
    if (!library.absent && failure.error.empty()) failure = library;
    tried += (tried.empty() ? "" : ", ") + file;
  }
  failure.absent = failure.error.empty();
  if (failure.absent) failure.error = "could not find " + tried;
  return failure;
}

PluginLibrary open_first_net_library(const std::string& choices) {
  const PluginEditsHidden edits;
  const std::string first = choices.substr(0, choices.find(','));
  return upper_case(first) == "NONE" ? PluginLibrary{} : open_plugin_library("net", first);
}

}  // namespace tutti

// hwloc loads all of its plugins, those for GPUs too, unless the environment says otherwise, and an
// MPI in this process may have a copy of its own. So it is loaded into a link namespace of its own,
// with a private environment, and asked only for its XML.
#include <dlfcn.h>
#include <unistd.h>

#include <memory>

#include "base/error.h"
#include "topology/discovery.h"
#include "topology/formats.h"

namespace tutti::topology {
namespace {

class PrivateHwloc {
 public:
  explicit PrivateHwloc(const char* name) : library_(dlmopen(LM_ID_NEWLM, name, RTLD_NOW)) {
    if (library_ == nullptr) fail(ncclSystemError, "{} cannot be loaded", name);
    for (char** variable = environ; variable != nullptr && *variable != nullptr; ++variable) {
      if (std::string_view(*variable).starts_with("HWLOC_")) variables_.emplace_back(*variable);
    }
    for (std::string& variable : variables_) environment_.push_back(variable.data());
    environment_.push_back(nullptr);
    *static_cast<char***>(symbol("environ")) = environment_.data();
  }

  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    if (reinterpret_cast<int (*)(Arguments...)>(symbol(name))(arguments...) != 0) {
      fail(ncclSystemError, "{} fails", name);
    }
  }

  template <typename... Arguments>
  void release(const char* name, Arguments... arguments) const {
    reinterpret_cast<void (*)(Arguments...)>(symbol(name))(arguments...);
  }

 private:
  struct Unload {
    void operator()(void* library) const noexcept { dlclose(library); }
  };

  void* symbol(const char* name) const {
    void* found = dlsym(library_.get(), name);
    if (found == nullptr) fail(ncclSystemError, "its library lacks {}", name);
    return found;
  }

  // The first of a name counts. The x86 component would move this thread to every core in turn.
  std::vector<std::string> variables_{
      "HWLOC_PLUGINS_PATH=", "HWLOC_HIDE_ERRORS=2",
      "HWLOC_COMPONENTS=-x86,-cuda,-nvml,-opencl,-gl,-rsmi,-levelzero"};
  std::vector<char*> environment_;
  std::unique_ptr<void, Unload> library_;
};

std::string export_topology(const PrivateHwloc& hwloc, void* topology) {
  constexpr int kKeepNone = 1;                     // HWLOC_TYPE_FILTER_KEEP_NONE
  constexpr int kKeepImportant = 3;                // HWLOC_TYPE_FILTER_KEEP_IMPORTANT
  constexpr unsigned long kIncludeDisallowed = 1;  // So that a cgroup hides no NUMA node.
  hwloc.call("hwloc_topology_set_flags", topology, kIncludeDisallowed);
  hwloc.call("hwloc_topology_set_cache_types_filter", topology, kKeepNone);
  hwloc.call("hwloc_topology_set_io_types_filter", topology, kKeepImportant);
  hwloc.call("hwloc_topology_load", topology);
  char* buffer = nullptr;
  int length = 0;
  hwloc.call("hwloc_topology_export_xmlbuffer", topology, &buffer, &length, 0UL);
  std::string text = buffer;
  hwloc.release("hwloc_free_xmlbuffer", topology, buffer);
  return text;
}

}  // namespace

Machine survey_with_hwloc(const char* library_name) {
  const PrivateHwloc hwloc(library_name);
  void* topology = nullptr;
  hwloc.call("hwloc_topology_init", &topology);
  const auto destroy = [&](void* loaded) { hwloc.release("hwloc_topology_destroy", loaded); };
  const std::unique_ptr<void, decltype(destroy)> owner(topology, destroy);
  Machine machine = parse_topology(export_topology(hwloc, topology));
  machine.sources = {"hwloc"};
  return machine;
}

}  // namespace tutti::topology

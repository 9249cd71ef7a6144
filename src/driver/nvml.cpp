#include "driver/nvml.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <optional>

namespace tutti::driver {
namespace {

using NvmlHandle = struct NvmlOpaqueDevice*;

// nvmlPciInfo_t.
struct NvmlPciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_and_vendor, subsystem;
  std::array<char, 32> bus_id;

  std::string spell() const { return fmt::format("{:04x}:{:02x}:{:02x}.0", domain, bus, device); }
};

// nvmlFieldValue_t, for a field whose value is an unsigned int.
struct NvmlField {
  unsigned id = 0, scope = 0;
  long long timestamp = 0, latency = 0;
  int type = 0, result = 0;
  alignas(8) unsigned value = 0;
};

class Nvml {
 public:
  explicit Nvml(void* library) : library_(library) {}

  // False also where the driver is too old to have the function.
  template <typename... Arguments>
  bool call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library_, name));
    return function != nullptr && function(arguments...) == 0;
  }

  std::vector<NvmlGpu> survey() {
    unsigned count = 0;
    call("nvmlDeviceGetCount_v2", &count);
    for (unsigned index = 0; index < count; ++index) add_gpu(index);
    for (size_t gpu = 0; gpu < gpus_.size(); ++gpu) {
      add_links(gpu);
      add_refusals(gpu);
    }
    return std::move(gpus_);
  }

 private:
  // A container may count GPUs that it cannot open.
  void add_gpu(unsigned index) {
    NvmlHandle handle = nullptr;
    NvmlPciInfo pci{};
    if (!call("nvmlDeviceGetHandleByIndex_v2", index, &handle) ||
        !call("nvmlDeviceGetPciInfo_v3", handle, &pci)) {
      return;
    }
    std::array<char, 128> model{};
    call("nvmlDeviceGetName", handle, model.data(), unsigned(model.size() - 1));
    int major = 0;
    int minor = 0;
    call("nvmlDeviceGetCudaComputeCapability", handle, &major, &minor);
    handles_.push_back(handle);
    gpus_.push_back({pci.spell(), model.data(), 10 * major + minor, {}, {}, has_c2c(handle)});
  }

  bool has_c2c(NvmlHandle handle) const {
    constexpr unsigned kLinkCountField = 170;
    constexpr unsigned kLinkStatusField = 171;
    const auto read = [&](unsigned id, unsigned scope) {
      NvmlField field{id, scope};
      return call("nvmlDeviceGetFieldValues", handle, 1, &field) && field.result == 0 ? field.value
                                                                                      : 0;
    };
    for (unsigned link = read(kLinkCountField, 0); link > 0; --link) {
      if (read(kLinkStatusField, link - 1) == 1) return true;
    }
    return false;
  }

  void add_links(size_t gpu) {
    constexpr unsigned kMostLinks = 36;
    for (unsigned link = 0; link < kMostLinks; ++link) {
      int is_up = 0;
      if (!call("nvmlDeviceGetNvLinkState", handles_[gpu], link, &is_up) || is_up == 0) continue;
      if (auto end = far_end(handles_[gpu], link)) gpus_[gpu].links.push_back(std::move(*end));
    }
  }

  // In a virtual machine the switches have no bus id.
  std::optional<NvmlLink> far_end(NvmlHandle handle, unsigned link) const {
    enum RemoteType : int { kGpu = 0, kIbmNpu = 1, kSwitch = 2, kUnknown = 0xff };
    constexpr unsigned kIbmVendor = 0x1014;
    NvmlPciInfo pci{};
    const bool has_address = call("nvmlDeviceGetNvLinkRemotePciInfo_v2", handle, link, &pci);
    int type = kUnknown;
    call("nvmlDeviceGetNvLinkRemoteDeviceType", handle, link, &type);
    const bool is_listed = std::any_of(
        gpus_.begin(), gpus_.end(), [&](const NvmlGpu& gpu) { return gpu.bus_id == pci.spell(); });
    if (has_address && (is_listed || type == kGpu)) return {{NvmlLink::End::Gpu, pci.spell()}};
    if (type == kIbmNpu || (pci.device_and_vendor & 0xffff) == kIbmVendor) {
      return {{NvmlLink::End::Cpu, ""}};
    }
    if (has_address || type == kSwitch) return {{NvmlLink::End::Switch, ""}};
    return std::nullopt;
  }

  void add_refusals(size_t gpu) {
    constexpr int kRead = 0;
    constexpr int kWrite = 1;
    for (size_t peer = 0; peer < gpus_.size(); ++peer) {
      const auto refuses = [&](int capability) {
        int status = 0;
        return call("nvmlDeviceGetP2PStatus", handles_[gpu], handles_[peer], capability, &status) &&
               status != 0;
      };
      if (peer != gpu && (refuses(kRead) || refuses(kWrite))) {
        gpus_[gpu].refused_peers.push_back(gpus_[peer].bus_id);
      }
    }
  }

  void* library_;
  std::vector<NvmlHandle> handles_;
  std::vector<NvmlGpu> gpus_;
};

}  // namespace

NvmlSurvey survey_with_nvml(const char* library_name) {
  // It stays loaded, since the program may use it too.
  void* library = dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return {{}, fmt::format("{} cannot be loaded", library_name)};
  Nvml nvml(library);
  if (!nvml.call("nvmlInit_v2")) return {{}, "NVML does not start"};
  NvmlSurvey survey{nvml.survey(), ""};
  nvml.call("nvmlShutdown");
  return survey;
}

}  // namespace tutti::driver

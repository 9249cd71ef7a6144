#include "comm/setup.h"

#include <algorithm>

#include "base/error.h"
#include "base/settings_agreement.h"
#include "base/standard_descriptors.h"
#include "driver/probe.h"
#include "driver/vendor.h"
#include "plugin/environment.h"

namespace tutti::comm {
namespace {

Setup setup_with(const Config& config) {
  Setup setup;
  setup.config = config;
  Settings& settings = setup.settings = current_settings();
  if (!settings.blocking) settings.blocking = config.blocking;
  if (settings.net.empty()) settings.net = config.net_name;
  settings.traffic_class = config.traffic_class;
  if (!settings.min_ctas) settings.min_ctas = config.min_ctas;
  if (!settings.max_ctas) settings.max_ctas = config.max_ctas;
  if (settings.min_ctas && settings.max_ctas) {
    settings.min_ctas = std::min(*settings.min_ctas, *settings.max_ctas);
  }
  setup.shared_settings = describe_shared_settings(settings);
  return setup;
}

Kind insist_on_device(const char* who_asks) {
  if (driver::device_count() == 0) {
    fail(ncclInvalidUsage,
         "{} asks for a GPU, but this process sees none; check {}, or use the host kind", who_asks,
         driver::vendor_facts().visibility_variable);
  }
  return Kind::Device;
}

}  // namespace

const char* name_of(Kind kind) noexcept { return kind == Kind::Host ? "host" : "device"; }

Settings current_settings() {
  const StandardDescriptorGuard guard;
  load_environment();
  return read_settings();
}

tuttiKind_t checked_kind(int kind) {
  if (kind == TUTTI_KIND_WITHOUT_GPU)
    fail(ncclInvalidUsage, "the GPU that it was given is missing or unusable");
  if (kind < tuttiKindDefault || kind > tuttiKindDevice) {
    fail(ncclInvalidArgument, "kind is {}; give tuttiKindDefault, tuttiKindHost or tuttiKindDevice",
         kind);
  }
  return tuttiKind_t(kind);
}

Kind choose_kind(tuttiKind_t wanted, const Settings& settings) {
  if (wanted == tuttiKindHost) return Kind::Host;
  const StandardDescriptorGuard guard;  // The driver opens its devices.
  if (wanted == tuttiKindDevice) return insist_on_device("tuttiKindDevice");
  if (settings.device == DeviceChoice::Host) return Kind::Host;
  if (settings.device == DeviceChoice::Gpu) return insist_on_device("TUTTI_DEVICE");
  return driver::device_count() > 0 ? Kind::Device : Kind::Host;
}

Setup prepare_setup(tuttiKind_t wanted, const ncclConfig_t* config, std::optional<int> device) {
  const StandardDescriptorGuard guard;
  Setup setup = setup_with(read_config(config));
  setup.kind = choose_kind(wanted, setup.settings);
  if (setup.kind == Kind::Device) {
    setup.binding = device ? cuda::bind_device(*device) : cuda::bind_current_device();
  }
  return setup;
}

Setup derive_setup(const Setup& parent, const ncclConfig_t* config) {
  Setup setup = setup_with(config == nullptr ? parent.config : read_config(config));
  setup.kind = parent.kind;
  setup.binding = parent.binding;
  return setup;
}

}  // namespace tutti::comm

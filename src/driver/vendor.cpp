#include "driver/vendor.h"

#include <unistd.h>

#include <cstdlib>

#include "driver/kfd.h"

namespace tutti::driver {
namespace {

constinit Vendor chosen_vendor = Vendor::Nvidia;

}  // namespace

Vendor vendor() noexcept { return chosen_vendor; }
void choose_vendor(Vendor chosen) noexcept { chosen_vendor = chosen; }

bool has_nvidia_driver() noexcept { return access("/dev/nvidiactl", F_OK) == 0; }

Vendor vendor_of_machine() {
  const bool is_modelled = std::getenv("HSA_MODEL_TOPOLOGY") != nullptr;
  return (is_modelled || !has_nvidia_driver()) && has_supported_amd_gpu() ? Vendor::Amd
                                                                          : Vendor::Nvidia;
}

const VendorFacts& vendor_facts() noexcept {
  static constexpr VendorFacts kCuda{"CUDA", "libnccl.so.2", "CUDA_VISIBLE_DEVICES",
                                     "CUDA_DEVICE_MAX_CONNECTIONS", 8};
  static constexpr VendorFacts kHip{"HIP", "librccl.so.1", "HIP_VISIBLE_DEVICES",
                                    "GPU_MAX_HW_QUEUES", 4};
  return vendor() == Vendor::Amd ? kHip : kCuda;
}

}  // namespace tutti::driver

// This looks the driver's functions up itself, so that it also works in a build without CUDA, and
// with a driver that is too old for driver::api().
#include <dlfcn.h>

#include <array>
#include <future>
#include <thread>

#include "base/error.h"
#include "doctor/gpus.h"
#include "doctor/system.h"
#include "driver/probe.h"
#include "driver/vendor.h"

namespace tutti::cli::doctor {
namespace {

// From CUdevice_attribute.
constexpr int kComputeMode = 20;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;
constexpr int kExportsDescriptors = 103;

template <typename... Arguments>
int try_driver(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver::library(), name));
  if (function == nullptr) fail(ncclUnhandledCudaError, "libcuda.so.1 lacks {}", name);
  return function(arguments...);
}

template <typename... Arguments>
void ask_driver(const char* name, Arguments... arguments) {
  const int result = try_driver(name, arguments...);
  if (result != 0) fail(ncclUnhandledCudaError, "{} failed with CUDA error {}", name, result);
}

int device_at(int ordinal) {
  int device = 0;
  ask_driver("cuDeviceGet", &device, ordinal);
  return device;
}

// An attribute that the driver does not know reads as 0.
int attribute_of(int device, int attribute) {
  int value = 0;
  return try_driver("cuDeviceGetAttribute", &value, attribute, device) == 0 ? value : 0;
}

Gpu describe_gpu(int device) {
  std::array<char, 256> name{};
  ask_driver("cuDeviceGetName", name.data(), int(name.size()) - 1, device);
  size_t bytes = 0;
  ask_driver("cuDeviceTotalMem_v2", &bytes, device);
  std::array<char, 32> bus_id{};
  ask_driver("cuDeviceGetPCIBusId", bus_id.data(), int(bus_id.size()) - 1, device);
  return {name.data(),
          bytes,
          attribute_of(device, kCapabilityMajor),
          attribute_of(device, kCapabilityMinor),
          Gpu::Mode(attribute_of(device, kComputeMode)),
          attribute_of(device, kExportsDescriptors) != 0,
          bus_id.data()};
}

bool can_access(int accessor, int owner) {
  int can = 0;
  ask_driver("cuDeviceCanAccessPeer", &can, device_at(accessor), device_at(owner));
  return can != 0;
}

GpuSurvey question_driver(GpuSurvey survey) {
  try {
    const int count = driver::device_count();
    if (count > 0) ask_driver("cuDriverGetVersion", &survey.cuda_version);
    for (int gpu = 0; gpu < count; ++gpu) {
      survey.gpus.push_back(describe_gpu(device_at(gpu)));
      for (int other = 0; other < gpu; ++other) {
        if (can_access(gpu, other) && can_access(other, gpu)) continue;
        survey.pairs_without_access.emplace_back(other, gpu);
      }
    }
  } catch (const Error& error) {
    survey.error = error.what();
  }
  return survey;
}

}  // namespace

GpuSurvey survey_gpus(double timeout_seconds) {
  GpuSurvey survey;
  survey.has_kernel_driver = driver::has_nvidia_driver();
  survey.driver_release = first_line_of("/sys/module/nvidia/version");

  std::packaged_task<GpuSurvey(GpuSurvey)> task(
      driver::vendor() == driver::Vendor::Amd ? question_hip : question_driver);
  std::future<GpuSurvey> answer = task.get_future();
  std::thread asker(std::move(task), survey);
  if (answer.wait_for(std::chrono::duration<double>(timeout_seconds)) ==
      std::future_status::ready) {
    asker.join();
    return answer.get();
  }
  asker.detach();
  survey.error = fmt::format("the driver did not answer within {} s", timeout_seconds);
  return survey;
}

}  // namespace tutti::cli::doctor

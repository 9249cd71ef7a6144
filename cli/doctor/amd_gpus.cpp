// AMD's GPUs, as KFD and HIP report them.
#include "base/error.h"
#include "doctor/gpus.h"
#include "driver/hip.h"
#include "driver/kfd.h"

namespace tutti::cli::doctor {
namespace {

Gpu describe_amd_gpu(int device) {
  constexpr const char* kAction = "describing a GPU";
  const driver::Runtime& hip = driver::runtime();
  std::array<char, 256> name{};
  std::array<char, 32> bus_id{};
  size_t bytes = 0;
  driver::check(hip.device_name(name.data(), int(name.size()) - 1, device), kAction);
  driver::check(hip.device_bus_id(bus_id.data(), int(bus_id.size()) - 1, device), kAction);
  driver::check(hip.device_bytes(&bytes, device), kAction);
  return {.name = name.data(), .bytes = bytes, .bus_id = bus_id.data()};
}

Check check_xgmi(const std::vector<driver::KfdGpu>& gpus) {
  size_t links = 0;
  for (const driver::KfdGpu& gpu : gpus) links += gpu.xgmi_links.size();
  const size_t pairs = gpus.size() * (gpus.size() - 1) / 2;
  const std::string message = fmt::format("XGMI joins {} of {} GPU pairs", links / 2, pairs);
  if (links / 2 >= pairs) return {Status::Ok, "peer_access", message};
  return {Status::Note, "peer_access", message + ", and the others use PCIe or host memory",
          "see tutti topo, and keep a job to GPUs that XGMI joins"};
}

}  // namespace

GpuSurvey question_hip(GpuSurvey survey) {
  try {
    for (int gpu = 0, count = driver::hip::device_count(); gpu < count; ++gpu) {
      survey.gpus.push_back(describe_amd_gpu(gpu));
    }
    driver::hip::functions().hipRuntimeGetVersion(&survey.hip_version);
  } catch (const Error& error) {
    survey.error = error.what();
  }
  return survey;
}

Checks check_amd_gpus(const GpuSurvey& survey) {
  if (!survey.error.empty()) {
    return {
        {Status::Problem, "driver", survey.error, "run rocminfo, and look for amdgpu in dmesg"}};
  }
  if (survey.gpus.empty()) {
    return {{Status::Note, "gpus", "AMD's driver lists GPUs, but this process sees none",
             "check HIP_VISIBLE_DEVICES, and that the user may open /dev/kfd and /dev/dri"}};
  }
  std::vector<driver::KfdGpu> known = driver::survey_kfd();
  std::erase_if(known, [](const driver::KfdGpu& gpu) { return !gpu.is_supported(); });
  Checks checks{
      {Status::Ok, "driver", "HIP " + driver::hip::release_of(survey.hip_version)},
      {Status::Ok, "gpus",
       fmt::format("{} x {} ({})", survey.gpus.size(), survey.gpus[0].name,
                   known.at(0).architecture)},
      {Status::Note, "gpus", "Tutti has never run on AMD hardware, only on simulated GPUs",
       "compare your results with RCCL's before you rely on it"}};
  if (known.size() > 1) checks.push_back(check_xgmi(known));
  return checks;
}

Facts amd_gpu_facts(const GpuSurvey& survey) {
  return {{"driver", "HIP " + driver::hip::release_of(survey.hip_version)},
          {"gpus", fmt::format("{} x {}", survey.gpus.size(), survey.gpus[0].name)}};
}

}  // namespace tutti::cli::doctor

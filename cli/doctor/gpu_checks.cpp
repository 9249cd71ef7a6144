#include "doctor/gpus.h"
#include "driver/vendor.h"

#if TUTTI_HAS_CUDA
#include <cuda.h>
#endif

namespace tutti::cli::doctor {
namespace {

#if TUTTI_HAS_CUDA
constexpr int kOldestCudaMajor = CUDA_VERSION / 1000;
#else
constexpr int kOldestCudaMajor = 12;
#endif
constexpr int kOldestCapabilityMajor = 7;

std::string describe_driver(const GpuSurvey& survey) {
  return fmt::format("NVIDIA {} for CUDA {}.{}",
                     survey.driver_release.empty() ? "driver" : survey.driver_release,
                     survey.cuda_version / 1000, survey.cuda_version % 1000 / 10);
}

// "8 x NVIDIA H100 (80 GiB, compute capability 9.0)"
std::string describe_models(const GpuSurvey& survey) {
  std::map<std::string, int> counts;
  for (const Gpu& gpu : survey.gpus) {
    ++counts[fmt::format("{} ({:.0f} GiB, compute capability {}.{})", gpu.name,
                         double(gpu.bytes) / double(1 << 30), gpu.major, gpu.minor)];
  }
  std::vector<std::string> models;
  models.reserve(counts.size());
  for (const auto& [model, count] : counts) models.push_back(fmt::format("{} x {}", count, model));
  return list_words(models);
}

Check check_absence(const GpuSurvey& survey, const Settings& settings) {
  const Status status = settings.device == DeviceChoice::Gpu ? Status::Problem : Status::Note;
  if (survey.has_kernel_driver) {
    return {status, "gpus", "an NVIDIA driver is loaded, but this process sees no GPU",
            "check CUDA_VISIBLE_DEVICES, and that the job or container was given GPUs"};
  }
  if (status == Status::Problem) {
    return {status, "driver", "TUTTI_DEVICE is gpu, but there is no NVIDIA driver or GPU",
            "install the driver, start the container with --gpus all, or unset TUTTI_DEVICE"};
  }
  return {status, "driver", "no NVIDIA driver or GPU, so Tutti's collectives run on the CPU",
          "if this host has a GPU, install its driver, or start the container with --gpus all"};
}

Check check_driver(const GpuSurvey& survey) {
  if (survey.cuda_version / 1000 < kOldestCudaMajor) {
    return {Status::Problem, "driver", describe_driver(survey) + " is too old for this build",
            fmt::format("install a driver for CUDA {}.0 or later", kOldestCudaMajor)};
  }
  if (!TUTTI_HAS_CUDA) {
    return {Status::Problem, "driver",
            describe_driver(survey) + ", but this build of Tutti has no GPU support",
            "build it again where nvcc 12 or later is installed, or set TUTTI_DEVICE=host"};
  }
  return {Status::Ok, "driver", describe_driver(survey)};
}

void check_one_gpu(const Gpu& gpu, size_t number, Checks& checks) {
  const auto add = [&](Status status, const char* trouble, std::string fix) {
    checks.push_back({status, "gpus", fmt::format("GPU {} {}", number, trouble), std::move(fix)});
  };
  if (gpu.major < kOldestCapabilityMajor) {
    add(Status::Problem, "is older than compute capability 7.0",
        "hide it with CUDA_VISIBLE_DEVICES");
  }
  if (gpu.mode == Gpu::Mode::Prohibited) {
    add(Status::Problem, "is in the compute mode that prohibits all use",
        "as root, run nvidia-smi -c DEFAULT");
  } else if (gpu.mode == Gpu::Mode::Exclusive) {
    add(Status::Note, "takes one process at a time",
        "for ranks to share it, run nvidia-smi -c DEFAULT as root");
  }
  if (!gpu.exports_memory) {
    add(Status::Note, "cannot export its memory to another process",
        "run the ranks as threads of one process, or update the driver");
  }
}

Check check_peer_access(const GpuSurvey& survey, const Settings& settings) {
  const size_t gpus = survey.gpus.size();
  if (gpus == 1) return {Status::Ok, "peer_access", "one GPU is visible, so none is needed"};
  if (settings.p2p_disable) {
    return {Status::Note, "peer_access", "it is turned off, so data goes through host memory",
            "unset NCCL_P2P_DISABLE"};
  }
  if (survey.pairs_without_access.empty()) {
    return {Status::Ok, "peer_access", fmt::format("all {} GPUs reach each other", gpus)};
  }
  std::vector<std::string> pairs;
  for (const auto& [first, second] : survey.pairs_without_access) {
    pairs.push_back(fmt::format("{}-{}", first, second));
  }
  return {
      Status::Note, "peer_access",
      fmt::format("{} of {} GPU pairs lack it ({}), so their data goes through host memory",
                  pairs.size(), gpus * (gpus - 1) / 2, list_words(pairs)),
      "see nvidia-smi topo -p2p r, and keep a job to GPUs that reach each other; with NVSwitch, "
      "check that nvidia-fabricmanager runs"};
}

}  // namespace

Checks check_gpus(const GpuSurvey& survey, const Settings& settings) {
  if (driver::vendor() == driver::Vendor::Amd) return check_amd_gpus(survey);
  if (!survey.error.empty()) {
    return {{Status::Problem, "driver", survey.error,
             "run nvidia-smi, and look for Xid errors in dmesg; reboot after a driver update"}};
  }
  if (survey.gpus.empty()) return {check_absence(survey, settings)};
  Checks checks{check_driver(survey), {Status::Ok, "gpus", describe_models(survey)}};
  for (size_t number = 0; number < survey.gpus.size(); ++number) {
    check_one_gpu(survey.gpus[number], number, checks);
  }
  checks.push_back(check_peer_access(survey, settings));
  return checks;
}

Facts gpu_facts(const GpuSurvey& survey) {
  if (survey.gpus.empty()) return {};
  if (driver::vendor() == driver::Vendor::Amd) return amd_gpu_facts(survey);
  return {{"driver", describe_driver(survey)},
          {"gpus", describe_models(survey)},
          {"gpu_pairs_without_access", std::to_string(survey.pairs_without_access.size())}};
}

}  // namespace tutti::cli::doctor

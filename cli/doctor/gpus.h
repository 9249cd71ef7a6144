// The driver and the GPUs, asked without creating a context on any.
#pragma once

#include <utility>

#include "base/settings.h"
#include "doctor/report.h"

namespace tutti::cli::doctor {

struct Gpu {
  enum class Mode { Shared = 0, Prohibited = 2, Exclusive = 3 };  // As CUcomputemode.

  std::string name;
  size_t bytes = 0;
  int major = 0;
  int minor = 0;
  Mode mode = Mode::Shared;
  bool exports_memory = false;
  std::string bus_id = {};
};

struct GpuSurvey {
  std::string error;
  bool has_kernel_driver = false;
  std::string driver_release;  // "570.86.15"
  int cuda_version = 0;        // 12080
  int hip_version = 0;         // 70200000
  std::vector<Gpu> gpus;
  std::vector<std::pair<int, int>> pairs_without_access;
};

// A driver that hangs gives an error after the timeout.
GpuSurvey survey_gpus(double timeout_seconds);

Checks check_gpus(const GpuSurvey& survey, const Settings& settings);
Facts gpu_facts(const GpuSurvey& survey);

// What those three do on a machine with AMD's GPUs.
GpuSurvey question_hip(GpuSurvey survey);
Checks check_amd_gpus(const GpuSurvey& survey);
Facts amd_gpu_facts(const GpuSurvey& survey);

}  // namespace tutti::cli::doctor

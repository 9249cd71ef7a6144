// What NVML knows about the GPUs and their NVLinks. It needs no CUDA toolkit, and opens no context.
#pragma once

#include <string>
#include <vector>

namespace tutti::driver {

struct NvmlLink {
  enum class End { Gpu, Switch, Cpu };
  End end;
  std::string bus_id;  // Of a GPU.
};

struct NvmlGpu {
  std::string bus_id;  // As "0000:3b:00.0".
  std::string model;
  int compute_capability = 0;              // 90 for 9.0.
  std::vector<NvmlLink> links;             // Those that are up.
  std::vector<std::string> refused_peers;  // GPUs that it may not both read and write.
  bool has_c2c = false;
};

struct NvmlSurvey {
  std::vector<NvmlGpu> gpus;
  std::string failure;  // Empty if NVML answered.
};

NvmlSurvey survey_with_nvml(const char* library_name = "libnvidia-ml.so.1");

}  // namespace tutti::driver

// The limits that the system sets on this process, and the host's network devices.
#pragma once

#include <cmath>

#include "base/settings.h"
#include "doctor/report.h"
#include "transport/rdma_ports.h"

namespace tutti::cli::doctor {

// Empty if the file cannot be read.
std::string first_line_of(const std::string& path);

struct Limits {  // Infinite where there is none.
  double descriptors = HUGE_VAL;
  double locked_bytes = HUGE_VAL;
  double dev_shm_bytes = HUGE_VAL;
  double quota_cores = HUGE_VAL;
  int cores = 1;
  bool can_read_processes = true;
};

// `root` is what stands before /proc, /sys and /dev.
Limits read_limits(const std::string& root = "");
Checks check_limits(const Limits& limits, size_t gpus, bool has_rdma);

// `listed` is what the kernel shows, and `gpus` holds bus ids.
Checks check_rdma(const std::vector<RdmaPort>& listed, const Settings& settings,
                  const std::vector<std::string>& gpus);

// Of the interface that the library would choose. Adds its MTU to the facts.
Check check_interfaces(const Settings& settings, Facts& facts);

}  // namespace tutti::cli::doctor

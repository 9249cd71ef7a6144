#pragma once

#include <sched.h>

#include <string>

namespace tutti {

// The tightest limit on the cgroups in `membership`, a file like /proc/self/cgroup. It is
// infinite where there is none.
double cgroup_quota_cores(const std::string& membership, const std::string& mount_point);

// The processor time that one rank may use.
struct CpuShare {
  cpu_set_t cores;
  double quota_cores;  // Infinite where no cgroup sets one.
};
CpuShare own_cpu_share();

}  // namespace tutti

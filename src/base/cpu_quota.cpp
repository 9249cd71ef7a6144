#include "base/cpu_quota.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <fstream>

namespace tutti {
namespace {

double quota_in_folder(const std::string& folder) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(folder + "/cpu.max") >> quota >> period)) {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

}  // namespace

double cgroup_quota_cores(const std::string& membership, const std::string& mount_point) {
  double cores = HUGE_VAL;
  std::ifstream file(membership);
  for (std::string line; std::getline(file, line);) {  // "number:controllers:path"
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;

    const std::string root = is_version_2 ? mount_point : mount_point + "/cpu";
    const std::string path = line.substr(second + 1) + "/";
    for (size_t end = 0; end < path.size(); ++end) {
      if (path[end] == '/') cores = std::min(cores, quota_in_folder(root + path.substr(0, end)));
    }
  }
  return cores;
}

CpuShare own_cpu_share() {
  CpuShare share{{}, cgroup_quota_cores("/proc/self/cgroup", "/sys/fs/cgroup")};
  if (sched_getaffinity(0, sizeof share.cores, &share.cores) != 0) {
    std::memset(&share.cores, 0xff, sizeof share.cores);  // There are more than the set holds.
  }
  return share;
}

}  // namespace tutti

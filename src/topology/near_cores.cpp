#include "topology/near_cores.h"

#include <fstream>

#include "topology/machine.h"

namespace tutti::topology {
namespace {

cpu_set_t cores_near(const std::string& pci_folder, cpu_set_t allowed) {
  std::ifstream list(pci_folder + "/local_cpulist");  // Such as 0-15,32-47.
  cpu_set_t near{};
  for (int first = 0; list >> first; list.ignore()) {
    int last = first;
    if (list.peek() == '-') list.ignore() >> last;
    for (int core = first; core <= last && core < CPU_SETSIZE; ++core) CPU_SET(core, &near);
  }
  CPU_AND(&near, &near, &allowed);
  return near;
}

}  // namespace

bool has_cores_near(const std::string& pci_folder) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const cpu_set_t near = cores_near(pci_folder, allowed);
  return CPU_COUNT(&near) > 0;
}

NearCores::NearCores(std::string_view bus_id) {
  const std::optional<std::string> id = parse_bus_id(bus_id);
  if (!id || sched_getaffinity(0, sizeof before_, &before_) != 0) return;
  const cpu_set_t near = cores_near("/sys/bus/pci/devices/" + *id, before_);
  has_moved_ = CPU_COUNT(&near) > 0 && sched_setaffinity(0, sizeof near, &near) == 0;
}

NearCores::~NearCores() {
  if (has_moved_) sched_setaffinity(0, sizeof before_, &before_);
}

}  // namespace tutti::topology

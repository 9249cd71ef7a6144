#include "virtual_gpu/driver/machine.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <numeric>
#include <sstream>

namespace vgpu {
namespace {

constexpr std::array<std::string_view, 9> kMachineNames{"nvswitch", "nvlink-pairs", "pcie",
                                                        "no-peer",  "broken-peer",  "small",
                                                        "unlike",   "isolated",     "xgmi"};

// The script has checked them all.
const char* variable(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  fmt::print(stderr, "virtual GPUs: {} is not set; start the program with scripts/virtual-gpus\n",
             name);
  std::abort();
}

}  // namespace

const Machine& Machine::get() {
  static const Machine machine;
  return machine;
}

Machine::Machine()
    : gpus_(std::atoi(variable("VIRTUAL_GPUS"))),
      seed_(std::strtoull(variable("VIRTUAL_GPUS_SEED"), nullptr, 10)),
      multiprocessors_(std::atoi(variable("VIRTUAL_GPUS_SMS"))),
      kind_(Kind(std::ranges::find(kMachineNames, variable("VIRTUAL_GPUS_MACHINE")) -
                 kMachineNames.begin())) {}

Model Machine::model(int gpu) const {
  if (is_amd()) return {"Virtual GPU gfx942", 94, multiprocessors_};
  if (kind_ == Kind::Unlike && gpu % 2 == 1) {
    return {"Virtual GPU sm_80", 80, std::max(multiprocessors_ * 5 / 8, 1)};
  }
  return {"Virtual GPU sm_90", 90, multiprocessors_};
}

bool Machine::has_switch() const {
  return kind_ == Kind::NvSwitch || kind_ == Kind::Small || kind_ == Kind::Isolated;
}

Link Machine::link(int from, int to) const {
  if (has_switch() || is_amd()) return Link::Nvlink;
  switch (kind_) {
    case Kind::NvlinkPairs:
      return from / 2 == to / 2 ? Link::Nvlink : Link::Pcie;
    case Kind::Pcie:  // As two-sockets.xml has them.
      return from / 4 == to / 4 ? Link::Pcie : Link::None;
    case Kind::BrokenPeer:
      return Link::DropsWrites;
    case Kind::Unlike:
      return from % 2 == to % 2 ? Link::Pcie : Link::None;
    default:
      return Link::None;
  }
}

// The processes of one run each lock a byte of one file, the first that is free, until they end.
int Machine::claim_gpu() const {
  const int file = open(variable("VIRTUAL_GPUS_CLAIMS"), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  constexpr int kMostProcesses = 1024;
  const off_t first = std::atol(variable("VIRTUAL_GPUS_RUN")) * kMostProcesses;
  for (int claim = 0; claim < kMostProcesses; ++claim) {
    const flock byte{F_WRLCK, SEEK_SET, first + claim, 1, 0};
    if (fcntl(file, F_SETLK, &byte) == 0) return claim % gpus_;
  }
  stop(fmt::format("cannot lock {}", variable("VIRTUAL_GPUS_CLAIMS")));
}

std::vector<int> Machine::find_visible() const {
  std::vector<int> visible;
  if (const char* list = std::getenv("CUDA_VISIBLE_DEVICES")) {
    // As in CUDA, the list ends at the first entry that names no GPU.
    std::istringstream entries(list);
    for (int gpu = 0; entries >> gpu && gpu >= 0 && gpu < gpus_; entries.ignore()) {
      visible.push_back(gpu);
    }
  } else if (kind_ == Kind::Isolated) {
    visible = {claim_gpu()};
  } else {
    visible.resize(gpus_);
    std::iota(visible.begin(), visible.end(), 0);
  }
  return visible;
}

std::string Machine::bus_id(int gpu) { return fmt::format("0000:{:02X}:00.0", pci_bus(gpu)); }

std::string Machine::describe() const {
  return fmt::format("--machine {} --sms {} --seed {} {}", kMachineNames.at(size_t(kind_)),
                     multiprocessors_, seed_, gpus_);
}

void warn(const std::string& message) {
  fmt::print(stderr, "virtual GPUs: {} (pid {}, virtual-gpus {})\n", message, getpid(),
             Machine::get().describe());
}

void stop(const std::string& message) {
  warn(message);
  std::abort();
}

}  // namespace vgpu

// A stand-in for NVML. It lists all of the machine's GPUs, whichever of them CUDA shows a process.
#include <array>
#include <cstdio>

#include "virtual_gpu/driver/machine.h"

namespace {

using vgpu::Link;
using vgpu::Machine;

enum Result : int { kSuccess = 0, kInvalidArgument = 2, kNotSupported = 3 };
constexpr unsigned kLinks = 4;

// nvmlPciInfo_t.
struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_and_vendor, subsystem;
  std::array<char, 32> bus_id;
};

// A handle is 1 more than its GPU's number.
using Handle = uintptr_t;
int gpu_of(Handle handle) { return int(handle - 1); }

int partner_of(Handle handle) { return gpu_of(handle) ^ 1; }
bool has_nvlink(Handle handle, unsigned link) {
  const Machine& machine = Machine::get();
  return link < kLinks && machine.link(gpu_of(handle), partner_of(handle)) == Link::Nvlink &&
         (machine.has_switch() || partner_of(handle) < machine.gpus());
}

Result describe(int gpu, PciInfo* pci) {
  *pci = {{}, 0, unsigned(Machine::pci_bus(gpu)), 0, 0x10de, 0, {}};
  std::snprintf(pci->bus_id.data(), pci->bus_id.size(), "0000%s", Machine::bus_id(gpu).c_str());
  return kSuccess;
}

template <typename T>
Result give(T* place, T value) {
  *place = value;
  return kSuccess;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Result nvmlInit_v2() { return kSuccess; }
Result nvmlShutdown() { return kSuccess; }
Result nvmlDeviceGetCount_v2(int* count) { return give(count, Machine::get().gpus()); }
Result nvmlDeviceGetPciInfo_v3(Handle gpu, PciInfo* pci) { return describe(gpu_of(gpu), pci); }

Result nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* gpu) {
  return index < unsigned(Machine::get().gpus()) ? give(gpu, Handle{index} + 1) : kInvalidArgument;
}

Result nvmlDeviceGetName(Handle gpu, char* name, unsigned room) {
  std::snprintf(name, room, "%s", Machine::get().model(gpu_of(gpu)).name);
  return kSuccess;
}

Result nvmlDeviceGetCudaComputeCapability(Handle gpu, int* major, int* minor) {
  const int architecture = Machine::get().model(gpu_of(gpu)).architecture;
  *major = architecture / 10;
  return give(minor, architecture % 10);
}

Result nvmlDeviceGetNvLinkState(Handle gpu, unsigned link, int* is_up) {
  return has_nvlink(gpu, link) ? give(is_up, 1) : kNotSupported;
}

Result nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle gpu, unsigned link, PciInfo* pci) {
  if (!has_nvlink(gpu, link) || Machine::get().has_switch()) return kNotSupported;
  return describe(partner_of(gpu), pci);
}

Result nvmlDeviceGetNvLinkRemoteDeviceType(Handle gpu, unsigned link, int* type) {
  constexpr int kGpu = 0;
  constexpr int kSwitch = 2;
  if (!has_nvlink(gpu, link)) return kNotSupported;
  return give(type, Machine::get().has_switch() ? kSwitch : kGpu);
}

Result nvmlDeviceGetP2PStatus(Handle from, Handle to, int /*capability*/, int* status) {
  constexpr int kTopologyNotSupported = 3;
  return give(status, Machine::get().reaches(gpu_of(from), gpu_of(to)) ? 0 : kTopologyNotSupported);
}
}
#pragma GCC visibility pop

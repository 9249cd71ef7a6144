#include "comm/windows.h"

#include <map>

#include "base/log.h"
#include "comm/group.h"

namespace tutti::comm {
namespace {

struct DeviceWindows {
  std::mutex mutex;
  std::map<const void*, DeviceWindow> by_handle;
};

DeviceWindows& device_windows() {
  static auto& all = *new DeviceWindows;  // Never destroyed: threads may outlive main().
  return all;
}

// Memory that peers cannot map still makes a window, which serves as a registered buffer.
ncclWindow_t add_window(Communicator& comm, void* buffer, size_t bytes, int flags) {
  SymmetricMemory* const symmetric = comm.executor().symmetric_memory();
  std::optional<DeviceWindow> device;
  if (comm.kind() == Kind::Device) {
    device = {symmetric != nullptr ? symmetric->add(buffer, bytes, flags)
                                   : SymmetricWindow{.obstacle = kNoSymmetricMemory},
              bytes, lsa_size(comm), comm.size()};
    if (symmetric != nullptr && device->memory.handle == nullptr) {
      log::alert("rank {}: kernels cannot use the window at {}, as {}", comm.rank(), buffer,
                 device->memory.obstacle);
    }
  }
  return static_cast<ncclWindow_t>(comm.registrations().add_window(
      comm.executor(), buffer, bytes, (flags & NCCL_WIN_COLL_SYMMETRIC) != 0,
      device ? &*device : nullptr));
}

}  // namespace

int lsa_size(const Communicator& comm) noexcept {
  const SymmetricMemory* const symmetric = comm.executor().symmetric_memory();
  return symmetric != nullptr ? symmetric->team_size() : 1;
}

ncclResult_t register_window(Communicator& comm, void* buffer, size_t bytes, int flags,
                             ncclWindow_t* result) {
  if (comm.executor().symmetric_memory() == nullptr) {
    *result = add_window(comm, buffer, bytes, flags);
    return ncclSuccess;
  }
  return schedule_job(with_peers(comm.handle(), [=](Communicator& subject, Meeting&) {
    subject.require_usable(Communicator::Suspended);
    *result = add_window(subject, buffer, bytes, flags);
  }));
}

void list_device_window(const void* handle, DeviceWindow window) {
  const std::lock_guard lock(device_windows().mutex);
  device_windows().by_handle.insert_or_assign(handle, std::move(window));
}

void unlist_device_window(const void* handle) noexcept {
  const std::lock_guard lock(device_windows().mutex);
  device_windows().by_handle.erase(handle);
}

DeviceWindow find_device_window(const void* handle) {
  const std::lock_guard lock(device_windows().mutex);
  const auto found = device_windows().by_handle.find(handle);
  if (found == device_windows().by_handle.end()) {
    fail(ncclInvalidArgument, "window {} is not registered with a device communicator", handle);
  }
  if (const SymmetricWindow& memory = found->second.memory; memory.handle == nullptr) {
    fail(ncclInvalidUsage, "kernels cannot use window {}, as {}", handle, memory.obstacle);
  }
  return found->second;
}

}  // namespace tutti::comm

#include "transport/verbs/device.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "base/log.h"
#include "base/standard_descriptors.h"
#include "transport/socket.h"

namespace tutti::verbs {

std::shared_ptr<Device> Device::open(const Library& library, ibv_device* device) {
  // A forked child cannot use its parent's devices.
  using Key = std::tuple<unsigned, const Library*, std::string>;
  static ForkSafeLock lock;
  static auto* const opened = new std::map<Key, std::weak_ptr<Device>>;
  const std::lock_guard guard(lock);
  std::weak_ptr<Device>& known = (*opened)[{fork_generation(), &library, device->name}];
  std::shared_ptr<Device> shared = known.lock();
  if (!shared || shared->is_dead()) known = shared = std::make_shared<Device>(library, device);
  return shared;
}

Device::Device(const Library& own_library, ibv_device* device)
    : library(own_library), name(device->name), folder(device->ibdev_path) {
  const StandardDescriptorGuard guard;
  context_ = {library.open_device(device), {library.close_device}};
  if (!context_) fail_with_errno("opening " + name);
  if ((errno = library.query_device(context(), &attributes)) != 0) {
    fail_with_errno("querying " + name);
  }
  make_nonblocking(context_->async_fd);
}

// A queue pair that fails also ends its work requests with errors, which is how its owner hears.
uint64_t Device::count_changes() noexcept {
  const std::lock_guard guard(mutex_);
  for (ibv_async_event event; library.get_async_event(context(), &event) == 0;) {
    log::info(log::Subsystem::Net, "NET/IB : {} reports: {}", name,
              library.event_type_str(event.event_type));
    is_dead_ |= event.event_type == IBV_EVENT_DEVICE_FATAL || event.event_type == IBV_EVENT_CQ_ERR;
    ++changes_;
    library.ack_async_event(&event);
  }
  return changes_;
}

bool Device::is_dead() const noexcept {
  const std::lock_guard guard(mutex_);
  return is_dead_;
}

// Where they can, the complaint is about the descriptor.
bool Device::takes_dma_buffers() const noexcept {
  if (library.reg_dmabuf_mr == nullptr) return false;
  const Handle<ibv_pd> domain(library.alloc_pd(context()), {library.dealloc_pd});
  return domain && library.reg_dmabuf_mr(domain.get(), 0, 0, 0, -1, 0) == nullptr &&
         errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

bool has_peer_memory_module() {
  constexpr const char* kTraces[] = {"/sys/module/nvidia_peermem/version",
                                     "/sys/kernel/mm/memory_peers/nv_mem/version",
                                     "/sys/kernel/mm/memory_peers/nv_mem_nc/version"};
  return std::any_of(std::begin(kTraces), std::end(kTraces),
                     [](const char* path) { return access(path, F_OK) == 0; });
}

}  // namespace tutti::verbs

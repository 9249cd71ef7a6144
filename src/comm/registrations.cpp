#include "comm/registrations.h"

#include <algorithm>
#include <atomic>

#include "base/standard_descriptors.h"
#include "comm/windows.h"

namespace tutti::comm {

Registrations::~Registrations() {
  for (const auto& [handle, window] : windows_) {
    if (window.is_on_device) unlist_device_window(handle);
  }
}

void* Registrations::add(Executor& executor, void* buffer, size_t bytes, void* handle) {
  static constinit std::atomic<uintptr_t> last_handle{uintptr_t{6} << 44};
  if (handle == nullptr) handle = reinterpret_cast<void*>(last_handle += alignof(std::max_align_t));
  const Range range{buffer, bytes};
  const std::lock_guard lock(mutex_);
  const auto entry = ranges_.emplace(handle, range).first;
  try {
    const StandardDescriptorGuard guard;  // The driver may export the memory as a file.
    auto& uses = uses_[range];
    if (uses == 0) executor.register_buffer(buffer, bytes);
    ++uses;
  } catch (...) {
    if (const auto uses = uses_.find(range); uses != uses_.end() && uses->second == 0)
      uses_.erase(uses);
    ranges_.erase(entry);
    throw;
  }
  return handle;
}

void* Registrations::add_window(Executor& executor, void* buffer, size_t bytes, bool is_symmetric,
                                const DeviceWindow* device) {
  void* const handle =
      add(executor, buffer, bytes, device != nullptr ? device->memory.handle : nullptr);
  try {
    const std::lock_guard lock(mutex_);
    const Window window{last_window_ + 1, static_cast<const std::byte*>(buffer), bytes,
                        is_symmetric, device != nullptr};
    windows_.emplace(handle, window);
    if (device != nullptr) list_device_window(handle, *device);
    executor.add_window(window.number, buffer, bytes);
    ++last_window_;
  } catch (...) {
    remove(executor, handle);
    throw;
  }
  return handle;
}

std::optional<Registrations::Window> Registrations::find_window(const void* handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = windows_.find(handle);
  return found != windows_.end() ? std::optional(found->second) : std::nullopt;
}

bool Registrations::is_in_symmetric_window(const void* buffer, size_t bytes) const {
  const std::lock_guard lock(mutex_);
  return std::any_of(windows_.begin(), windows_.end(), [&](const auto& entry) {
    const Window& window = entry.second;
    const uintptr_t offset = uintptr_t(buffer) - uintptr_t(window.base);
    return window.is_symmetric && offset <= window.bytes && bytes <= window.bytes - offset;
  });
}

bool Registrations::remove(Executor& executor, const void* handle) {
  const std::lock_guard lock(mutex_);
  const auto entry = ranges_.extract(handle);
  if (entry.empty()) return false;
  const auto window = windows_.extract(handle);
  if (window) executor.remove_window(window.mapped().number);
  if (window && window.mapped().is_on_device) unlist_device_window(handle);
  const Range range = entry.mapped();
  if (--uses_[range] == 0) {
    uses_.erase(range);
    executor.deregister_buffer(range.first, range.second);
  }
  if (SymmetricMemory* const symmetric = executor.symmetric_memory(); window && symmetric) {
    symmetric->remove(static_cast<ncclWindow_t>(const_cast<void*>(handle)));
  }
  return true;
}

std::optional<void*> Registrations::buffer_of(const void* handle) const {
  const std::lock_guard lock(mutex_);
  const auto found = ranges_.find(handle);
  if (found == ranges_.end()) return std::nullopt;
  return found->second.first;
}

}  // namespace tutti::comm

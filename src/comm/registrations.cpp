#include "comm/registrations.h"

#include <atomic>

#include "base/standard_descriptors.h"

namespace tutti::comm {

void* Registrations::add(Executor& executor, void* buffer, size_t bytes) {
  static constinit std::atomic<uintptr_t> last_handle{uintptr_t{6} << 44};
  auto* handle = reinterpret_cast<void*>(last_handle += alignof(std::max_align_t));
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

bool Registrations::remove(Executor& executor, const void* handle) {
  const std::lock_guard lock(mutex_);
  const auto entry = ranges_.extract(handle);
  if (entry.empty()) return false;
  const Range range = entry.mapped();
  if (--uses_[range] == 0) {
    uses_.erase(range);
    executor.deregister_buffer(range.first, range.second);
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

#include "cuda/memory/allocations.h"

#include <map>
#include <mutex>
#include <vector>

#include "base/error.h"
#include "cuda/gpu.h"
#include "driver/probe.h"

namespace tutti::cuda {
namespace {

struct Allocations {
  std::mutex mutex;
  std::map<const std::byte*, std::shared_ptr<const driver::MappedMemory>, std::greater<>> by_base;
  std::mutex watching;
  std::map<const FreeWatch*, std::function<void()>> watches;
};

Allocations& allocations() {
  static auto& all = *new Allocations;  // Never destroyed: at exit the driver may have gone first.
  return all;
}

std::vector<int> devices_that_reach(int device) {
  std::vector<int> devices;
  for (int other = 0, count = driver::device_count(); other < count; ++other) {
    int reaches = int(other == device);
    if (reaches == 0) driver::runtime().can_access_peer(&reaches, other, device);
    if (reaches != 0) devices.push_back(other);
  }
  return devices;
}

}  // namespace

void* allocate_memory(size_t bytes) {
  if (bytes > SIZE_MAX - driver::kPageBytes) {
    fail(ncclInvalidArgument, "no GPU has {} bytes of memory", bytes);
  }
  const Binding binding = bind_current_device();
  const driver::ContextScope scope(static_cast<driver::ContextHandle>(binding.context));
  const driver::RelaxedCapture relaxed;
  const size_t rounded = round_up(std::max<size_t>(bytes, 1), driver::kPageBytes);
  auto memory = std::make_shared<const driver::MappedMemory>(
      driver::PhysicalMemory::create(binding.device, rounded, driver::Sharing::Program),
      devices_that_reach(binding.device));
  std::byte* base = memory->range.get();
  const std::lock_guard lock(allocations().mutex);
  allocations().by_base.emplace(base, std::move(memory));
  return base;
}

bool free_memory(void* memory) {
  std::unique_lock lock(allocations().mutex);
  auto entry = allocations().by_base.extract(static_cast<std::byte*>(memory));
  lock.unlock();
  if (entry.empty()) return false;
  const driver::RelaxedCapture relaxed;
  entry.mapped().reset();
  const std::lock_guard watching(allocations().watching);
  for (const auto& [watch, on_free] : allocations().watches) on_free();
  return true;
}

FreeWatch::FreeWatch(std::function<void()> on_free) {
  const std::lock_guard lock(allocations().watching);
  allocations().watches.emplace(this, std::move(on_free));
}

FreeWatch::~FreeWatch() {
  const std::lock_guard lock(allocations().watching);
  allocations().watches.erase(this);
}

std::shared_ptr<const driver::MappedMemory> find_allocation(const void* buffer, size_t bytes) {
  const auto* start = static_cast<const std::byte*>(buffer);
  const std::lock_guard lock(allocations().mutex);
  const auto entry = allocations().by_base.lower_bound(start);
  if (entry == allocations().by_base.end()) return nullptr;
  const auto offset = size_t(start - entry->first);
  const size_t size = entry->second->physical.bytes();
  return offset < size && bytes <= size - offset ? entry->second : nullptr;
}

}  // namespace tutti::cuda

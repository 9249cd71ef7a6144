// The GPU memory that ncclMemAlloc has handed out.
#pragma once

#include <functional>
#include <memory>

#include "driver/handles.h"

namespace tutti::cuda {

// The allocation that holds all of a buffer, or null. Holding it keeps it alive past ncclMemFree.
std::shared_ptr<const driver::MappedMemory> find_allocation(const void* buffer, size_t bytes);

// While it lives, each ncclMemFree calls the function once its allocation is no longer found.
class FreeWatch {
 public:
  explicit FreeWatch(std::function<void()> on_free);
  FreeWatch(const FreeWatch&) = delete;
  FreeWatch& operator=(const FreeWatch&) = delete;
  ~FreeWatch();
};

}  // namespace tutti::cuda

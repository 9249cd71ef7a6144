// The GPU memory that ncclMemAlloc has handed out.
#pragma once

#include <memory>

#include "driver/handles.h"

namespace tutti::cuda {

// The allocation that holds all of a buffer, or null. Holding it keeps it alive past ncclMemFree.
std::shared_ptr<const driver::MappedMemory> find_allocation(const void* buffer, size_t bytes);

}  // namespace tutti::cuda

// Questions about GPUs that every build can ask, with or without the CUDA toolkit.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "driver/runtime.h"

namespace tutti::driver {

// libcuda, opened on first use; null where it is not installed.
void* library() noexcept;

// The GPUs that this process may use: 0 where the machine has none or a variable hides
// them all. Initializes the driver, and throws with the reason if a GPU is present but unusable.
int device_count();

// Of the calling thread. Both need a device_count() above 0.
bool has_current_context() noexcept;
void make_context_current(void* context);

struct GpuTraits {
  int compute_capability_major = 0;
  bool supports_gpu_direct = false;
  bool exports_dma_buffers = false;
};
// Nothing unless NVIDIA's driver is initialized, and shows a GPU with this bus id.
std::optional<GpuTraits> traits_of_gpu(std::string_view bus_id);

enum class MemoryKind { Pageable, Pinned, Managed, Device };
const char* name_of(MemoryKind kind) noexcept;

// Tells memory kinds apart without initializing CUDA or loading HIP: until the program has done
// that, all of its memory is pageable.
class MemoryProbe {
 public:
  MemoryProbe() noexcept;
  MemoryKind kind_of(const void* pointer) const noexcept {
    return query_ == nullptr ? MemoryKind::Pageable : ask_driver(pointer);
  }

 private:
  using Query = decltype(Runtime::describe_pointer);
  MemoryKind ask_driver(const void* pointer) const noexcept;
  Query query_ = nullptr;
};

}  // namespace tutti::driver

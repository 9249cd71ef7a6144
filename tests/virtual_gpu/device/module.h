#pragma once

#include <cstddef>

namespace vgpu {

// That of the running block, or null outside a kernel.
[[gnu::visibility("default")]] std::byte* shared_memory();

}  // namespace vgpu

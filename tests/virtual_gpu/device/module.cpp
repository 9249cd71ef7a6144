// Linked after the kernels, to give them shared memory. A __shared__ variable is a thread-local
// one, and the compiler finds those through __tls_get_addr, which here looks in the running block.
#include "virtual_gpu/device/module.h"

extern "C" {

// Every extern __shared__ array is this one. It comes last, so it may have any length.
alignas(1024) thread_local std::byte vgpu_dynamic_shared[1];

struct TlsIndex {
  size_t module, offset;
};

// The calls that the compiler makes to this do not always align the stack.
// NOLINTNEXTLINE(readability-identifier-naming): the linker fixes this name.
[[gnu::force_align_arg_pointer]] void* __wrap___tls_get_addr(const TlsIndex* index) {
  return vgpu::shared_memory() + index->offset;
}

[[gnu::visibility("default")]] std::byte* vgpu_find_dynamic_shared() { return vgpu_dynamic_shared; }
}

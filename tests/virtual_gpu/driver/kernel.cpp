#include "virtual_gpu/driver/kernel.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "virtual_gpu/driver/memory.h"

namespace vgpu {
namespace {

// Kernels read their constants and tables from the library's own segments.
int add_segments(dl_phdr_info* object, size_t /*size*/, void* base) {
  if (object->dlpi_addr != *static_cast<ElfW(Addr)*>(base)) return 0;
  for (int i = 0; i < object->dlpi_phnum; ++i) {
    const auto& segment = object->dlpi_phdr[i];
    if (segment.p_type != PT_LOAD) continue;
    add_region({.begin = reinterpret_cast<std::byte*>(object->dlpi_addr + segment.p_vaddr),
                .bytes = segment.p_memsz,
                .granted = ~GpuSet{0}});
  }
  return 1;
}

void* kernel_library() {
  static void* const library = [] {
    void* handle =
        dlopen(Machine::get().is_amd() ? "libvirtual-amd-kernels.so" : "libvirtual-kernels.so",
               RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) stop(dlerror());
    link_map* map = nullptr;
    dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&map));
    dl_iterate_phdr(add_segments, &map->l_addr);
    return handle;
  }();
  return library;
}

}  // namespace

std::optional<Kernel> Kernel::find(const std::string& name) {
  const void* traits = dlsym(kernel_library(), (name + "_traits").c_str());
  if (traits == nullptr) return std::nullopt;
  return Kernel{name, reinterpret_cast<decltype(body)>(dlsym(kernel_library(), name.c_str())),
                *static_cast<const KernelTraits*>(traits)};
}

size_t Kernel::dynamic_shared_offset() {
  static const size_t offset =
      reinterpret_cast<size_t (*)()>(dlsym(kernel_library(), "vgpu_find_dynamic_shared"))();
  return offset;
}

int Kernel::blocks_per_multiprocessor(int threads, size_t shared_bytes) const {
  const int bound = traits.most_threads * traits.blocks_per_multiprocessor;
  const int resident_threads = bound == 0 ? 2048 : std::min(bound, 2048);
  const int lanes = Machine::get().lanes();
  return std::min({resident_threads / ((threads + lanes - 1) / lanes * lanes), 32,
                   int(kMostSharedBytes / std::max<size_t>(shared_bytes, 1))});
}

}  // namespace vgpu

#include "api/foreign_caller.h"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <span>
#include <string_view>

namespace tutti::api {
namespace {

struct LoadedObject {
  bool holds(const void* address) const noexcept {
    return holds(reinterpret_cast<uintptr_t>(address));
  }
  bool holds(uintptr_t address) const noexcept { return address >= begin && address < end; }

  const char* path = "";
  uintptr_t begin = UINTPTR_MAX;
  uintptr_t end = 0;
};

// dladdr() would search the object's symbols too, which takes milliseconds in a framework's.
LoadedObject object_at(uintptr_t address) noexcept {
  struct Search {
    uintptr_t address;
    LoadedObject found;
  } search{address, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*bytes*/, void* data) {
        LoadedObject object{info->dlpi_name};
        for (const ElfW(Phdr) & segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
          if (segment.p_type != PT_LOAD) continue;
          object.begin = std::min<uintptr_t>(object.begin, info->dlpi_addr + segment.p_vaddr);
          object.end =
              std::max<uintptr_t>(object.end, info->dlpi_addr + segment.p_vaddr + segment.p_memsz);
        }
        auto& wanted = *static_cast<Search*>(data);
        if (!object.holds(wanted.address)) return 0;
        wanted.found = object;
        return 1;
      },
      &search);
  return search.found;
}

// `path` is null for the process's global scope. The object stays loaded, as its address is kept.
void* symbol_in(const char* path, const char* name) noexcept {
  void* const handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  return handle != nullptr ? dlsym(handle, name) : nullptr;
}

}  // namespace

void* ForeignTwin::look_up(uintptr_t caller) noexcept {
  if (caller < end_.load() && caller >= begin_) return function_;
  const LoadedObject library = object_at(caller);
  const std::string_view path = library.path;
  const std::string_view file = path.substr(path.rfind('/') + 1);
  if (file.starts_with("libnccl") || file.starts_with("librccl")) {
    // Where Tutti is not the first to define the name, the caller is a wrapper that means Tutti.
    const LoadedObject tutti = object_at(reinterpret_cast<uintptr_t>(this));
    void* const theirs = symbol_in(library.path, name_);
    if (library.holds(theirs) && !tutti.holds(theirs) && tutti.holds(symbol_in(nullptr, name_))) {
      if (void* none = nullptr; function_.compare_exchange_strong(none, theirs)) {
        begin_ = library.begin;
        end_ = library.end;
      }
      return theirs;
    }
  }
  slot_of(caller).store(caller, std::memory_order_relaxed);
  return nullptr;
}

}  // namespace tutti::api

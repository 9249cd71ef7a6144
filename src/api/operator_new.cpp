// The allocator of the library's own copy of the C++ runtime, which the program never sees. The
// array and nothrow forms call these. A sanitized build shares the program's runtime instead.
#include <cstdlib>
#include <new>

#include "base/memory_reserve.h"

#ifdef TUTTI_OWN_RUNTIME

[[gnu::noinline]] void* operator new(size_t bytes) {
  if (void* block = std::malloc(bytes == 0 ? 1 : bytes)) return block;
  if (void* block = tutti::take_from_reserve(bytes)) return block;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
  if (!tutti::give_back_to_reserve(block)) std::free(block);
}

[[gnu::noinline]] void operator delete(void* block, size_t /*bytes*/) noexcept {
  operator delete(block);
}

#endif

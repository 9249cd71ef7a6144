#include "transport/shared_memory.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <mutex>

#include "base/error.h"
#include "base/fork_safe_lock.h"
#include "base/standard_descriptors.h"
#include "base/weak_map.h"

namespace tutti {

void Unmap::operator()(std::byte* base) const noexcept { munmap(base, bytes); }

void resize_shared_memory(int memory, size_t bytes) {
  // Past this limit, the kernel would end the process with SIGXFSZ.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    fail(ncclSystemError,
         "shared memory of {} bytes counts as a file, and RLIMIT_FSIZE is {}; raise it with "
         "ulimit -f",
         bytes, limit.rlim_cur);
  }
  if (ftruncate(memory, off_t(bytes)) != 0) {
    fail_with_errno(fmt::format("sizing shared memory to {} bytes", bytes));
  }
}

Fd create_shared_memory(const char* purpose, size_t bytes) {
  Fd memory = open_descriptor([&] { return memfd_create(purpose, MFD_CLOEXEC); });
  if (!memory) fail_with_errno("creating shared memory");
  resize_shared_memory(memory.get(), bytes);
  return memory;
}

Mapping map_shared_memory(const Fd& memory, size_t bytes) {
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (base == MAP_FAILED) fail_with_errno(fmt::format("mapping {} bytes of shared memory", bytes));
  return Mapping(static_cast<std::byte*>(base), Unmap{bytes});
}

std::shared_ptr<Mapping> map_once_per_process(uint64_t session, const Fd& memory, size_t bytes) {
  static ForkSafeLock lock;
  static auto& mappings = *new WeakMap<std::pair<uint64_t, ino_t>, Mapping>;

  struct stat file {};
  if (fstat(memory.get(), &file) != 0) fail_with_errno("examining shared memory");
  const std::lock_guard guard(lock);
  return mappings.find_or_make({session, file.st_ino}, [&] {
    auto mapping = std::make_shared<Mapping>(map_shared_memory(memory, bytes));
    madvise(mapping->get(), bytes, MADV_DONTDUMP);  // A core dump would fill in every page.
    return mapping;
  });
}

Mapping map_private_memory(size_t bytes) {
  void* base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) fail_with_errno(fmt::format("mapping {} bytes of memory", bytes));
  return Mapping(static_cast<std::byte*>(base), Unmap{bytes});
}

}  // namespace tutti

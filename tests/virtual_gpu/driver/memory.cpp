#include "virtual_gpu/driver/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

namespace vgpu {
namespace {

// A file holds the pages, then their flag_writers, and then one byte that names their GPU.
constexpr size_t kFileUnit = size_t{256} << 10;
constexpr size_t kDirtyBytes = size_t{64} << 10;

// -1 where the CPU has none, which the calls below take as no key.
int protection_key() {
  static const int key = pkey_alloc(0, PKEY_DISABLE_ACCESS);
  return key;
}

struct AddressSpace {
  std::mutex mutex;
  std::map<const std::byte*, Region> regions;
  std::array<GpuSet, 64> peers{};
  std::atomic<uint64_t> version = 1;
};

AddressSpace& address_space() {
  static auto& space = *new AddressSpace;  // GPUs still run while the process exits.
  return space;
}

}  // namespace

void unlock_gpu_memory() { pkey_set(protection_key(), 0); }

std::shared_ptr<Pages> Pages::create(int gpu, size_t bytes) {
  const int file = memfd_create("virtual-gpu", MFD_CLOEXEC);
  const size_t padded = (bytes + kFileUnit - 1) / kFileUnit * kFileUnit;
  // CUDA does not clear fresh memory. Filling all of it would take too long.
  const std::vector<uint8_t> dirt(std::min(bytes, kDirtyBytes), 0xcd);
  const bool is_ready = pwrite(file, &gpu, 1, off_t(padded / 4 * 5)) == 1 &&
                        pwrite(file, dirt.data(), dirt.size(), 0) == ssize_t(dirt.size());
  if (is_ready) return std::shared_ptr<Pages>(new Pages(file, gpu, padded));
  close(file);
  return nullptr;
}

std::shared_ptr<Pages> Pages::open(int descriptor) {
  struct stat status {};
  uint8_t gpu = 0;
  if (fstat(descriptor, &status) != 0 || status.st_size % (kFileUnit / 4 * 5) != 1 ||
      pread(descriptor, &gpu, 1, status.st_size - 1) != 1) {
    return nullptr;
  }
  const int file = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  return std::shared_ptr<Pages>(file < 0 ? nullptr : new Pages(file, gpu, status.st_size / 5 * 4));
}

Pages::Pages(int descriptor, int gpu, size_t bytes)
    : descriptor_(descriptor),
      gpu_(gpu),
      bytes_(bytes),
      flag_writers_(static_cast<uint8_t*>(
          mmap(nullptr, bytes / 4, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, off_t(bytes)))) {
  if (flag_writers_ == MAP_FAILED) stop("the process has run out of addresses");
}

Pages::~Pages() {
  munmap(flag_writers_, bytes_ / 4);
  close(descriptor_);
}

std::byte* Pages::map(std::byte* address, size_t bytes) const {
  const int flags = MAP_SHARED | (address != nullptr ? MAP_FIXED : 0);
  void* mapped = mmap(address, bytes, PROT_NONE, flags, descriptor_, 0);
  if (pkey_mprotect(mapped, bytes, PROT_READ | PROT_WRITE, protection_key()) != 0) {
    stop("the process has run out of addresses");
  }
  return static_cast<std::byte*>(mapped);
}

void add_region(const Region& region) {
  AddressSpace& space = address_space();
  const std::lock_guard lock(space.mutex);
  Region& entry = space.regions[region.begin] = region;
  const uint64_t version = ++space.version;
  if (entry.serial == 0) entry.serial = version;
}

void remove_region(const std::byte* begin) {
  AddressSpace& space = address_space();
  const std::lock_guard lock(space.mutex);
  space.regions.erase(begin);
  ++space.version;
}

std::optional<Region> find_region(const void* address) {
  AddressSpace& space = address_space();
  const std::lock_guard lock(space.mutex);
  auto after = space.regions.upper_bound(static_cast<const std::byte*>(address));
  if (after == space.regions.begin() || !(--after)->second.holds(address)) return std::nullopt;
  return after->second;
}

void set_peer_access(int from, int to, bool enabled) {
  AddressSpace& space = address_space();
  const std::lock_guard lock(space.mutex);
  space.peers[from] = enabled ? space.peers[from] | only(to) : space.peers[from] & ~only(to);
  ++space.version;
}

bool has_peer_access(int from, int to) {
  AddressSpace& space = address_space();
  const std::lock_guard lock(space.mutex);
  return (space.peers[from] & only(to)) != 0;
}

size_t bytes_in_use(int gpu) {
  AddressSpace& space = address_space();
  const std::lock_guard lock(space.mutex);
  size_t bytes = 0;
  for (const auto& [begin, region] : space.regions)
    bytes += region.home() == gpu ? region.bytes : 0;
  return bytes;
}

void PageTable::refresh() {
  AddressSpace& space = address_space();
  if (version_ == space.version) return;
  const std::lock_guard lock(space.mutex);
  version_ = space.version;
  entries_.clear();
  recent_ = {};
  for (const auto& [begin, region] : space.regions) {
    const int home = region.home();
    // cuCtxEnablePeerAccess covers cuMemAlloc's memory, but neither pools nor cuMemMap's.
    const bool is_by_peer_access =
        (region.kind == Region::Kind::Plain || region.kind == Region::Kind::Ipc) &&
        (space.peers[gpu_] & only(home)) != 0;
    const Link link = home == kHost  ? Link::Pcie
                      : home == gpu_ ? Link::Nvlink
                                     : Machine::get().link(gpu_, home);
    entries_.push_back(
        {region, !region.awaits_graph && (is_by_peer_access || (region.granted & only(gpu_)) != 0),
         link == Link::Nvlink, link == Link::DropsWrites});
  }
}

const PageTable::Entry* PageTable::search(const void* address) {
  refresh();
  auto after = std::ranges::upper_bound(entries_, address, std::less<const void*>(), &Entry::begin);
  return after != entries_.begin() && (--after)->holds(address) ? &*after : nullptr;
}

}  // namespace vgpu

#include "host/rank/windows.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

namespace tutti::host {
namespace {

struct MapRequest {
  uint64_t number;  // A request that was given up on must not undo a later one.
  uint64_t window;
  uint64_t file_offset;
  uint64_t bytes;
};
constexpr uint64_t kWindowMapped = 1;

// A process may hold only some 65,000 mappings, and filling a window takes a request per rank.
size_t windows_per_rank(int ranks) noexcept {
  constexpr int kMostRanks = 64;
  constexpr int kMostMappings = 1024;
  return ranks > kMostRanks ? 0 : size_t(kMostMappings / std::max(ranks, 4));
}

}  // namespace

OwnWindows::OwnWindows(Context& context)
    : context_(context), windows_(windows_per_rank(context.ranks)) {}

const Allocation& OwnWindows::range_at(uintptr_t address) {
  if (const uint64_t version = allocation_version(); std::exchange(version_, version) != version) {
    ranges_.clear();
  }
  const auto known = ranges_.lower_bound(address);
  if (known != ranges_.end() && address - known->first < known->second.bytes) return known->second;
  const Allocation range = allocation_at(address);
  return ranges_[range.address] = range;
}

std::optional<size_t> OwnWindows::find_unused_window() {
  if (version_when_full_ == version_) return std::nullopt;
  for (size_t window = 0; window < windows_.size(); ++window) {
    const Window& each = windows_[window];
    if (each.serial == 0 || allocation_at(each.address).serial != each.serial) return window;
  }
  version_when_full_ = version_;
  return std::nullopt;
}

std::optional<size_t> OwnWindows::window_for(const Allocation& allocation) {
  for (size_t window = 0; window < windows_.size(); ++window) {
    if (windows_[window].serial == allocation.serial) return window;
  }
  const std::optional<size_t> unused = find_unused_window();
  if (!unused) return std::nullopt;
  windows_[*unused] = {allocation.serial, allocation.address,
                       std::vector<Answer>(size_t(context_.ranks))};
  return unused;
}

bool OwnWindows::is_mapped_by(int peer, size_t window, const Allocation& allocation) {
  Answer& answer = windows_[window].answers[size_t(peer)];
  if (answer == Answer::NotAsked) {
    const MapRequest request{++requests_, window, allocation.file_offset, allocation.bytes};
    const bool mapped = context_.shares_process_with(peer) ||
                        context_.session.request(peer, std::as_bytes(std::span(&request, 1)),
                                                 allocation.file) == kWindowMapped;
    answer = mapped ? Answer::Mapped : Answer::Refused;
  }
  return answer == Answer::Mapped;
}

std::optional<WindowPlace> OwnWindows::show(const void* buffer, size_t bytes, int reader) {
  if (allocation_version() == 0) return {};  // The program has never called ncclMemAlloc.
  const auto address = reinterpret_cast<uintptr_t>(buffer);
  const Allocation& allocation = range_at(address);
  if (allocation.serial == 0 || address + bytes > allocation.address + allocation.bytes) return {};
  const std::optional<size_t> window = window_for(allocation);
  if (!window) return std::nullopt;

  const int first = reader == kEveryRank ? 0 : reader;
  const int last = reader == kEveryRank ? context_.ranks - 1 : reader;
  for (int peer = first; peer <= last; ++peer) {
    if (!is_mapped_by(peer, *window, allocation)) return std::nullopt;
  }
  return WindowPlace{*window, address - allocation.address};
}

PeerWindows::PeerWindows(int ranks)
    : per_rank_(windows_per_rank(ranks)), windows_(size_t(ranks) * per_rank_) {}

uint64_t PeerWindows::map(int from, std::span<const std::byte> message, const Fd& file) {
  MapRequest request{};
  if (message.size() != sizeof request) return 0;
  std::memcpy(&request, message.data(), sizeof request);
  if (request.window >= per_rank_) return 0;

  const std::lock_guard guard(mutex_);
  Window& window = windows_.at(size_t(from) * per_rank_ + request.window);
  if (request.number < window.request) return 0;
  void* const base =
      mmap(nullptr, request.bytes, PROT_READ, MAP_SHARED, file.get(), off_t(request.file_offset));
  if (base == MAP_FAILED) return 0;
  madvise(base, request.bytes, MADV_DONTDUMP);
  window.request = request.number;
  window.mapping = Mapping(static_cast<std::byte*>(base), Unmap{request.bytes});
  window.base.store(window.mapping.get(), std::memory_order_release);
  return kWindowMapped;
}

}  // namespace tutti::host

#include "base/memory_reserve.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <exception>
#include <mutex>
#include <utility>

#include "base/fork_safe_lock.h"

namespace tutti {
namespace {

// The loader maps this with the library, and no page is touched before it is needed.
constexpr size_t kReserveBytes = size_t{4} << 20;
constexpr size_t kLargestReserveBlock = size_t{256} << 10;

// Goes before each block. Sizes are powers of two, and a freed block serves only its own size.
struct alignas(std::max_align_t) ReserveHeader {
  ReserveHeader* next_free;
  size_t size_class;
};

struct Reserve {
  ForkSafeLock lock;
  size_t used = 0;
  std::array<ReserveHeader*, std::bit_width(kLargestReserveBlock)> first_free{};
  alignas(ReserveHeader) std::array<std::byte, kReserveBytes> bytes{};
};

constinit Reserve memory_reserve;
constinit thread_local bool reserve_is_open = false;

}  // namespace

ReserveAccess::ReserveAccess(bool is_open) noexcept
    : was_open_(std::exchange(reserve_is_open, is_open)) {}

ReserveAccess::~ReserveAccess() { reserve_is_open = was_open_; }

void* take_from_reserve(size_t bytes) noexcept {
  const bool is_open =
      reserve_is_open || std::uncaught_exceptions() > 0 || std::current_exception();
  if (!is_open || bytes > kLargestReserveBlock) return nullptr;
  const size_t size_class = std::bit_width(std::max(bytes, sizeof(ReserveHeader)) - 1);
  const std::lock_guard lock(memory_reserve.lock);
  if (ReserveHeader*& first = memory_reserve.first_free[size_class]; first != nullptr) {
    return std::exchange(first, first->next_free) + 1;
  }
  const size_t taken = sizeof(ReserveHeader) + (size_t{1} << size_class);
  if (taken > kReserveBytes - memory_reserve.used) return nullptr;
  auto* header = reinterpret_cast<ReserveHeader*>(&memory_reserve.bytes[memory_reserve.used]);
  memory_reserve.used += taken;
  header->size_class = size_class;
  return header + 1;
}

bool give_back_to_reserve(void* block) noexcept {
  const auto first = reinterpret_cast<uintptr_t>(memory_reserve.bytes.data());
  if (reinterpret_cast<uintptr_t>(block) - first >= kReserveBytes) return false;
  ReserveHeader* const header = static_cast<ReserveHeader*>(block) - 1;
  const std::lock_guard lock(memory_reserve.lock);
  header->next_free = memory_reserve.first_free[header->size_class];
  memory_reserve.first_free[header->size_class] = header;
  return true;
}

}  // namespace tutti

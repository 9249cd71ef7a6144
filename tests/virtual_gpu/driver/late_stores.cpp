#include "virtual_gpu/driver/late_stores.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace vgpu {
namespace {

constexpr uint32_t kLongestDelayMicroseconds = 100;
constexpr uint32_t kLongestLingerMicroseconds = 600;

template <typename Word>
void write_word(void* place, Bits value) {
  __atomic_store_n(static_cast<Word*>(place), Word(value), __ATOMIC_RELEASE);
}

template <typename Word>
Bits read_word(const void* place) {
  return __atomic_load_n(static_cast<const Word*>(place), __ATOMIC_ACQUIRE);
}

Bits mask_of(size_t offset, size_t bytes) {
  return (bytes >= 128 ? ~Bits{0} : (Bits{1} << bytes) - 1) << offset;
}

}  // namespace

void write_now(void* place, Bits value, size_t bytes) {
  if (bytes == 1) return write_word<uint8_t>(place, value);
  if (bytes == 2) return write_word<uint16_t>(place, value);
  if (bytes == 4) return write_word<uint32_t>(place, value);
  write_word<uint64_t>(place, value);
  if (bytes == 16) write_word<uint64_t>(static_cast<uint64_t*>(place) + 1, value >> 64);
}

Bits read_now(const void* place, size_t bytes) {
  if (bytes == 1) return read_word<uint8_t>(place);
  if (bytes == 2) return read_word<uint16_t>(place);
  if (bytes == 4) return read_word<uint32_t>(place);
  const Bits high = bytes == 16 ? read_word<uint64_t>(static_cast<const uint64_t*>(place) + 1) : 0;
  return high << 64 | read_word<uint64_t>(place);
}

void LateStores::store(std::byte* place, Bits value, size_t bytes, const Author& author,
                       bool is_weak, bool keeps_lines_whole) {
  const bool may_tear = !is_weak && !keeps_lines_whole;
  if (may_tear && bytes == 16) {
    store(place, uint64_t(value), 8, author, is_weak, false);
    return store(place + 8, value >> 64, 8, author, is_weak, false);
  }
  make_way(place, bytes, author, true);
  const uintptr_t line = uintptr_t(place) / line_bytes();
  // Once a part of a whole line is late, so are the parts after it.
  Held* held = count_near(line) != 0 ? find_own(line, author, is_weak) : nullptr;
  if (held == nullptr) {
    held = hold(line, author, is_weak);
  } else if (may_tear && chance_.one_in(2)) {
    held = nullptr;
  }
  if (held == nullptr) return write_now(place, value, bytes);
  held->mask |= mask_of(uintptr_t(place) % line_bytes(), bytes);
  std::memcpy(&held->data[uintptr_t(place) % line_bytes()], &value, bytes);
}

LateStores::Held* LateStores::find_own(uintptr_t line, const Author& author, bool is_weak) {
  for (Held& held : std::span(held_.data(), count_)) {
    if (held.line != line || held.author.warp != author.warp || held.is_weak != is_weak) continue;
    if (held.released_to == Scope::Warp) return &held;
    land(held);
    break;
  }
  return nullptr;
}

// New stores displace old ones, as the last before a flag are the likeliest to be missed.
LateStores::Held* LateStores::hold(uintptr_t line, const Author& author, bool is_weak) {
  const bool is_full = count_ == held_.size();
  if (!chance_.one_in(is_full ? 128 : is_weak ? 4 : 8)) return nullptr;
  if (is_full) land(held_[chance_.below(count_)]);
  ++count_near(line);
  Held& held = held_[count_++] = {line, 0, author, is_weak, false, Scope::Warp, {}, {}};
  if (!is_weak) {
    held.due = Clock::now() + std::chrono::microseconds(chance_.below(kLongestDelayMicroseconds));
  }
  return &held;
}

// The last store takes its place.
void LateStores::land(Held& held) {
  for (size_t at = 0, bytes = 0; at < line_bytes(); at += bytes) {
    const auto is_set = [&] { return (~held.mask & mask_of(at, bytes)) == 0; };
    bytes = 8;
    if (at % 8 == 0 && uint8_t(held.mask >> at) == 0) continue;
    while (bytes > 1 && (at % bytes != 0 || !is_set())) bytes /= 2;
    if (!is_set()) continue;
    Bits value = 0;
    std::memcpy(&value, &held.data[at], bytes);
    write_now(reinterpret_cast<void*>(held.line * line_bytes() + at), value, bytes);
  }
  --count_near(held.line);
  held = held_[--count_];
}

bool LateStores::land_where(auto&& is_wanted) {
  for (uint32_t index = count_; index-- > 0;) {
    if (is_wanted(held_[index])) land(held_[index]);
  }
  return true;
}

void LateStores::land_overlaps(uintptr_t line, uintptr_t place, size_t bytes, const Author& author,
                               bool overwrites) {
  const uintptr_t start = std::max(place, line * line_bytes());
  const Bits mask = mask_of(start % line_bytes(), place + bytes - start);
  land_where([&](const Held& held) {
    return held.line == line && (held.mask & mask) != 0 &&
           (overwrites || held.author.block == author.block || held.released_to == Scope::Gpu);
  });
}

bool LateStores::fence(const Author& author, Scope scope) {
  const auto is_covered = [&](const Held& held) {
    return held.author.warp == author.warp || held.released_to == Scope::Gpu ||
           (held.released_to == Scope::Block && held.author.block == author.block);
  };
  for (Held& held : std::span(held_.data(), count_)) {
    if (!is_covered(held)) continue;
    if (scope != Scope::System) held.released_to = std::max(held.released_to, scope);
    if (scope == Scope::System && held.is_overtaken && held.due > Clock::now()) return false;
  }
  return scope != Scope::System || land_where(is_covered);
}

bool LateStores::end_launch(uint64_t launch) {
  const auto is_its = [&](const Held& held) { return held.author.launch == launch; };
  for (const Held& held : std::span(held_.data(), count_)) {
    if (is_its(held) && held.due > Clock::now()) return false;
  }
  // The launch may have seen the flag of a store that another one has released within the GPU.
  return land_where(
      [&](const Held& held) { return is_its(held) || held.released_to == Scope::Gpu; });
}

// Lines that carry their own flags overtake each other all the time, and would make every call
// slow.
void LateStores::note_flag(const Author& author, bool is_in_line) {
  for (Held& held : std::span(held_.data(), count_)) {
    if (held.author.block != author.block || held.is_overtaken) continue;
    if (!held.is_weak && (is_in_line || held.author.warp != author.warp)) continue;
    held.is_overtaken = true;
    held.due = Clock::now() + std::chrono::microseconds(chance_.below(kLongestLingerMicroseconds));
  }
}

void LateStores::note_barrier(uint64_t block) {
  for (Held& held : std::span(held_.data(), count_)) {
    if (held.author.block == block) held.released_to = std::max(held.released_to, Scope::Block);
  }
}

void LateStores::land_those_due() {
  const Clock::time_point now = Clock::now();
  land_where([&](const Held& held) { return !held.is_weak && held.due <= now; });
}

void LateStores::land_all() {
  land_where([](const Held&) { return true; });
}

void LateStores::drop_all() {
  count_ = 0;
  counts_ = {};
}

}  // namespace vgpu

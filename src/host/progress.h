#pragma once

#include <cstdint>

namespace tutti::host {

// What one turn of a resumable operation achieved. No turn ever waits.
enum class Progress : uint8_t { Blocked, Moved, Done };

constexpr Progress moved_if(bool moved) noexcept {
  return moved ? Progress::Moved : Progress::Blocked;
}

// Of two operations that take their turns together.
constexpr Progress both(Progress one, Progress other) noexcept {
  if (one == Progress::Done && other == Progress::Done) return Progress::Done;
  return moved_if(one == Progress::Moved || other == Progress::Moved);
}

}  // namespace tutti::host

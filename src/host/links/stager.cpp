#include "host/links/stager.h"

#include <algorithm>
#include <chrono>

#include "host/thresholds.h"

namespace tutti::host {

bool BypassTrial::wants_timing() noexcept {
  if (has_verdict_ && ++copies_ > kCopiesPerVerdict) *this = {};
  return !has_verdict_;
}

// Any one copy may be interrupted, so the fastest of a few counts.
void BypassTrial::note(double nanoseconds_per_byte) noexcept {
  if (!bypasses_ && nanoseconds_per_byte < kSlowNanosecondsPerByte) {
    copies_ = 0;
    return;
  }
  least_cost_ = copies_ == 0 ? nanoseconds_per_byte : std::min(least_cost_, nanoseconds_per_byte);
  if (++copies_ < kCopiesPerTrial) return;
  copies_ = 0;
  has_verdict_ = bypasses_;
  if (!bypasses_) cached_cost_ = least_cost_;
  bypasses_ = !bypasses_ || least_cost_ * kMinBypassGain < cached_cost_;
}

void Stager::copy(const std::byte* source, std::byte* target, size_t bytes) noexcept {
  if (bytes < kMinTimedBytes) return reducer_.copy(source, target, bytes, false);
  if (!trial_.wants_timing()) return reducer_.copy(source, target, bytes, trial_.bypasses());
  const auto start = std::chrono::steady_clock::now();
  reducer_.copy(source, target, bytes, trial_.bypasses());
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  trial_.note(time.count() / double(bytes));
}

}  // namespace tutti::host

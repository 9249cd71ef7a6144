// Copies data into shared memory that a peer has read before, and will read again.
//
// Each line must first be taken back from that peer's cache. Between dies or sockets this is slower
// than writing past the cache, and within one it is faster. Threads and virtual cores move, so the
// stager times its copies, and now and then tries the other way.
#pragma once

#include "reduce/reducer.h"

namespace tutti::host {

// Whether the next copy should bypass the cache, from what the last ones cost.
class BypassTrial {
 public:
  bool bypasses() const noexcept { return bypasses_; }
  // False while the last verdict stands.
  bool wants_timing() noexcept;
  void note(double nanoseconds_per_byte) noexcept;

 private:
  bool bypasses_ = false;
  bool has_verdict_ = false;
  int copies_ = 0;  // In this state.
  double least_cost_ = 0;
  double cached_cost_ = 0;
};

class Stager {
 public:
  explicit Stager(const reduce::Reducer& reducer) noexcept : reducer_(reducer) {}

  [[gnu::noinline]] void copy(const std::byte* source, std::byte* target, size_t bytes) noexcept;
  bool bypasses() const noexcept { return trial_.bypasses(); }

 private:
  const reduce::Reducer& reducer_;
  BypassTrial trial_;
};

}  // namespace tutti::host

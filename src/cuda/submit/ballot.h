// Lets the ranks of a host agree, call by call and without a lock, whether all of them want
// something. A rank that does not want it never waits.
#pragma once

#include <chrono>
#include <cstdint>

namespace tutti::cuda {

class Ballot {
 public:
  // `box` is shared by all ranks, and starts as 0.
  Ballot(uint64_t& box, int ranks) noexcept : box_(box), ranks_(uint32_t(ranks)) {}

  // Each rank calls one of these for every call, in order. All get the same answer, which is true
  // only if all voted, none of them much later than the first.
  bool vote(std::chrono::microseconds patience) noexcept;
  void decline() noexcept { close(++call_); }

 private:
  void close(uint32_t call) noexcept;

  uint64_t& box_;
  uint32_t ranks_;
  uint32_t call_ = 0;
  uint32_t last_agreed_ = 0;
};

}  // namespace tutti::cuda

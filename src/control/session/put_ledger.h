// What the target of one-sided calls keeps: its windows, and the signals that puts have left.
#pragma once

#include <map>
#include <optional>
#include <span>

#include "base/call.h"

namespace tutti {

class PutLedger {
 public:
  explicit PutLedger(int rank) noexcept : rank_(rank) {}

  // Numbers ascend. A put that comes before its window must wait for it.
  void add_window(uint32_t number, std::span<std::byte> memory);
  void remove_window(uint32_t number) noexcept { windows_.erase(number); }
  bool has_had_window(uint32_t number) const noexcept { return number <= last_window_; }

  // Where a put of so many bytes lands, or null if it is to be dropped. Throws if it does not fit.
  std::byte* place_of(int peer, const OneSided& put, size_t bytes);
  void add_signal(int peer, int32_t signal) { ++signals_[{peer, signal}].arrived; }
  // Takes so many signals if they have come. Throws if one of them stands for data that was lost.
  bool take_signals(int peer, int32_t signal, uint64_t count);

 private:
  struct Signals {
    uint64_t arrived = 0;
    uint64_t taken = 0;
    std::optional<uint64_t> first_lost;  // How many came before it.
    uint32_t lost_window = 0;
  };

  const int rank_;
  std::map<uint32_t, std::span<std::byte>> windows_;
  uint32_t last_window_ = 0;
  std::map<std::pair<int, int32_t>, Signals> signals_;
};

}  // namespace tutti

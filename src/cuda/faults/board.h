// The CPU's loads and stores of words that kernels and other processes use at the same time.
#pragma once

#include <atomic>

namespace tutti::cuda {

template <typename T>
T read_board(T& place) noexcept {
  return std::atomic_ref(place).load(std::memory_order_acquire);
}

template <typename T, typename Value>
void write_board(T& place, Value value) noexcept {
  std::atomic_ref(place).store(T(value));
}

}  // namespace tutti::cuda

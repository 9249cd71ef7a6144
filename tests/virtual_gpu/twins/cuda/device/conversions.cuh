// The virtual GPUs' body of src/cuda/device/conversions.cuh.
#pragma once

#include <bit>
#include <cstdint>

namespace tutti::cuda {

inline float float_from_half(uint16_t bits) { return float(std::bit_cast<_Float16>(bits)); }

inline uint16_t half_from_float(float value) {
  return isnan(value) ? 0x7fff : std::bit_cast<uint16_t>(_Float16(value));
}

}  // namespace tutti::cuda

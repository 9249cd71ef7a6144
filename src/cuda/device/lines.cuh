// A thread's part of a small call, as lines of a user's buffer at any alignment.
#pragma once

#include "cuda/device/waiting.cuh"

namespace tutti::cuda {

inline constexpr int kLineBytes = sizeof(uint64_t);

static __device__ __noinline__ uint64_t load_ragged(const std::byte* place, uint32_t bytes) {
  uint64_t value = 0;
#pragma unroll
  for (uint32_t i = 0; i < kLineBytes; ++i) {
    if (i < bytes) value |= uint64_t(place[i]) << 8 * i;
  }
  return value;
}

static __device__ __noinline__ void store_ragged(std::byte* place, uint32_t bytes, uint64_t value) {
#pragma unroll 1
  for (uint32_t i = 0; i < bytes && i < kLineBytes; ++i) place[i] = std::byte(value >> 8 * i);
}

// What is known of a buffer: nothing, that it is aligned to lines and has an even size, or that it
// has only whole, aligned lines.
enum class Fit : uint8_t { Any, Even, Whole };

template <typename Word>
__device__ uint64_t load_as(const std::byte* place) {
  return __ldcg(reinterpret_cast<const Word*>(place));
}

template <Fit kFit>
__device__ bool is_whole_line(const std::byte* place, uint32_t bytes_left) {
  return kFit == Fit::Whole ||
         (bytes_left >= kLineBytes && (kFit == Fit::Even || uintptr_t(place) % kLineBytes == 0));
}

template <Fit kFit>
__device__ uint64_t load_user(const std::byte* place, uint32_t bytes_left) {
  if (is_whole_line<kFit>(place, bytes_left)) return load_as<uint64_t>(place);
  if (kFit == Fit::Any) return load_ragged(place, bytes_left);
  const uint32_t half_at = bytes_left & 4;
  return (half_at != 0 ? load_as<uint32_t>(place) : 0) |
         ((bytes_left & 2) != 0 ? load_as<uint16_t>(place + half_at) << 8 * half_at : 0);
}

template <Fit kFit>
__device__ void store_user(std::byte* place, uint32_t bytes_left, uint64_t value) {
  if (is_whole_line<kFit>(place, bytes_left))
    return __stcg(reinterpret_cast<uint64_t*>(place), value);
  if (kFit == Fit::Any) return store_ragged(place, bytes_left, value);
  const uint32_t half_at = bytes_left & 4;
  if (half_at != 0) __stcg(reinterpret_cast<uint32_t*>(place), uint32_t(value));
  if ((bytes_left & 2) != 0)
    __stcg(reinterpret_cast<uint16_t*>(place + half_at), uint16_t(value >> 8 * half_at));
}

template <Fit kFit>
class ThreadLines {
 public:
  __device__ ThreadLines(uint32_t seat, uint32_t warps, size_t segment_bytes)
      : bytes_(uint32_t(segment_bytes)),
        stride_(warps * kWarpThreads),
        first_(seat * kWarpThreads) {
    // A warp that splits runs the kernel twice, in turns. So spare lanes repeat its first lane.
    if (has(first_ + lane_index())) first_ += lane_index();
  }

  __device__ uint32_t first() const { return first_; }
  __device__ uint32_t after(uint32_t line) const { return line + stride_; }
  __device__ bool has(uint32_t line) const { return offset(line) < bytes_; }

  __device__ uint64_t load(const std::byte* buffer, int segment, uint32_t line) const {
    return load_user<kFit>(buffer + segment * bytes_ + offset(line), bytes_ - offset(line));
  }
  // The thread's first line can be loaded without a branch, so that it is in flight with the
  // kernel's other first loads. Then take() may be used in place of load().
  struct Preload {
    const std::byte* place;
    uint32_t bytes;
  };
  __device__ Preload plan_preload(bool is_wanted, const std::byte* buffer) const {
    const std::byte* const place = buffer + offset(first_);
    const uint32_t left = bytes_ - offset(first_);
    const bool can = is_wanted && buffer != nullptr && has(first_) &&
                     (kFit != Fit::Any || uintptr_t(place) % 4 == 0) &&
                     (kFit == Fit::Whole || left >= kLineBytes || left == 4);
    return {place, can ? left : 0};
  }
  __device__ void preload(Preload plan) {
    is_preloaded_ = plan.bytes > 0;
    load_word_if(plan.bytes > 0, plan.place, low_);
    load_word_if(plan.bytes > 4, plan.place + 4, high_);
  }
  __device__ uint64_t take(const std::byte* buffer, uint32_t line) const {
    return is_preloaded_ && line == first_ ? low_ | uint64_t{high_} << 32 : load(buffer, 0, line);
  }

  __device__ void drop_results() { drops_results_ = true; }
  __device__ void store(std::byte* buffer, int segment, uint32_t line, uint64_t value) const {
    if (drops_results_) return;
    store_user<kFit>(buffer + segment * bytes_ + offset(line), bytes_ - offset(line), value);
  }

 private:
  __device__ static uint32_t offset(uint32_t line) { return line * kLineBytes; }

  uint32_t bytes_, stride_, first_;
  uint32_t low_ = 0, high_ = 0;
  bool is_preloaded_ = false, drops_results_ = false;
};

}  // namespace tutti::cuda

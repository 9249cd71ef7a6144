// A rank's schedules, flattened for the GPU's interpreter once, when the communicator is made.
#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "tuning/tuner.h"

namespace tutti::cuda {

class Programs {
 public:
  Programs() = default;
  // For every root of every algorithm that the tuner may choose, one-shot aside.
  Programs(const Tuner& tuner, const Layout& layout, int rank);

  std::span<const std::byte> code() const noexcept { return code_; }
  // The first of as many programs as count_for gives.
  uint32_t offset_of(Collective kind, Algorithm algorithm, int root) const noexcept {
    return offsets_[size_t(kind)][size_t(algorithm)][size_t(root)];
  }
  int count_for(const Choice& choice) const noexcept {
    const bool follows_rings =
        choice.algorithm == Algorithm::Ring || choice.algorithm == Algorithm::Tree;
    return follows_rings ? std::min(choice.channels, rings_) : 1;
  }

 private:
  uint32_t append(std::span<const Schedule> schedules);

  int rings_ = 1;
  std::vector<std::byte> code_;
  std::array<std::array<std::vector<uint32_t>, kAlgorithmCount>, kScheduledCollectiveCount>
      offsets_;
};

}  // namespace tutti::cuda

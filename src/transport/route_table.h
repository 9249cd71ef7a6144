#pragma once

#include <array>
#include <memory>
#include <vector>

#include "transport/network.h"

namespace tutti {

// State for the routes that are in use. A peer that has none costs one pointer.
template <typename State>
class RouteTable {
 public:
  explicit RouteTable(int ranks) : peers_(size_t(ranks)) {}

  State* find(Route route) const noexcept {
    const auto& lanes = peers_[size_t(route.peer)];
    return lanes ? (*lanes)[size_t(route.lane)] : nullptr;
  }

  template <typename... Args>
  State& add(Route route, Args&&... args) {
    auto& lanes = peers_[size_t(route.peer)];
    if (!lanes) lanes = std::make_unique<Lanes>();
    State& state = *all_.emplace_back(std::make_unique<State>(route, std::forward<Args>(args)...));
    (*lanes)[size_t(route.lane)] = &state;
    return state;
  }

  const std::vector<std::unique_ptr<State>>& all() const noexcept { return all_; }

 private:
  using Lanes = std::array<State*, kLaneCount>;

  std::vector<std::unique_ptr<Lanes>> peers_;
  std::vector<std::unique_ptr<State>> all_;
};

}  // namespace tutti

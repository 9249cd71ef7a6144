// How fast a TCP connection delivers, from what the kernel measures anyway.
#pragma once

#include "control/activity.h"

namespace tutti {

class ConnectionMeter {
 public:
  void take_sample(int fd, Nanoseconds now) noexcept;
  // Gives nothing unless the connection has been in steady use lately.
  std::optional<LinkFigures> figures(int peer, Nanoseconds now) const noexcept;

 private:
  struct Reading {
    Nanoseconds time = 0;
    uint64_t bytes = 0;
  };

  // One rate can be a hundred times too low or too high, so the median counts.
  std::array<float, 15> rates_{};
  uint64_t samples_ = 0;
  Reading oldest_, middle_, latest_;
  Nanoseconds round_trip_ = 0;
};

// Joins the connections to each peer, and keeps the peers that get most.
std::vector<LinkFigures> join_connections(const std::vector<LinkFigures>& connections);

}  // namespace tutti

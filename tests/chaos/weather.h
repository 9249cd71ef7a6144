// Faults of the network that heal in time, which no rank may notice but as a delay.
#pragma once

#include <atomic>
#include <string>
#include <vector>

#include "support/random.h"

namespace tutti::test::chaos {

struct Gust {
  enum class Kind {
    Reset,       // Of the connections whose port at either end is in the range.
    Outage,      // No packet gets through.
    OneWayLoss,  // None gets through to the ports in the range.
  };

  Kind kind;
  double after = 0;  // From the end of the one before.
  double lasts = 0;
  int first_port = 0;
  int last_port = 0;
};

std::vector<Gust> choose_weather(Random& random);
std::string describe_weather(const std::vector<Gust>& weather);

// Gives this process a loopback of its own to spoil. False if it may not have one.
bool enter_open_air();
// Stops early once the run is over, and leaves the network whole.
void blow(const std::vector<Gust>& weather, const std::atomic<bool>& is_over);

}  // namespace tutti::test::chaos

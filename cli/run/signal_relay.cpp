#include "run/signal_relay.h"

namespace tutti::cli {
namespace {

constexpr std::chrono::milliseconds kTimeForSecondSighting{200};

}  // namespace

void SignalRelay::note(int signal, Receiver receiver) {
  Sighting& sighting =
      waiting_.try_emplace(signal, Sighting{receiver, std::chrono::steady_clock::now()})
          .first->second;
  if (sighting.first != receiver) sighting.by_both = true;
}

std::vector<SignalRelay::Due> SignalRelay::take_due() {
  const auto now = std::chrono::steady_clock::now();
  std::vector<Due> due;
  for (const auto& [signal, sighting] : waiting_) {
    if (sighting.by_both || now >= sighting.time + kTimeForSecondSighting) {
      due.push_back({signal, sighting.by_both});
    }
  }
  for (const Due& each : due) waiting_.erase(each.signal);
  return due;
}

}  // namespace tutti::cli

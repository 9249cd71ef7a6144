// How a tuner plugin's answers become a table.
//
// A plugin answers call by call, and on each rank by itself. Ranks that followed different answers
// would wait for each other for ever. So it is asked at init, at sizes close enough to find its
// thresholds, and the ranks compare the tables before they use them.
#pragma once

#include <optional>
#include <string>

#include "tuning/tuner.h"

namespace tutti {

// In microseconds, by Protocol. The cheapest wins.
struct AdvisedCosts {
  static constexpr float kUnavailable = -1;
  std::array<float, kProtocolCount> tree;
  std::array<float, kProtocolCount> ring;
  int channels = 0;  // 0 leaves them to the cost model.

  bool operator==(const AdvisedCosts&) const = default;
};

// `bytes` is the size of the larger buffer, as in NCCL. One thread at a time asks.
class Advisor {
 public:
  virtual ~Advisor() = default;
  // Returns false if it has failed.
  virtual bool adjust(Collective kind, size_t bytes, AdvisedCosts& costs) noexcept = 0;
  virtual size_t chunk_bytes(Collective kind, size_t bytes, const Choice& choice) noexcept = 0;
};

class Consultation {
 public:
  // `tuner` holds the cost model's own choices.
  Consultation(Advisor& advisor, Tuner tuner) : advisor_(advisor), own_(std::move(tuner)) {}

  // What the advisor asks for at this size, as far as the rules allow.
  Choice decide(CallClass calls, size_t segment_bytes);
  // Nothing if its answers follow no pattern.
  std::optional<ChoiceTable> tabulate();
  bool has_failed_before() const noexcept { return has_failed_; }

 private:
  // The model's best for each entry of the costs, at one size.
  struct Offers {
    CallClass calls;
    size_t segment_bytes = 0;
    AdvisedCosts costs{};
    std::array<Choice, 2 * size_t{kProtocolCount}> choices;
  };

  const Offers& offers_near(CallClass calls, size_t segment_bytes);

  Advisor& advisor_;
  Tuner own_;
  Offers offers_;
  bool has_failed_ = false;
};

}  // namespace tutti

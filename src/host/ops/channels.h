// Runs a call's plans, one for each channel, side by side.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "host/ops/interpreter.h"
#include "tuning/tuner.h"

namespace tutti::host {

class Channels {
 public:
  Channels(Context& context, PeerMemory& peer_memory);

  // The channels divide a rank's slots among them. Another number of them may start only once the
  // island has agreed on the call, and so has finished with the last.
  bool keeps_its_slots(const Call& call, const Choice& choice) {
    return count_for(call, choice) == int(count_);
  }
  // The call and the offers must outlast the run.
  void start_schedule(const Call& call, const Choice& choice, Label label);
  void start_reading(const Call& call, ReadPlan shape, std::span<const Offer> offers);

  // Until the island has `agreed` on the call, this uses nothing from its other ranks.
  Progress advance(bool agreed);

  bool awaits_memory() const noexcept;
  bool awaits_network() const noexcept;
  // Adds the ranks of the whole communicator that hold up a channel.
  void find_absent(std::vector<int>& absent);

 private:
  size_t staging_per_slice(const Call& call, const Choice& choice);
  int count_for(const Call& call, const Choice& choice);
  size_t slice_bytes_for(const Call& call, const Choice& choice);
  void use(int count);
  std::span<const std::unique_ptr<Interpreter>> in_use() const noexcept {
    return {interpreters_.data(), count_};
  }

  Context& context_;
  PeerMemory& peer_memory_;
  PlanCache plans_;
  std::vector<std::unique_ptr<Interpreter>> interpreters_;
  size_t count_ = 0;
  // Bounds that have been worked out, or 0.
  std::array<std::array<int, kScheduledCollectiveCount>, kAlgorithmCount> remote_peers_{};
};

}  // namespace tutti::host

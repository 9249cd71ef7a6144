// Runs one errand after another: its collectives in order, or all its transfers together.
#pragma once

#include <deque>
#include <optional>

#include "cuda/proxy/strand.h"

namespace tutti::cuda {

class Runner {
 public:
  Runner(Island& island, Post& post, Mover& mover);

  // The errand in progress, or null.
  const Errand* errand() const noexcept { return errand_.get(); }
  bool is_ending() const noexcept { return state_ == State::Ending; }
  void start(std::shared_ptr<const Errand> errand);

  // Says whether anything happened.
  bool advance();

  // From now on, errands only spoil the outputs that are not finished.
  void fail() noexcept;

  // Tells the session whom the errand, or else the messages that it left, are waiting for.
  void report_wait(std::chrono::steady_clock::time_point since, const char* advice);

 private:
  enum class State : uint8_t { Running, Spoiling, Ending };

  bool has_transfers() const noexcept { return is_point_to_point(errand_->calls[0].call.kind); }
  bool start_collective();
  void start_transfers();
  void copy_to_self(std::span<const Call* const> sends, std::span<const Call* const> receives);
  bool run();
  void spoil_outputs();

  Island& island_;
  Session& session_;
  Post& post_;
  Mover& mover_;

  uint64_t collectives_ = 0;  // Those started.
  std::vector<uint64_t> sends_, receives_;
  bool failed_ = false;

  std::shared_ptr<const Errand> errand_;
  State state_ = State::Running;
  size_t current_ = 0;  // The collective in progress.
  std::deque<Strand> strands_;
  std::vector<int> absent_;
};

}  // namespace tutti::cuda

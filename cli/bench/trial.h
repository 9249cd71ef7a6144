// One contender at one size. Every method is collective, and leaves all devices idle.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bench/contender.h"
#include "bench/pattern.h"

namespace tutti::cli::bench {

class Trial {
 public:
  Trial(Crew& crew, Contender& contender, const Workload& workload, const std::string& name);

  // Fills the inputs, warms up, and chooses the length of a batch.
  void prepare(double batch_seconds);
  // The same on all ranks.
  double expected_batch_seconds() const { return expected_batch_seconds_; }
  void time_batch();
  // One iteration on fresh inputs and poisoned outputs, in a graph if the batches were.
  void verify(uint64_t seed);

  const Timing& timing() const { return timing_; }

 private:
  struct Elapsed {
    double seconds = 0;
    double enqueuing_seconds = 0;
  };

  Pattern pattern_of_call(uint64_t seed, int call) const;
  void write_inputs(uint64_t seed);
  void write_inputs(const Pattern& pattern, size_t offset);
  uint64_t count_wrong(const Pattern& pattern, size_t offset);
  void choose_batch_length(double batch_seconds);
  void capture(int iterations, int calls);
  void launch_graphs(int launches, bool take_turns = true);
  double enqueue_iterations(int iterations);
  void await();
  std::vector<Elapsed> run_timed(int iterations);

  Crew& crew_;
  Contender& contender_;
  const Method& method_;
  std::string activity_;
  int iterations_ = 1;
  int launches_ = 1;
  double expected_batch_seconds_ = 0;
  std::vector<std::unique_ptr<Graph>> graphs_;  // One per rank.
  Timing timing_;
};

}  // namespace tutti::cli::bench

// One of the things that a run times in turn: a library, or the plain copy.
#pragma once

#include <vector>

#include "bench/crew.h"

namespace tutti::cli::bench {

class Contender {
 public:
  explicit Contender(Crew& crew) : crew_(crew) {}
  virtual ~Contender() = default;

  // Chooses what enqueue does.
  virtual void select(const Workload& workload);
  // Enqueues one iteration of this many calls, for each of the thread's ranks.
  virtual void enqueue(int calls) = 0;
  // Throws if the enqueued work has failed.
  virtual void check_health() {}
  virtual bool is_collective() const = 0;

  const Workload& workload() const { return workload_; }
  int places() const { return places_; }
  // For the first call of a group. The others' buffers are so much further on.
  std::byte* input_of(size_t index) const;
  std::byte* output_of(size_t index) const;
  size_t offset_of_call(int call) const { return call == 0 ? 0 : size_t(call % places_) * stride_; }

 protected:
  virtual const Buffers& buffers_of(size_t index) const { return crew_.ranks[index].plain; }

  Crew& crew_;
  Workload workload_;

 private:
  size_t shift() const;

  int places_ = 1;
  size_t stride_ = 0;
};

// Copies a row's bytes from each rank's input buffer to its output buffer.
class CopyFloor final : public Contender {
 public:
  using Contender::Contender;
  void enqueue(int calls) override;
  bool is_collective() const override { return false; }
};

}  // namespace tutti::cli::bench

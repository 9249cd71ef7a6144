// One rank's GPU and streams.
#pragma once

#include <tutti.h>

#include <array>
#include <functional>

struct CUctx_st;

namespace tutti::test {

enum class Lane {
  Usual,   // What most programs pass: First for a GPU call, and Null for a host call.
  First,   // Non-blocking CUDA streams, or host streams.
  Second,  //
  Null,
};

class Rank {
 public:
  // In a GPU world, ranks take the GPUs in turn.
  Rank(int number, bool on_gpu);
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  int number() const { return number_; }
  // For another job, with the same GPU and streams.
  void renumber(int number) { number_ = number; }
  // Makes the rank's GPU, if it has one, the thread's current one.
  void enter() const;

  // The stream to pass to a communicator of `kind`, made on first use.
  cudaStream_t stream(tuttiKind_t kind, Lane lane = Lane::Usual);
  // Holds up the stream's later work.
  void delay(tuttiKind_t kind, Lane lane, double seconds);
  // Waits for all of the rank's streams. Errors of calls are left in their communicators.
  void wait();
  // A failed call holds a GPU's stream, so this stops waiting for those once `has_failed`.
  bool wait_unless(const std::function<bool()>& has_failed);
  // Whether a GPU's stream has work left.
  bool is_busy() const;
  // The same as wait() without spinning, which CUDA's own wait does.
  void wait_asleep();

 private:
  int number_;
  CUctx_st* context_ = nullptr;
  std::array<cudaStream_t, 2> gpu_streams_{};
  std::array<tuttiStream_t, 2> host_streams_{};
  bool used_null_gpu_stream_ = false;
};

}  // namespace tutti::test

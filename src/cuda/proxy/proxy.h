// The thread that runs a rank's calls where a communicator spans several hosts.
//
// It follows the schedules, moves messages through the network, and has the kernel do every copy
// and reduction. It never calls CUDA, where it could block behind the kernel that waits for it.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <unordered_map>

#include "cuda/proxy/exit_delay.h"
#include "cuda/proxy/runner.h"
#include "cuda/setup/placement.h"

namespace tutti::cuda {

struct ProxySetup {
  PostMemory post;
  Geometry geometry;
  std::byte* mailbox;  // This and the board are the CPU's addresses.
  Board* board;
  std::span<std::byte> scratch;
  RankSet crew = 0;                          // The ranks of the island that share the context.
  std::function<void()> enter_context = {};  // Net plugins may call CUDA.
};

class Proxy {
 public:
  // All ranks of the island construct theirs together.
  Proxy(Island& island, Network& network, const ProxySetup& setup, const SlotSizes& sizes);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy();

  // Gives the ticket with which a kernel starts the errand: once, or if captured on every replay.
  uint32_t file(Errand errand);
  void forget_destroyed_graphs();

  // Whether all that finished kernels have sent has left. Once asked to `hurry`, the proxy reports
  // its wait for that.
  bool is_settled() const noexcept { return settled_.load(); }
  void hurry() noexcept { hurried_ = true; }
  // The ranks of the island that have not started a collective which this one has.
  RankSet ranks_behind() noexcept;

  void wake() noexcept;
  // Kernels that are still to run leave the buffers alone.
  void abandon() const noexcept { mover_.abandon(); }

 private:
  using Clock = std::chrono::steady_clock;

  void serve() noexcept;
  bool take_turn();
  bool take_errand();
  void open_gate() const noexcept;
  void report_wait(Clock::time_point since);
  void rest(Clock::duration idle_for);

  Island& island_;
  Network& network_;
  Board& board_;
  RankSet crew_;
  Post post_;
  Mover mover_;
  Runner runner_;
  bool failed_ = false;

  std::mutex mutex_;
  std::unordered_map<uint32_t, std::shared_ptr<const Errand>> errands_;
  uint32_t last_ticket_ = 0;
  std::atomic<size_t> filed_ = 0;

  std::atomic<bool> settled_ = true, hurried_ = false;
  std::atomic<bool> asleep_ = false, woken_ = false, quitting_ = false;
  ExitDelay exit_delay_;  // Held while the messages of ended kernels have yet to leave.
  std::thread thread_;
};

}  // namespace tutti::cuda

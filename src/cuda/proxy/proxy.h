// The thread that moves a rank's network slots where a communicator spans several hosts.
//
// It learns of calls from the kernels' announcements, and never calls CUDA, where it could block
// behind the kernel that waits for it.
#pragma once

#include <atomic>
#include <functional>
#include <thread>

#include "control/process/exit_delay.h"
#include "control/stopwatch.h"
#include "cuda/proxy/collective_traffic.h"
#include "cuda/proxy/put_traffic.h"
#include "cuda/proxy/transfer_traffic.h"
#include "cuda/rank/placement.h"

namespace tutti::cuda {

struct ProxySetup {
  PlanSite site;
  ProxyPage* page;  // This and the board are the CPU's addresses.
  Board* board;
  SlotMemory collective_slots, piece_slots;
  CardBuffers* card_buffers;
  size_t slots;  // As in NetworkArea.
  uint64_t salt;
  bool gated;
  RankSet crew;  // The ranks of the island that share the context.
  // The proxy calls these on its own thread.
  std::function<void()> enter_context;  // Net plugins may call CUDA.
  std::function<bool()> has_graphs;
  std::function<void(const Wait*)> tick;  // About every 50 ms, with its wait if it is in one.
};

class Proxy {
 public:
  Proxy(Island& island, Network& network, Statistics& statistics, ProxySetup setup);
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  ~Proxy();

  // So many calls are being enqueued outside a capture.
  void expect(size_t calls) noexcept;
  void wake() noexcept;
  // From the rank's first window on. They must outlive the proxy.
  void serve_puts(PutTraffic& puts) noexcept;

  // Whether all that finished kernels have sent has left. Once asked to `hurry`, the proxy reports
  // its wait for that.
  bool is_settled() const noexcept;
  bool is_busy() const noexcept { return is_busy_; }
  void hurry() noexcept { hurried_ = true; }
  // After a fault, the network touches no memory once this is true.
  bool has_stopped() const noexcept { return failed_; }

 private:
  using Clock = std::chrono::steady_clock;

  void serve() noexcept;
  bool take_turn();
  std::optional<Announcement> peek() const noexcept;
  bool take_announcement();
  bool advance_puts(PutTraffic& puts);
  void count(Collective kind, const Announcement& call) noexcept;
  void stop_timing_if_over() noexcept;
  void open_gates() noexcept;
  bool has_closed_gate() const noexcept;
  void report_wait(Clock::time_point since);
  void rest(Clock::duration idle_for);

  Island& island_;
  Network& network_;
  ProxySetup setup_;
  CollectiveTraffic collectives_;
  TransferTraffic transfers_;
  std::atomic<PutTraffic*> puts_ = nullptr;
  std::array<uint64_t, kMaxRanks> events_at_opening_{};  // For each rank of the crew.
  RemoteWait wait_;
  // A call is timed from its announcement until its last message has been dealt with.
  Stopwatch stopwatch_;
  bool awaits_rest_of_launch_ = false;
  bool has_used_network_ = false;

  std::atomic<uint32_t> taken_ = 0;
  std::atomic<int64_t> expected_ = 0;
  std::atomic<bool> is_busy_ = false, hurried_ = false, failed_ = false;
  std::atomic<bool> asleep_ = false, woken_ = false, quitting_ = false;
  ExitDelay exit_delay_;
  std::thread thread_;
};

}  // namespace tutti::cuda

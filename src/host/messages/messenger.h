// Keeps one rank's tagged messages moving, apart from all its other calls. A thread that waits for
// a message moves them all. While none waits, a thread of the messenger's own does. Any thread may
// use it.
#pragma once

#include <mutex>
#include <thread>

#include "base/standby.h"
#include "control/statistics.h"
#include "host/messages/message_table.h"

namespace tutti::host {

class Messenger {
 public:
  Messenger(Context& context, Statistics& statistics)
      : context_(context), statistics_(statistics), table_(context) {}
  Messenger(const Messenger&) = delete;
  ~Messenger();

  uint64_t post(const MessageRequest& request);
  // Gives nothing at the limit. Otherwise it forgets the message, and throws if that has failed.
  // Without a limit this is a wait like any call's, and a failure is the communicator's.
  std::optional<MessageStatus> wait(uint64_t id, std::optional<std::chrono::milliseconds> limit);
  void cancel(uint64_t id);

  // Puts may come at any time once a rank has a window, or has made a one-sided call.
  void add_window(uint32_t number, std::span<std::byte> memory);
  // On return no put writes to the window.
  void remove_window(uint32_t number);
  // For a thread that waits elsewhere, and is woken by the rank's bell. Says whether anything
  // moved.
  bool poll();
  // False if they have yet to come. It looks out for them for a moment.
  bool take_signals(int peer, int32_t signal, uint64_t count);
  // The peer has left, and all its signals have been counted.
  bool has_last_signal_of(int peer);
  std::optional<uint32_t> window_awaited_by(int peer);

  // Ends the unfinished messages, and all later ones. Those that the network has begun to move
  // finish first, unless the session has failed.
  void close() noexcept;
  void wake() noexcept { table_.links().doorbell().ring(); }

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  Message& find(uint64_t id);
  uint32_t next_sample_weight(size_t bytes) noexcept;
  void add_waiting(Message& message, Nanoseconds from, Nanoseconds to) noexcept;
  void add_ended(const Message& message) noexcept;
  void start_serving();
  void expect_puts();
  bool has_work() const noexcept {
    return table_.has_work() || (expects_puts_ && !table_.is_closed());
  }
  bool advance() noexcept;
  // Without the mutex, so that looks are quick and hold up no other thread.
  bool frame_comes_shortly(Lock& lock) noexcept;
  // Until `awaited` gives null. False at the deadline.
  template <typename Awaited>
  bool wait_for(Lock& lock, Awaited awaited, Clock::time_point deadline);
  void sleep(Lock& lock, Clock::duration limit) noexcept;
  void report_wait(Lock& lock, const Message& message, bool has_limit);
  void serve() noexcept;

  Context& context_;
  Statistics& statistics_;
  std::mutex mutex_;  // Guards the members below.
  MessageTable table_;
  YieldRecord yields_;
  int waiters_ = 0;
  uint64_t small_messages_ = 0;
  Clock::time_point next_look_for_departures_;
  Standby standby_;
  bool is_closed_ = false;
  bool expects_puts_ = false;
  bool was_polled_ = false;
  std::thread thread_;
};

}  // namespace tutti::host

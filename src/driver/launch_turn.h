// Lets one thread at a time put work on a stream that may be idle.
//
// The driver gives such a stream a hardware queue that it finds idle, and threads that look at the
// same moment can get the same one. A waiting kernel then holds up the launch that it waits for.
#pragma once

namespace tutti::driver {

class LaunchTurn {
 public:
  // Takes no turn.
  LaunchTurn() = default;
  // Nor does this, if the work is for that stream alone and the thread has just used it: the stream
  // then still has its queue.
  LaunchTurn(const void* stream, bool is_only_stream) noexcept;
  LaunchTurn(const LaunchTurn&) = delete;
  LaunchTurn& operator=(const LaunchTurn&) = delete;
  ~LaunchTurn();

 private:
  bool is_held_ = false;
};

}  // namespace tutti::driver

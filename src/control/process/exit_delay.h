// A call may succeed before its messages have left, and the program may then exit without
// destroying its communicator. So the exit waits up to 2 s while any of these is held, and only
// then do the peers hear of it. The control plane's one exit handler does both.
#pragma once

namespace tutti {

// One thread at a time may use each.
class ExitDelay {
 public:
  ExitDelay() = default;
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay() { release(); }

  // Neither counts how often it is called, and neither locks or waits.
  void hold() noexcept;
  void release() noexcept;

  // For a holder that cannot tell sooner whether it has messages.
  static bool is_exiting() noexcept;

  // For the control plane's handlers of exit and fork.
  static void wait_for_all() noexcept;
  static void forget_all() noexcept;

 private:
  bool is_held_ = false;
};

}  // namespace tutti

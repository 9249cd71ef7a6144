// A small Send's kernel ends before its message has left, and the program may then exit without
// destroying its communicator. So the exit waits up to 2 s while any of these is held.
#pragma once

namespace tutti::cuda {

class ExitDelay {
 public:
  ExitDelay();
  ExitDelay(const ExitDelay&) = delete;
  ExitDelay& operator=(const ExitDelay&) = delete;
  ~ExitDelay() { release(); }

  // Neither counts how often it is called.
  void hold() noexcept;
  void release() noexcept;

 private:
  bool is_held_ = false;
};

}  // namespace tutti::cuda

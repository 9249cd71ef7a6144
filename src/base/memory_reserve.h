// A little memory for when the process has none left. The library's operator new falls back on it
// in code that must not be cut short: handling and reporting an error, the control plane, ending a
// communicator, and exit. Anywhere else an allocation throws std::bad_alloc, as usual.
#pragma once

#include <cstddef>

namespace tutti {

// Opens the reserve to this thread while it lives. It is also open while an exception is handled.
class ReserveAccess {
 public:
  // Pass false around what a program can make grow without limit, which would use the reserve up.
  explicit ReserveAccess(bool is_open = true) noexcept;
  ReserveAccess(const ReserveAccess&) = delete;
  ReserveAccess& operator=(const ReserveAccess&) = delete;
  ~ReserveAccess();

 private:
  bool was_open_;
};

// Null if the reserve is closed to this thread, or has no such block left.
void* take_from_reserve(size_t bytes) noexcept;
// False for memory from elsewhere.
bool give_back_to_reserve(void* block) noexcept;

}  // namespace tutti

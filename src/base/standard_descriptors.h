// A program may have closed its standard input, output or error. The next file to be opened would
// then get descriptor 0, 1 or 2, and with it whatever anyone prints.
#pragma once

#include "base/fd.h"

namespace tutti {

// While one of these lives, nothing that is opened gets one of those numbers, not even for a
// moment. Reading or writing a closed one still fails, and afterwards it is free again. Hold one
// around any call that may open a file, as those of drivers and plugins do. It keeps errno.
class StandardDescriptorGuard {
 public:
  StandardDescriptorGuard() noexcept;
  StandardDescriptorGuard(const StandardDescriptorGuard&) = delete;
  StandardDescriptorGuard& operator=(const StandardDescriptorGuard&) = delete;
  ~StandardDescriptorGuard();

 private:
  bool is_counted_ = false;
};

// Owns the descriptor that `open` gives, or is empty with errno set.
template <typename Open>
Fd open_descriptor(Open open) {
  const StandardDescriptorGuard guard;
  return Fd(int(open()));
}

// For reading, and closed on exec.
Fd open_for_reading(const char* path) noexcept;

}  // namespace tutti

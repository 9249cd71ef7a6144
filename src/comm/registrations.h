#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "control/executor.h"

namespace tutti::comm {

struct DeviceWindow;

// One communicator's registered buffers and windows. Any thread may use it: PyTorch registers from
// its allocator and deregisters from its watchdog. A buffer that is registered several times
// reaches the executor once.
class Registrations {
 public:
  Registrations() = default;
  Registrations(const Registrations&) = delete;
  ~Registrations();

  // Gives `handle`, or else one that is unique in the process and is no address.
  void* add(Executor& executor, void* buffer, size_t bytes, void* handle = nullptr);
  // Windows that ranks register as their nth belong together. `device` is null for a host rank.
  void* add_window(Executor& executor, void* buffer, size_t bytes, bool is_symmetric,
                   const DeviceWindow* device);
  // False if the handle is not one of these.
  bool remove(Executor& executor, const void* handle);
  std::optional<void*> buffer_of(const void* handle) const;

  struct Window {
    uint32_t number;
    const std::byte* base;
    size_t bytes;
    bool is_symmetric;
    bool is_on_device;
  };
  std::optional<Window> find_window(const void* handle) const;
  bool has_had_window() const noexcept { return last_window_ > 0; }
  bool is_in_symmetric_window(const void* buffer, size_t bytes) const;

 private:
  using Range = std::pair<void*, size_t>;

  mutable std::mutex mutex_;
  std::map<const void*, Range> ranges_;
  std::map<Range, int> uses_;
  std::map<const void*, Window> windows_;
  std::atomic<uint32_t> last_window_ = 0;
};

}  // namespace tutti::comm

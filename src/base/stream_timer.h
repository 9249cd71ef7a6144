#pragma once

#include <chrono>
#include <optional>

namespace tutti {

// Times the work that enters a stream, of a GPU or of the host, between its creation and stop().
class StreamTimer {
 public:
  virtual ~StreamTimer() = default;

  virtual void stop() = 0;
  // Neither waits. Once stop() has returned, any one thread may call them.
  virtual bool has_started() noexcept = 0;
  virtual std::optional<std::chrono::nanoseconds> elapsed() noexcept = 0;
};

}  // namespace tutti

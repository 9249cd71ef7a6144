// Writes files on a thread of its own, so that a file system that hangs holds up nothing else.
// Everything here needs the control mutex.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>

#include "control/messages/messages.h"

namespace tutti {

inline constexpr const char* kDumpSuffix = ".dump";

class DumpWriter {
 public:
  // The file appears whole or not at all, for its owner alone. The first failure is a warning.
  void write(const std::string& folder, const std::string& name, ByteString bytes);
  // Returns once all is written, or half a second after the last write() at the latest.
  void wait(std::unique_lock<std::mutex>& control_lock) const;

 private:
  struct Queue {
    std::map<std::pair<std::string, std::string>, ByteString> files;
    bool has_thread = false;
    std::chrono::steady_clock::time_point deadline;
    std::condition_variable emptied;
  };

  static void work_off(Queue& queue) noexcept;

  const std::shared_ptr<Queue> queue_ = std::make_shared<Queue>();
};

}  // namespace tutti

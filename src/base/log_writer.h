// Writes log lines without ever holding up the caller.
#pragma once

#include <memory>
#include <string_view>

#include "base/fd.h"

namespace tutti::log {

struct Destination {
  int fd;
  std::shared_ptr<const Fd> owner = nullptr;  // Keeps a log file open. Null for stdout and stderr.
};

// A line leaves in one write where the system allows, so that those of different processes do not
// mix. Lines that a full pipe or a stopped terminal does not take wait in memory, in order, and a
// thread writes them later. Beyond 8 MiB they are dropped and counted. The process's exit waits for
// them only as long as they keep moving.
void write_or_queue(const Destination& destination, std::string_view line) noexcept;

}  // namespace tutti::log

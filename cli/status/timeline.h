#pragma once

#include <string>

namespace tutti::cli::status {

// Records all ranks of the job, and writes them to `path` in the Trace Event format, which Perfetto
// opens. It ends early, and still writes, on SIGINT or SIGTERM or when the job ends.
void record_timeline(int pid, double seconds, double timeout_seconds, const std::string& path);

}  // namespace tutti::cli::status

#include "support/tuning_log.h"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>

#include "support/child.h"
#include "support/system.h"

namespace tutti::test {
namespace {

int tuning_logs_made = 0;  // By this process. The library opens a file anew only under a new name.

std::string tuning_log_path() {
  return std::filesystem::temp_directory_path() /
         fmt::format("tutti-tuning-log-{}-{}", getpid(), tuning_logs_made);
}

}  // namespace

TuningLog::TuningLog(Worker& worker, const char* subsystem) : worker_(worker) {
  worker.barrier();
  if (worker.leads_process()) {
    ++tuning_logs_made;
    earlier_ = exchange_environment({{"NCCL_DEBUG", "INFO"},
                                     {"NCCL_DEBUG_SUBSYS", subsystem},
                                     {"NCCL_DEBUG_FILE", tuning_log_path()}});
    ncclResetDebugInit();
  }
  worker.barrier();
}

TuningLog::~TuningLog() {
  worker_.barrier();
  if (worker_.leads_process()) {
    exchange_environment(earlier_);
    ncclResetDebugInit();
    unlink(tuning_log_path().c_str());
  }
  worker_.barrier();
}

std::string TuningLog::text() const {
  worker_.barrier();
  return contents_of(tuning_log_path());
}

std::set<std::string> TuningLog::algorithms_of(const char* collective, size_t bytes) const {
  const std::string lead = fmt::format(" {}: {} Bytes -> Algo ", collective, bytes);
  std::set<std::string> found;
  for (const std::string& line : lines_of(text(), lead)) {
    const size_t start = line.find(lead) + lead.size();
    found.insert(line.substr(start, line.find(' ', start) - start));
  }
  return found;
}

}  // namespace tutti::test

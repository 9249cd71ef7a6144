// Which algorithms ran, as the library's log tells it.
#pragma once

#include <set>
#include <string>

#include "support/worker.h"

namespace tutti::test {

// While it lives, each process writes one subsystem's lines to a file. Make it before the
// communicator. All of its functions are called together.
class TuningLog {
 public:
  explicit TuningLog(Worker& worker, const char* subsystem = "TUNING");
  TuningLog(const TuningLog&) = delete;
  TuningLog& operator=(const TuningLog&) = delete;
  ~TuningLog();

  // Of this worker's process.
  std::string text() const;
  // In capitals: those that ran a collective of this name and segment size.
  std::set<std::string> algorithms_of(const char* collective, size_t bytes) const;

 private:
  Worker& worker_;
  Environment earlier_;
};

}  // namespace tutti::test

#pragma once

#include <tutti.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace tutti::test {

using Environment = std::vector<std::pair<std::string, std::string>>;

// Where a world's ranks live. They are numbered thread by thread, process by process.
struct Placement {
  tuttiKind_t kind = tuttiKindHost;
  int processes = 1;
  int threads_per_process = 1;
  int ranks_per_thread = 1;
  double share = 1;              // The part of a list of cases that Worker::sample keeps.
  Environment environment = {};  // An empty value unsets the variable.
  std::vector<int> hosts = {};   // Of each process, for NCCL_HOSTID. By default there is one host.
  std::function<void(int process)> enter = {};  // Runs first in each process.

  bool on_gpu() const { return kind == tuttiKindDevice; }
  int workers() const { return processes * threads_per_process; }
  int ranks() const { return workers() * ranks_per_thread; }
};

}  // namespace tutti::test

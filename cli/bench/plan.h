// Everything that a run of `tutti bench` is to do, checked and alike on all its ranks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/settings.h"
#include "bench/library.h"
#include "bench/workload.h"
#include "common/command.h"
#include "meeting/launcher.h"

namespace tutti::cli::bench {

// The values are those of nccl-tests' -R, -a and -z.
enum class Registration { None, Local, Window };
enum class Average { FirstRank, Mean, Fastest, Slowest };
enum class Blocking { None, WaitAndMeet, Wait, WaitAndMeetUntimed };

struct Entry {
  Library library;
  Registration registration = Registration::None;
  std::string name;                  // Unique in the run.
  bool puts = false;                 // sendrecv is a put with a signal, and a wait.
  std::vector<Library> copies = {};  // One for each host, where those share a process.
};

struct Layout {
  int processes = 1;
  int threads = 1;  // Per process.
  int ranks_per_thread = 1;
  int pretended_hosts = 0;  // Among which the processes are divided, in order; 0 is off.
  // Threads on one GPU stand in for a GPU each. They are then what is divided among the hosts.
  bool pretends_gpus = false;
  std::optional<Launcher> launcher;  // Absent where this program starts the processes.
  MeetingPoint meeting_point;
  Settings meeting_settings;  // For the secret and the interfaces.

  int all_threads() const { return processes * threads; }
  int ranks() const { return all_threads() * ranks_per_thread; }
  int pretended_host_of(int member) const {
    return int(int64_t{pretends_gpus ? member : member / threads} * pretended_hosts /
               (pretends_gpus ? threads : processes));
  }
};

// How one size is timed.
struct Method {
  std::optional<int> iterations;  // Per batch; else as many as the budget allows.
  std::optional<int> batches;
  double budget_seconds = 0.035;  // Per size, library and placement.
  int warmups = 1;
  int calls_per_iteration = 1;
  int graph_launches = 0;
  int checks = 1;
  int unaligned_elements = 0;  // By which all buffers are shifted.
  Blocking blocking = Blocking::None;
  Average average = Average::Mean;
};

struct Output {
  Format format = Format::Text;
  bool shows_cpu_time = false;
  std::string json_path;
  std::string html_path;
};

// Tutti and NCCL both tell hosts apart by NCCL_HOSTID, which this sets.
void pretend_host(int host);

// From one call's place in a buffer to the next one's.
size_t stride_in_group(size_t row_bytes);

struct Plan {
  std::vector<Entry> entries;
  bool measures_copy = false;
  std::vector<Series> series;
  std::vector<size_t> sizes;
  std::string step;  // "2(factor)", as nccl-tests prints it.
  std::vector<Placement> placements;
  Layout layout;
  DeviceChoice device = DeviceChoice::Auto;
  bool binds_cores = true;
  double timeout_seconds = 60;  // 0 is none.
  Method method;
  Output output;

  size_t contenders() const { return entries.size() + (measures_copy ? 1 : 0); }
  std::string contender_name(size_t index) const;
  // The element counts of a sweep's rows. Neighbouring sizes that round alike give one row.
  std::vector<size_t> counts_for(const Series& swept) const;
  size_t buffer_bytes() const;
  // How many calls of a group have buffers of their own, as a framework's tensors do.
  int places_in_group(size_t row_bytes) const;
  // Differs between processes that were given different work.
  uint64_t digest() const;
};

}  // namespace tutti::cli::bench

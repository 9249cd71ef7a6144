// Runs seeded jobs in which one rank goes wrong, several at once, and counts how they end.
#include <fmt/core.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "chaos/supervisor.h"
#include "support/child.h"
#include "support/system.h"

namespace tutti::test::chaos {
namespace {

constexpr int kSkipped = 77;
constexpr size_t kMostRuns = 1'000'000;
// A closed connection holds its port for a minute, and a faster pace uses up Linux's 28,000.
constexpr double kMostRunsPerSecond = 90;
constexpr const char* kUsage = R"(Usage: test_chaos [OPTION...]
  --seed N      the first seed (1)
  --runs N      stop after this many runs, up to 1000000
  --seconds S   start no run after this long (5, unless --runs is given)
  --jobs N      runs at once (3 per core; 3 with --gpu; 2 with --calm)
  --same-seed   give every run the first seed
  --gpu         device communicators
  --calm        16 ranks and no fault: any error or warning is a false alarm
  --stormy      the network has resets, outages and one-way loss, and half the runs no other fault
  --verbose     describe the runs that pass, too
)";

struct Batch {
  Setting setting;
  uint64_t first_seed = 1;
  size_t runs = 0;
  double seconds = 0;
  int jobs = 0;
  bool same_seed = false;
  bool verbose = false;
};

struct Result {
  bool present;
  Mishap mishap;
  Verdict verdict;
  bool replayed;
  double seconds_to_error;
};

struct Results {
  std::atomic<size_t> started;
  std::array<Result, kMostRuns> runs;
};

[[noreturn]] void refuse_arguments() {
  std::fputs(kUsage, stderr);
  std::exit(2);
}

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Batch parse_arguments(int argc, char** argv) {
  Batch batch;
  for (int i = 1; i < argc; ++i) {
    const std::string_view flag = argv[i];
    const auto number = [&](double most) {
      char* end = nullptr;
      const double value = ++i < argc ? std::strtod(argv[i], &end) : 0;
      if (!(value > 0 && value <= most) || *end != '\0') refuse_arguments();
      return value;
    };
    if (flag == "--seed")
      batch.first_seed = uint64_t(number(0x1p53));
    else if (flag == "--runs")
      batch.runs = size_t(number(kMostRuns));
    else if (flag == "--seconds")
      batch.seconds = number(1e6);
    else if (flag == "--jobs")
      batch.jobs = int(number(1000));
    else if (flag == "--same-seed")
      batch.same_seed = true;
    else if (flag == "--gpu")
      batch.setting.kind = tuttiKindDevice;
    else if (flag == "--calm")
      batch.setting.calm = true;
    else if (flag == "--stormy")
      batch.setting.stormy = true;
    else if (flag == "--verbose")
      batch.verbose = true;
    else
      refuse_arguments();
  }
  if (batch.seconds == 0) batch.seconds = batch.runs == 0 ? 5 : INFINITY;
  if (batch.runs == 0) batch.runs = kMostRuns;
  const bool on_gpu = batch.setting.kind == tuttiKindDevice;
  if (batch.jobs == 0) batch.jobs = batch.setting.calm ? 2 : on_gpu ? 3 : 3 * usable_cores();
  return batch;
}

void supervise(const Batch& batch, Results& results, double start) {
  Supervisor supervisor(batch.setting);
  while (now_seconds() < start + batch.seconds) {
    const size_t index = results.started++;
    if (index >= batch.runs) return;
    sleep_seconds(start + double(index) / kMostRunsPerSecond - now_seconds());
    const Plan plan(batch.setting, batch.first_seed + (batch.same_seed ? 0 : index));
    const Ruling ruling = supervisor.run(plan);
    const bool replayed = std::any_of(plan.stages.begin(), plan.stages.end(),
                                      [](const Stage& stage) { return stage.replays > 0; });
    results.runs[index] = {true, plan.mishap, ruling.verdict, replayed, ruling.seconds_to_error};
    const bool slow = ruling.seconds_to_error > with_slack(1);
    if (ruling.verdict < Verdict::Hang && !batch.verbose && !slow) continue;
    const std::string text = fmt::format("{} --seed {}: {}: {}\n{}{}\n",
                                         ruling.verdict >= Verdict::Hang ? "FAILED"
                                         : slow                          ? "SLOW"
                                                                         : "PASSED",
                                         plan.seed, kVerdictNames[size_t(ruling.verdict)],
                                         ruling.reason, plan.describe(), supervisor.account(plan));
    if (write(STDOUT_FILENO, text.data(), text.size()) < 0) return;
  }
}

void print_times(std::span<const Result> runs, std::optional<Mishap> only) {
  std::vector<double> times;
  size_t count = 0;
  for (const Result& run : runs) {
    if (!run.present || (only && run.mishap != *only)) continue;
    ++count;
    if (run.verdict == Verdict::Blamed) times.push_back(1e3 * run.seconds_to_error);
  }
  if (times.empty()) return;
  std::sort(times.begin(), times.end());
  fmt::print("{:<18}{:>7}{:>8}{:>9.1f}{:>9.1f}{:>9.1f}\n",
             only ? kMishapNames[size_t(*only)] : "all", count, times.size(),
             times[times.size() / 2], times[times.size() * 99 / 100], times.back());
}

// Gives the number of runs that failed, or that left no result.
size_t print_summary(std::span<const Result> runs) {
  std::array<size_t, kVerdictNames.size()> counts{};
  size_t passed = 0;
  size_t replayed = 0;
  for (const Result& run : runs) {
    if (!run.present) continue;
    ++counts[size_t(run.verdict)];
    passed += size_t(run.verdict < Verdict::Hang);
    replayed += size_t(run.replayed);
  }
  for (size_t i = 0; i < counts.size(); ++i) fmt::print("{:>7} {}\n", counts[i], kVerdictNames[i]);
  if (replayed > 0) fmt::print("{} of the programs have graph replays\n", replayed);
  if (counts[size_t(Verdict::Blamed)] > 0) {
    fmt::print(
        "\nFrom the fault to the last survivor's error, in ms:\n{:<18}{:>7}{:>8}{:>9}{:>9}{:>9}\n",
        "", "runs", "errors", "50%", "99%", "most");
  }
  for (size_t i = 0; i < kMishapNames.size(); ++i) print_times(runs, Mishap(i));
  print_times(runs, std::nullopt);
  return runs.size() - passed;
}

// Gives the number of files that the runs left behind.
size_t hold_runs(const Batch& batch, Results& results) {
  std::string folder = "/tmp/tutti-chaos-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr || chdir(folder.c_str()) != 0) {
    throw std::system_error(errno, std::generic_category(), folder);
  }
  const bool on_gpu = batch.setting.kind == tuttiKindDevice;
  exchange_environment({{"TMPDIR", folder},
                        {"XDG_RUNTIME_DIR", folder},
                        {"NCCL_SOCKET_IFNAME", "lo"},
                        {"TUTTI_DEVICE", on_gpu ? "" : "host"},
                        {"TUTTI_STALL_REPORT", batch.setting.calm ? "" : "0.25"},
                        {"CUDA_DEVICE_MAX_CONNECTIONS", "32"}});
  const std::set<std::string> earlier = entries_of("/dev/shm");
  const double start = now_seconds();
  for (int job = 0; job < batch.jobs; ++job) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (!batch.setting.stormy || enter_open_air()) supervise(batch, results, start);
    _exit(0);
  }
  while (wait(nullptr) > 0) {
  }

  std::set<std::string> files = entries_of(folder);
  for (const std::string& name : entries_of("/dev/shm")) {
    const bool is_ours = name.starts_with("tutti") || name.starts_with("nccl");
    if (is_ours && !earlier.contains(name)) files.insert("/dev/shm/" + name);
  }
  for (const std::string& name : files) fmt::print("FAILED: a file was left behind: {}\n", name);
  rmdir(folder.c_str());
  return files.size();
}

int run_batch(const Batch& batch) {
  if (batch.setting.kind == tuttiKindDevice && gpu_count() == 0) {
    std::puts("Skipped: there is no GPU, or this build has no CUDA.");
    return kSkipped;
  }
  if (batch.setting.stormy && !enter_open_air()) {
    std::puts("Skipped: this user may not make a network namespace, or ip is missing.");
    return kSkipped;
  }
  auto& results = *static_cast<Results*>(map_shared(sizeof(Results)));
  const double start = now_seconds();
  const size_t files = hold_runs(batch, results);
  const size_t runs = std::min(results.started.load(), batch.runs);
  fmt::print("{} runs from seed {} in {:.0f} s, {} at once on {} cores, left {} files\n", runs,
             batch.first_seed, now_seconds() - start, batch.jobs, usable_cores(), files);
  const size_t failed = print_summary(std::span(results.runs).first(runs));
  fmt::print("\n{} passed, {} failed\n", runs - failed, failed);
  return failed == 0 && files == 0 && runs > 0 ? 0 : 1;
}

}  // namespace
}  // namespace tutti::test::chaos

int main(int argc, char** argv) {
  return tutti::test::chaos::run_batch(tutti::test::chaos::parse_arguments(argc, argv));
}

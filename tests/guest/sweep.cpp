#include "guest/sweep.h"

#include <sys/mman.h>
#include <sys/wait.h>

#include <random>

#include "guest/job.h"

namespace tutti::guest {
namespace {

int number_from(const char* variable, int fallback) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::atoi(text) : fallback;
}

}  // namespace

void sweep(const std::function<void(Injection&)>& run_trial) {
  constexpr size_t kSampleOfEachSort = 20;
  constexpr int kWorkers = 6;
  Injection& recording = shared<Injection>();
  run_trial(recording);
  std::array<std::vector<CallSite>, 2> sorts;  // System calls, and allocations.
  for (size_t place = 0; place < Injection::kMostSites; ++place) {
    const char* function = recording.functions[place];
    if (function == nullptr) continue;
    sorts[std::string_view(function).ends_with("alloc") ? 1 : 0].push_back(
        {recording.hashes[place], function});
  }
  std::vector<std::pair<CallSite, bool>> cases;
  std::mt19937 random(number_from("TUTTI_TEST_SEED", 1));
  for (std::vector<CallSite>& sites : sorts) {
    ASSERT_GT(sites.size(), kSampleOfEachSort);
    const size_t first = cases.size();
    for (const CallSite& site : sites) cases.insert(cases.end(), {{site, false}, {site, true}});
    std::shuffle(cases.begin() + ptrdiff_t(first), cases.end(), random);
    if (number_from("TUTTI_TEST_FULL", 0) == 0) cases.resize(first + kSampleOfEachSort);
  }

  auto& counts = shared<std::array<std::atomic<size_t>, 2>>();
  auto& [taken, struck] = counts;
  std::vector<pid_t> workers;
  std::fflush(nullptr);
  for (int worker = 0; worker < kWorkers; ++worker) {
    workers.push_back(fork());
    if (workers.back() != 0) continue;
    for (size_t index = taken++; index < cases.size(); index = taken++) {
      Injection& injection = shared<Injection>();
      std::tie(injection.target, injection.persists) = cases[index];
      run_trial(injection);
      struck += size_t(injection.has_struck);
      munmap(&injection, sizeof injection);
    }
    std::exit(int(testing::Test::HasFailure()));
  }
  for (const pid_t worker : workers) {
    int status = -1;
    waitpid(worker, &status, 0);
    EXPECT_EQ(status, 0);
  }
  // Which sites a run passes depends a little on timing.
  EXPECT_GT(struck, cases.size() / 2);
  std::printf(
      "%zu sites of system calls and %zu of allocations; %zu of %zu trials met their failure\n",
      sorts[0].size(), sorts[1].size(), struck.load(), cases.size());
}

std::string describe(const Injection& injection) {
  if (injection.target.function == nullptr) return "nothing fails\n";
  return std::string(injection.target.function) +
         (injection.persists ? " fails for good\n" : " fails once\n");
}

}  // namespace tutti::guest

#include "support/side_by_side.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>

#include "support/options.h"
#include "support/system.h"

namespace tutti::test {
namespace {

constexpr int kNoTestSelected = 77;

std::vector<std::string> suite_names() {
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  std::vector<std::string> names;
  for (int i = 0; i < tests.total_test_suite_count(); ++i) {
    names.emplace_back(tests.GetTestSuite(i)->name());
  }
  return names;
}

[[noreturn]] void run_only(const std::string& suite, int output) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  std::string& filter = testing::GTEST_FLAG(filter);
  if (filter.find('-') == std::string::npos) filter += '-';
  for (const std::string& other : suite_names()) {
    if (other != suite) filter += ":" + other + ".*";
  }
  const int status = RUN_ALL_TESTS();
  std::exit(testing::UnitTest::GetInstance()->test_to_run_count() == 0 ? kNoTestSelected : status);
}

class SuiteRunner {
 public:
  void start(const std::string& suite) {
    const int output = memfd_create("output of a suite", MFD_CLOEXEC);
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) run_only(suite, output);
    if (child < 0) failed_ += " " + suite;
    if (child > 0) running_[child] = {suite, output};
  }

  void wait_until_fewer_than(int limit) {
    while (int(running_.size()) >= limit) {
      int status = 0;
      const auto ended = running_.extract(wait(&status));
      if (ended.empty()) continue;
      const auto& [suite, output] = ended.mapped();
      if (!WIFEXITED(status) || WEXITSTATUS(status) != kNoTestSelected) {
        for (const std::string& line : lines_of(read_from(output, 0))) {
          if (line.find("Google Test filter") == std::string::npos) std::puts(line.c_str());
        }
        ++ran_;
        if (status != 0) failed_ += " " + suite;
      }
      close(output);
    }
  }

  int conclude() const {
    fmt::print("\n{} suites ran. Those that failed:{}\n", ran_,
               failed_.empty() ? " none" : failed_);
    return failed_.empty() ? 0 : 1;
  }

 private:
  std::map<pid_t, std::pair<std::string, int>> running_;
  int ran_ = 0;
  std::string failed_;
};

}  // namespace

int run_suites_side_by_side(int at_once, int at_once_on_gpu) {
  if (options().jobs == 1 || testing::GTEST_FLAG(list_tests)) return RUN_ALL_TESTS();
  SuiteRunner runner;
  for (const std::string& suite : suite_names()) {
    const int usual = suite.starts_with("Gpu_") && gpu_count() != 0 ? at_once_on_gpu : at_once;
    runner.wait_until_fewer_than(options().jobs == 0 ? usual : options().jobs);
    runner.start(suite);
  }
  runner.wait_until_fewer_than(1);
  return runner.conclude();
}

}  // namespace tutti::test

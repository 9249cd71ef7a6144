#include "doctor/all_reduce.h"

#include <sys/wait.h>

#include <thread>

#include "base/error.h"
#include "base/launch.h"
#include "common/units.h"
#include "control/messages/clock.h"
#include "run/process.h"
#include "transport/shared_memory.h"
#include "transport/socket.h"

namespace tutti::cli::doctor {
namespace {

constexpr const char* kTopic = "all_reduce";

struct Ending {
  std::optional<int> wait_status;  // Absent if it had to be killed.
  std::string output;
  std::string errors;
};

std::string last_part_of(const Fd& file) {
  constexpr off_t kMostBytes = 1 << 20;
  const off_t size = lseek(file.get(), 0, SEEK_END);
  const off_t start = std::max<off_t>(size - kMostBytes, 0);
  std::string text(size_t(std::max<off_t>(size - start, 0)), '\0');
  text.resize(size_t(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), start), 0)));
  return text;
}

std::optional<int> await_or_kill(pid_t child, double seconds) {
  for (const Moment start = ControlClock::now(); seconds_since(start) < seconds;) {
    if (int status = 0; waitpid(child, &status, WNOHANG) == child) return status;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  kill(child, SIGKILL);  // One that is stuck in the driver may never end, so it is not awaited.
  return std::nullopt;
}

Ending run_apart_from_job(const std::vector<std::string>& words, const Options& options) {
  // With the job's own NCCL_COMM_ID, the ranks of all hosts would meet at one.
  const std::string comm_id =
      options.settings.comm_id.empty()
          ? ""
          : to_string(Socket::listen_on({false, {127, 0, 0, 1}, 0}).own_address().value());
  const Fd output = create_shared_memory("tutti-doctor-output", 0);
  const Fd errors = create_shared_memory("tutti-doctor-errors", 0);
  const pid_t child = start_program(words, [&] {
    forget_launch();
    if (!comm_id.empty()) setenv("NCCL_COMM_ID", comm_id.c_str(), 1);
    dup2(output.get(), STDOUT_FILENO);
    dup2(errors.get(), STDERR_FILENO);
  });
  const std::optional<int> status = await_or_kill(child, options.timeout_seconds);
  return {status, last_part_of(output), last_part_of(errors)};
}

std::vector<std::string> bench_arguments(const Options& options, const GpuSurvey& survey) {
  size_t ranks = std::max<size_t>(survey.gpus.size(), 2);
  // Few releases of NCCL let ranks share a GPU.
  if (survey.gpus.size() == 1 &&
      (options.library != "tutti" || survey.gpus.front().mode == Gpu::Mode::Exclusive)) {
    ranks = 1;
  }
  std::vector<std::string> words{"bench",   "all_reduce", "--ranks",    std::to_string(ranks),
                                 "--sizes", "8,64K,4M",   "--processes"};
  if (options.library != "tutti") words.insert(words.end(), {"--library", options.library});
  return words;
}

std::string describe_success(const std::string& output) {
  // With NCCL_DEBUG, log lines may come before and after the JSON.
  const size_t start = output.find("{\n  \"version\"");
  const size_t end = output.rfind("\n}");
  if (start == std::string::npos || end == std::string::npos) refuse("it printed no results");
  const Json results = Json::parse(output.substr(start, end + 2 - start));
  const bool is_on_gpu = results["config"]["device"].text() == "gpu";
  return fmt::format("{} summed 8 B to 4 MiB correctly among {} of one host, on the {}",
                     results["libraries"].items().at(0)["name"].text().value_or("it"),
                     counted(results["devices"].items().size(), "rank"), is_on_gpu ? "GPU" : "CPU");
}

std::string describe_failure(const Ending& ending, const Options& options) {
  if (!ending.wait_status)
    return fmt::format("it did not end within {} s", options.timeout_seconds);
  constexpr std::string_view kPrefix = "tutti bench: ";
  const size_t line = ending.errors.rfind(kPrefix);
  if (line == std::string::npos) return "it " + describe_end(*ending.wait_status);
  const std::string reason = ending.errors.substr(line + kPrefix.size());
  return reason.substr(0, reason.find('\n'));
}

}  // namespace

Check check_all_reduce(const Options& options, const GpuSurvey& survey) {
  std::vector<std::string> words = bench_arguments(options, survey);
  std::string fix = "for the whole log, run NCCL_DEBUG=INFO tutti";
  for (const std::string& word : words) fix += " " + word;
  words.insert(words.begin(), "/proc/self/exe");
  words.insert(words.end(), {"--iters", "1", "--batches", "1", "--no-bind", "--json", "--timeout",
                             fmt::format("{:.3f}s", options.timeout_seconds / 2)});
  try {
    const Ending ending = run_apart_from_job(words, options);
    if (ending.wait_status == 0) return {Status::Ok, kTopic, describe_success(ending.output)};
    return {Status::Problem, kTopic, describe_failure(ending, options), fix};
  } catch (const std::exception& error) {
    return {Status::Problem, kTopic, error.what(), fix};
  }
}

}  // namespace tutti::cli::doctor

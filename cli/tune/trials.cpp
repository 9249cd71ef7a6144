#include "tune/trials.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <array>

#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/fd.h"
#include "common/input_error.h"
#include "common/json.h"
#include "model/prediction.h"

namespace tutti::cli {
namespace {

// Its own errors go to stderr.
std::string output_of_bench(std::vector<std::string> words) {
  words.insert(words.begin(), {"tutti", "bench", "--placement", "out-of-place", "-a", "3"});
  std::vector<char*> arguments(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("making a pipe");
  const Fd reader(ends[0]);
  pid_t child = 0;
  {
    const Fd writer(ends[1]);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, writer.get(), STDOUT_FILENO);
    const int cause =
        posix_spawn(&child, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (cause != 0)
      refuse("tutti bench does not start: {}", std::generic_category().message(cause));
  }
  std::string output;
  std::array<char, 16384> chunk{};
  for (ssize_t count = 0; (count = read(reader.get(), chunk.data(), chunk.size())) > 0;) {
    output.append(chunk.data(), size_t(count));
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (status != 0) refuse("tutti bench failed, so the table is left as it was");
  return output;
}

// A table that is in force must not count as the cost model's choice.
void set_variant(const TuneVariant& variant, const char* log_level) {
  setenv("NCCL_ALGO", variant.algorithm ? name_of(*variant.algorithm) : "", 1);
  setenv("NCCL_PROTO", variant.protocol ? name_of(*variant.protocol) : "", 1);
  setenv("NCCL_TUNER_PLUGIN", "none", 1);
  setenv("TUTTI_TUNING_FILE", "/dev/null", 1);
  setenv("NCCL_DEBUG", log_level, 1);
  setenv("NCCL_DEBUG_SUBSYS", "TUNING", 1);
  unsetenv("NCCL_DEBUG_FILE");
}

}  // namespace

// Only the library knows where its ranks turn out to be, so this reads its log.
TuningKey find_tuning_key(const std::vector<std::string>& options) {
  set_variant({}, "INFO");
  std::vector<std::string> words = options;
  words.insert(words.end(), {"--sizes", "8", "-n", "1", "--batches", "1"});
  const std::string log = output_of_bench(words);
  const size_t label = log.find(kTuningKeyLabel);
  if (label == log.npos) {
    refuse("the library logged no key; it takes two ranks or more, and no NCCL_DEBUG_FILE");
  }
  const size_t start = label + kTuningKeyLabel.size();
  return parse_key(log.substr(start, log.find('\n', start) - start));
}

void add_round(const std::vector<std::string>& options, const std::vector<Benchmark>& benchmarks,
               const TuneVariant& variant, TuneTimes& times) {
  set_variant(variant, "NONE");
  std::string names;
  for (const Benchmark benchmark : benchmarks) {
    names += fmt::format("{}{}", names.empty() ? "" : ",", name_of(benchmark));
  }
  std::vector<std::string> words = options;
  words.insert(words.end(), {"--json", "--collective", names});
  const std::string output = output_of_bench(words);
  if (output.empty()) return;
  const Json report = Json::parse(output);
  for (const Json& run : report["runs"].items()) {
    const Benchmark benchmark = parse_benchmark(run["collective"].text().value_or(""));
    const double segments = size_spans_ranks(benchmark) ? run["ranks"].number().value_or(1) : 1;
    for (const Json& row : run["results"].items()) {
      const auto bytes = size_t(row["size"].number().value_or(0) / segments);
      const std::optional<double> time = row["out_of_place"]["time"].number();
      if (bytes > 0 && time) times[{collective_of(benchmark), bytes}].push_back(*time);
    }
  }
}

}  // namespace tutti::cli

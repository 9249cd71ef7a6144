#include "common/command.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/launch.h"
#include "common/json.h"
#include "common/output.h"
#include "common/units.h"
#include "model/prediction.h"
#include "plugin/environment.h"
#include "plugin/text_file.h"
#include "tune/verdicts.h"

namespace tutti::cli {
namespace {

constexpr const char* kDefaultTuningFile = "tutti-tuning.txt";

std::vector<Benchmark> parse_tuned_collectives(std::string_view text) {
  std::vector<Benchmark> benchmarks;
  for (const std::string& name : split_list(text)) benchmarks.push_back(parse_benchmark(name));
  if (benchmarks.empty()) refuse("give at least one collective");
  return benchmarks;
}

// On one host, OneShot has its protocol. Across hosts, protocols serve only ranks that share one.
std::vector<TuneVariant> variants_for(const TuningKey& key) {
  std::vector<TuneVariant> variants{{}};
  const bool has_one_host = key.hosts == 1;
  if (has_one_host && key.medium == Medium::TimeSlicedGpu) return variants;
  const bool has_protocols = key.ranks > key.hosts && key.medium != Medium::TimeSlicedGpu;
  for (const Algorithm algorithm : kAllAlgorithms) {
    if (has_one_host && traits_of(algorithm).needs_hosts) continue;
    variants.push_back({algorithm, {}});
    if (!has_protocols || (has_one_host && algorithm == Algorithm::OneShot)) continue;
    variants.insert(variants.end(), {{algorithm, Protocol::LL}, {algorithm, Protocol::LL128}});
  }
  return variants;
}

std::string spell_variant(const TuneVariant& variant) {
  if (!variant.algorithm) return "the model's";
  const std::string name = name_of(*variant.algorithm);
  return variant.protocol ? name + " " + name_of(*variant.protocol) : name;
}

class TuneCommand : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Measure which algorithms are fastest here, and write a table for the library";
    usage.notes =
        "It runs `tutti bench` with each choice forced, and notes those that clearly beat the "
        "cost\n"
        "model's. Jobs of the same ranks, hosts and hardware use them under TUTTI_TUNING_FILE.";
    usage.examples = {"tutti tune --ranks 8 --processes -o site.tuning",
                      "mpirun -n 16 tutti tune --collective all_reduce --any-order"};
    usage.text("-o,--output", "FILE",
               "The table to write or add to (TUTTI_TUNING_FILE, else tutti-tuning.txt)", path_);
    usage
        .option("--collective", "LIST", "What to tune (all_reduce,all_gather,reduce_scatter)",
                benchmarks_, parse_tuned_collectives)
        .suggest(benchmark_names());
    usage.flag("--any-order", "Tune for jobs with TUTTI_DETERMINISTIC=0", takes_any_order_);
    usage.option("--rounds", "N", "Times that each choice is measured (3)", rounds_,
                 integer_in(1, 100));
    usage.option("--sizes", "SIZE,...", "Sizes, as for bench (8 to 32M, by fours)",
                 [this](const std::string& text) {
                   sweep_ = {"--sizes", text};
                 });
    usage.option("--budget", "TIME", "Time per size, choice and round (35ms)",
                 [this](const std::string& text) {
                   budget_ = {"--budget", text};
                 });
    pass_on(usage, "--ranks", "N", "Ranks to start (2), unless a launcher started them");
    pass_on(usage, "--threads", "", "Each rank is a thread (default)");
    pass_on(usage, "--processes", "", "Each rank is a process");
    pass_on(usage, "--hosts", "N", "Pretend that the processes are on N hosts");
    pass_on(usage, "--device", "KIND", "host, gpu or auto (default)");
    pass_on(usage, "--datatype", "TYPE", "The element type (float)");
    pass_on(usage, "--rendezvous", "HOST:PORT",
            "Where a launcher's first process awaits the others");
  }

  Exit run(Format format) override {
    load_environment();
    if (path_.empty()) path_ = read_settings().tuning_file;
    if (path_.empty()) path_ = kDefaultTuningFile;
    for (const Benchmark benchmark : benchmarks_) collective_of(benchmark);
    const bool reports = find_launch().value_or(Launch{}).rank == 0;
    if (reports) try_table();

    const TuningKey key = find_tuning_key(options_);
    const std::vector<TuneVerdict> verdicts = judge_trials(measure(key, reports));
    if (!reports) return Exit::Clean;
    const std::vector<TuningRow> rows = rows_of_verdicts(verdicts, key);
    if (format == Format::Json) {
      print_json(json_of(key, verdicts, rows.size()));
    } else {
      print_text(key, verdicts, rows.size());
    }
    write_table(spans_of_verdicts(verdicts, key), rows);
    return Exit::Clean;
  }

 private:
  void pass_on(Usage& usage, const char* name, const char* value_name, const char* help) {
    usage.option(name, value_name, help, [this, name, value_name](const std::string& value) {
      options_.emplace_back(name);
      if (*value_name != '\0') options_.push_back(value);
    });
  }

  bool may_try(Benchmark benchmark, Algorithm algorithm, const TuningKey& key) const {
    return implements(algorithm, collective_of(benchmark)) &&
           (keeps_order(algorithm, JobShape{key.ranks, key.hosts}) || takes_any_order_ ||
            !reduces(benchmark));
  }

  // Variants take turns, so that a busy spell falls on all of them.
  std::vector<TuneTrial> measure(const TuningKey& key, bool reports) const {
    if (takes_any_order_) setenv("TUTTI_DETERMINISTIC", "0", 1);
    std::vector<std::string> options = options_;
    options.insert(options.end(), sweep_.begin(), sweep_.end());
    options.insert(options.end(), budget_.begin(), budget_.end());
    std::vector<TuneTrial> trials;
    for (const TuneVariant& variant : variants_for(key)) trials.push_back({variant, {}});
    for (int round = 1; round <= rounds_; ++round) {
      for (TuneTrial& trial : trials) {
        std::vector<Benchmark> benchmarks = benchmarks_;
        const std::optional<Algorithm> algorithm = trial.variant.algorithm;
        std::erase_if(benchmarks,
                      [&](Benchmark each) { return algorithm && !may_try(each, *algorithm, key); });
        if (benchmarks.empty()) continue;
        if (reports && isatty(STDERR_FILENO) != 0) {
          fmt::print(stderr, "Round {} of {}: {}\n", round, rounds_, spell_variant(trial.variant));
        }
        add_round(options, benchmarks, trial.variant, trial.times);
      }
    }
    return trials;
  }

  void write_table(std::span<const TuningRow> measured, std::span<const TuningRow> rows) const {
    const TextFile file = read_text_file(path_);
    if (!file.missing && !file.error.empty()) refuse("{} {}", path_, file.error);
    try {
      write_file(path_, merge_tuning_file(file.text, measured, rows));
    } catch (const Error& error) {
      refuse("{}: {}; name another with --output", path_, error.what());
    }
  }

  // A file that cannot be used should not cost a measurement.
  void try_table() const {
    struct stat status {};
    const bool is_new = lstat(path_.c_str(), &status) != 0;
    write_table({}, {});
    if (is_new) unlink(path_.c_str());
  }

  void print_text(const TuningKey& key, const std::vector<TuneVerdict>& verdicts,
                  size_t rows) const {
    fmt::print("{}\n\n{:<14}{:>10}{:>12}{:>12}  {}\n", one_line(spell_key(key)), "collective",
               "segment", "model's", "best", "choice");
    for (const TuneVerdict& verdict : verdicts) {
      fmt::print("{:<14}{:>10}{:>12}{:>12}  {}\n", name_of(verdict.kind),
                 format_size(double(verdict.bytes)), format_time(verdict.own_microseconds * 1e-6),
                 format_time(verdict.best_microseconds * 1e-6), spell_variant(verdict.best));
    }
    fmt::print("\nLines for {0}: {1}. Jobs use them with TUTTI_TUNING_FILE={0}\n", one_line(path_),
               rows);
  }

  Json json_of(const TuningKey& key, const std::vector<TuneVerdict>& verdicts, size_t rows) const {
    Json::Array results;
    for (const auto& [kind, bytes, own, best, variant] : verdicts) {
      results.push_back(Json::object(
          {{"collective", name_of(kind)},
           {"segment_bytes", bytes},
           {"model_time", own},
           {"best_time", best},
           {"algorithm", variant.algorithm ? Json(name_of(*variant.algorithm)) : Json()},
           {"protocol", variant.protocol ? Json(name_of(*variant.protocol)) : Json()}}));
    }
    return Json::object({{"version", 1},
                         {"key", spell_key(key)},
                         {"file", path_},
                         {"lines", rows},
                         {"results", results}});
  }

  std::string path_;
  std::vector<Benchmark> benchmarks_{Benchmark::AllReduce, Benchmark::AllGather,
                                     Benchmark::ReduceScatter};
  bool takes_any_order_ = false;
  int rounds_ = 3;
  std::vector<std::string> options_;  // For bench, like the next two.
  std::vector<std::string> sweep_{"-b", "8", "-e", "32M", "-f", "4"};
  std::vector<std::string> budget_;
};

}  // namespace

std::unique_ptr<Command> make_tune_command() { return std::make_unique<TuneCommand>(); }

}  // namespace tutti::cli

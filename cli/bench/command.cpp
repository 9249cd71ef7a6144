// The options of `tutti bench`.
#include "common/command.h"

#include <cctype>

#include "bench/request.h"
#include "bench/supervisor.h"
#include "common/units.h"

namespace tutti::cli {
namespace bench {
namespace {

constexpr int kMostRepeats = 100'000'000;

template <typename Enum>
auto numbered_up_to(Enum last) {
  return [=](std::string_view text) { return Enum(parse_integer(text, 0, int(last))); };
}

bool parse_switch(std::string_view text) { return parse_integer(text, 0, 1) == 1; }

// A comma-separated list, or "all" for the enumeration's first `count` values.
template <typename Enum, typename Parse>
std::vector<Enum> parse_selection(std::string_view text, size_t count, Parse parse) {
  std::vector<Enum> chosen;
  if (text == "all") {
    for (size_t value = 0; value < count; ++value) chosen.push_back(Enum(value));
  } else {
    for (const std::string& item : split_list(text)) chosen.push_back(parse(item));
  }
  return chosen;
}

std::vector<Benchmark> parse_benchmarks(std::string_view text) {
  return parse_selection<Benchmark>(text, size_t(Benchmark::Hypercube), [](std::string_view item) {
    const Benchmark benchmark = parse_benchmark(item);
    if (benchmark == Benchmark::Hypercube) refuse("hypercube is not measured; use all_gather");
    return benchmark;
  });
}

std::vector<DataType> parse_types(std::string_view text) {
  return parse_selection<DataType>(text, kTypeNames.size(), [](std::string_view item) {
    if (item == "float16" || item == "fp16") return DataType::Float16;
    if (item == "float32" || item == "fp32") return DataType::Float32;
    if (item == "float64" || item == "fp64") return DataType::Float64;
    if (item == "bf16") return DataType::Bfloat16;
    return DataType(parse_choice(item, {kTypeNames.begin(), kTypeNames.end()}));
  });
}

std::vector<ReduceOp> parse_ops(std::string_view text) {
  return parse_selection<ReduceOp>(text, kOpNames.size(), [](std::string_view item) {
    return ReduceOp(parse_choice(item, {kOpNames.begin(), kOpNames.end()}));
  });
}

std::optional<int> parse_root(std::string_view text) {
  if (text == "all" || text == "-1") return std::nullopt;
  return parse_integer(text, 0, kMostRepeats);
}

std::vector<Placement> parse_placements(std::string_view text) {
  const size_t choice = parse_choice(text, {"out-of-place", "in-place", "both"});
  if (choice == 2) return {Placement::OutOfPlace, Placement::InPlace};
  return {Placement(choice)};
}

// A bare number is seconds, as in nccl-tests.
double parse_duration(const std::string& text) {
  constexpr double kLongestSeconds = 1e6;
  const bool is_bare = !text.empty() && std::isdigit(static_cast<unsigned char>(text.back()));
  const double seconds = parse_time(is_bare ? text + "s" : text);
  if (seconds > kLongestSeconds) refuse("'{}' is above {:.0f} s", text, kLongestSeconds);
  return seconds;
}

void declare_work(Usage& usage, Request& request) {
  usage
      .option("collective", "NAME",
              "all_reduce (default), all_gather, reduce_scatter, broadcast, reduce, alltoall,\n"
              "gather, scatter, sendrecv; a list with commas, or all",
              request.benchmarks, parse_benchmarks)
      .suggest(benchmark_names());
  usage
      .option("--collective", "NAME", "The same, as an option", request.benchmarks,
              parse_benchmarks)
      .suggest(benchmark_names());
  usage.option("-b,--minbytes", "SIZE", "First size (8)", request.first_size, parse_size);
  usage.option("-e,--maxbytes", "SIZE", "Last size (128M)", request.last_size, parse_size);
  usage.option("-f,--stepfactor", "N", "Factor between sizes (2)", request.size_factor,
               integer_in(1, 1024));
  usage.option("-i,--stepbytes", "SIZE", "Step between sizes, in place of a factor",
               request.size_step, parse_size);
  usage.option("--sizes", "SIZE,...", "Exactly these sizes", [&](const std::string& text) {
    for (const std::string& item : split_list(text)) request.sizes.push_back(parse_size(item));
  });
  usage
      .option("-d,--datatype", "TYPE", "float (default), half, bfloat16, int32...; a list, or all",
              request.types, parse_types)
      .suggest({kTypeNames.begin(), kTypeNames.end()});
  usage
      .option("-o,--op", "OP", "sum (default), prod, max, min, avg, mulsum; a list, or all",
              request.ops, parse_ops)
      .suggest({kOpNames.begin(), kOpNames.end()});
  usage.option("-r,--root", "RANK", "Root (0), or all", request.root, parse_root);
  usage.flag("--pairs", "In sendrecv, neighbours swap instead of forming a ring", request.in_pairs);
  request.plan.placements = parse_placements("both");
  usage
      .option("--placement", "WHICH", "out-of-place, in-place or both (default)",
              request.plan.placements, parse_placements)
      .suggest({"out-of-place", "in-place", "both"});
}

void declare_ranks(Usage& usage, Request& request) {
  const auto rank_count = integer_in(1, Request::kMostOwnRanks);
  usage.option("--ranks", "N", "Ranks to start (2), unless a launcher started them", request.ranks,
               integer_in(1, kMostRepeats));
  usage.flag("--threads", "Each rank is a thread (default)", request.as_threads);
  usage.flag("--processes", "Each rank is a process", request.as_processes);
  usage.flag("--group", "One thread drives all ranks, in groups", request.as_group);
  usage.option("--hosts", "N",
               "Pretend that the processes are on N hosts, so that ranks use the network",
               request.hosts, integer_in(1, kMostRepeats));
  usage.flag("--gpu-each",
             "Threads on one GPU run the code of a process per GPU, on equally many blocks\n"
             "in each library. With --hosts, each host gets its own copy of a library",
             request.pretends_gpus);
  usage.option("-t,--nthreads", "N", "Threads per process", request.threads, rank_count);
  usage.option("-g,--ngpus", "N", "Ranks per thread", request.ranks_per_thread, rank_count);
  usage.option("-p,--parallel_init", "0|1", "No effect: threads always connect side by side",
               [](const std::string& text) { parse_switch(text); });
  usage
      .option("--device", "KIND", "host, gpu or auto (default)",
              [&](const std::string& text) {
                request.plan.device = DeviceChoice(parse_choice(text, {"auto", "host", "gpu"}));
              })
      .suggest({"auto", "host", "gpu"});
  usage.option("--no-bind", "", "Do not bind host ranks to cores",
               [&](const std::string&) { request.plan.binds_cores = false; });
  usage.option("--rendezvous", "HOST:PORT", "Where a launcher's first process awaits the others",
               request.meeting_point, parse_meeting_point);
  usage.option("-T,--timeout", "TIME",
               "End the run after this long without progress (60s; 0: never)",
               request.plan.timeout_seconds, parse_duration);
}

void declare_contenders(Usage& usage, Request& request) {
  usage
      .option("--library", "PATH",
              "A libnccl to measure, or tutti (default). Several take turns, and are\n"
              "compared with the first. PATH,register=N sets -R for one of them,\n"
              "and PATH,puts makes its sendrecv of puts and signals",
              [&](const std::string& path) { request.libraries.push_back(path); })
      .repeatable();
  usage.flag("--copy-floor", "Also time one plain copy of every rank's buffer",
             request.plan.measures_copy);
  usage.option("-R,--local_register", "0|1|2",
               "Buffers: 0 plain (default), 1 registered, 2 windows", request.registration,
               numbered_up_to(Registration::Window));
}

void declare_method(Usage& usage, Request& request) {
  Method& method = request.plan.method;
  usage.option("-n,--iters", "N", "Iterations per batch (as many as --budget allows)",
               method.iterations, integer_in(1, kMostRepeats));
  usage.option("--batches", "N", "Batches per size, whose median counts (7; 3 for slow calls)",
               method.batches, integer_in(1, 10'000));
  usage.option("--budget", "TIME", "Time per size, library and placement (35ms)",
               method.budget_seconds, parse_duration);
  usage.option("-w,--warmup_iters", "N", "Untimed iterations first (1)", method.warmups,
               integer_in(0, kMostRepeats));
  usage.option("-m,--agg_iters", "N", "Calls per iteration, in one group (1)",
               method.calls_per_iteration, integer_in(1, 10'000));
  usage.option("-c,--check", "N", "Verified calls per size (1)", method.checks,
               integer_in(0, kMostRepeats));
  usage.option("-u,--unalign", "N", "Shift all buffers by this many elements (0)",
               method.unaligned_elements, integer_in(0, 1 << 20));
  usage.option("-G,--cudagraph", "N", "Capture the iterations in a CUDA graph; launch it N times",
               method.graph_launches, integer_in(0, 10'000));
  usage.option("-z,--blocking", "0..3",
               "After each iteration: 1 wait and meet, 2 wait, 3 wait and meet untimed",
               method.blocking, numbered_up_to(Blocking::WaitAndMeetUntimed));
  usage.option("-a,--average", "0..3",
               "Time of: 0 rank 0, 1 the mean (default), 2 fastest, 3 slowest", method.average,
               numbered_up_to(Average::Slowest));
  usage.option("-N,--run_cycles", "N", "Repeat everything (1)", request.cycles,
               integer_in(1, 100'000));
}

void declare_output(Usage& usage, Output& output) {
  usage.option("-C,--report_cputime", "0|1", "Show the time that a call takes to return",
               output.shows_cpu_time, parse_switch);
  usage.text("-J,--output_file", "FILE", "Also write JSON to a file", output.json_path);
  usage.text("--html", "FILE", "Also write a page with charts", output.html_path);
}

// So that a command line of nccl-tests either runs, or is told what is missing.
void declare_other_nccl_tests_flags(Usage& usage) {
  const auto only_off = [&](const char* names, const char* feature) {
    usage.option(names, "0", fmt::format("Only 0: {} is not offered", feature),
                 [feature](const std::string& text) {
                   if (text != "0") refuse("{} is not offered; leave this out", feature);
                 });
  };
  only_off("-y,--stream_null", "the null stream");
  only_off("-x,--cta_policy", "another CTA policy");
  only_off("-D,--device_implementation", "the device API");
  only_off("-S,--report_timestamps", "a column of timestamps");
  only_off("-I,--per_iter_timing", "timing of single iterations");
  usage.option("-M,--memory", "0|1", "No effect: GPU memory is always reported",
               [](const std::string& text) { parse_switch(text); });
}

class BenchCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Time and verify collectives, with Tutti or any other libnccl";
    usage.examples = {"tutti bench all_reduce --ranks 4 -b 8 -e 64M -f 4",
                      "tutti bench all --ranks 2 --processes --device host --sizes 1K,1M",
                      "tutti bench --ranks 8 -G 1 --library tutti --library "
                      "/usr/lib/x86_64-linux-gnu/libnccl.so.2",
                      "mpirun -n 8 tutti bench all_gather -d bfloat16 --html all_gather.html"};
    declare_work(usage, request_);
    declare_ranks(usage, request_);
    declare_contenders(usage, request_);
    declare_method(usage, request_);
    declare_output(usage, request_.plan.output);
    declare_other_nccl_tests_flags(usage);
  }

  Exit run(Format format) override {
    request_.plan.output.format = format;
    return run_ranks(make_plan(request_));
  }

 private:
  Request request_;
};

}  // namespace
}  // namespace bench

std::unique_ptr<Command> make_bench_command() { return std::make_unique<bench::BenchCommand>(); }

}  // namespace tutti::cli

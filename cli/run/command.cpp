// `tutti run`: a program with a libnccl preloaded.
#include "common/command.h"

#include <sys/socket.h>

#include <cstdlib>

#include "base/error.h"
#include "base/run_socket.h"
#include "bench/library.h"
#include "common/json.h"
#include "common/output.h"
#include "common/units.h"
#include "run/environment.h"
#include "run/job.h"
#include "run/process.h"

namespace tutti::cli {
namespace {

constexpr int kMostLocalRanks = 1024;

void say_never_called(const std::string& program, bool has_failed) {
  const char* cause = has_failed ? " before it failed"
                                 : ": it made no NCCL communicator here, has NCCL linked in "
                                   "statically, or loads another copy by its path";
  print_error("run", fmt::format("{} never called Tutti on this host{}", program, cause));
}

class RunCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Run a program on Tutti in place of NCCL";
    usage.notes = "The exit status is the program's, or that of the first rank to fail.";
    usage.examples = {"tutti run -n 2 python train.py",
                      "tutti run torchrun --nproc-per-node 8 train.py",
                      "srun tutti run ./all_reduce_perf -b 8 -e 1G -f 2",
                      "tutti run --library /usr/lib/libnccl.so.2 -n 2 python train.py"};
    usage.option("-n,--ranks", "N",
                 "Start N local ranks with torchrun's variables, and label their output", ranks_,
                 integer_in(1, kMostLocalRanks));
    usage.text("--library", "PATH", "Preload this libnccl instead", library_path_);
    usage.trailing_words = &words_;
  }

  Exit run(Format format) override {
    if (words_.empty()) refuse("name a program to run");
    library_ = bench::load_library(library_path_);
    const Fd held = preload(library_.path);
    redirect_other_names(library_.path, library_path_ == "tutti");
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);
    if (ranks_) describe_world(*ranks_);
    const sigset_t signals = block_job_signals();
    return Exit(run_in_keeper(signals, [&] { return keep_job(signals, format); }));
  }

 private:
  int keep_job(const sigset_t& signals, Format format) {
    const std::string socket_name = name_for_job();
    const Fd reports = open_run_socket(socket_name);
    const char* outer = std::getenv(kRunSocketVariable);
    const std::string outer_socket_name = outer == nullptr ? "" : outer;
    setenv(kRunSocketVariable, socket_name.c_str(), 1);

    Job job(signals);
    if (ranks_) {
      allow_descriptors_for(*ranks_);
      job.start_ranks(words_, *ranks_);
    } else {
      job.start_alone(words_);
    }
    job.await();

    char report = 0;
    std::optional<bool> was_called;  // Other libraries do not tell.
    if (library_.is_tutti) was_called = recv(reports.get(), &report, 1, MSG_DONTWAIT) > 0;
    if (!was_called.value_or(true)) {
      say_never_called(words_.front(), job.first_failed_rank().has_value());
    } else if (was_called && !outer_socket_name.empty()) {
      setenv(kRunSocketVariable, outer_socket_name.c_str(), 1);
      report_to_run_socket();
    }
    const std::vector<int> statuses = job.exit_statuses();
    if (format == Format::Json) {
      print_json(Json::object({{"version", 1},
                               {"library", library_.path},
                               {"called", was_called},
                               {"exit_statuses", statuses},
                               {"first_failed_rank", job.first_failed_rank()}}));
    }
    return statuses[size_t(job.first_failed_rank().value_or(0))];
  }

  std::optional<int> ranks_;
  std::string library_path_ = "tutti";
  std::vector<std::string> words_;
  bench::Library library_;
};

}  // namespace

std::unique_ptr<Command> make_run_command() { return std::make_unique<RunCommand>(); }

}  // namespace tutti::cli

// tutti status
#include "common/command.h"

#include <algorithm>
#include <climits>

#include "base/log.h"
#include "common/output.h"
#include "common/units.h"
#include "control/rendezvous.h"
#include "status/show.h"

namespace tutti::cli {
namespace status {
namespace {

constexpr size_t kShownJobs = 3;
constexpr size_t kShownWarnings = 10;

double parse_patience(std::string_view text) {
  const double seconds = parse_time(text);
  if (seconds < 0.1 || seconds > 600) refuse("'{}' is not between 100 ms and 600 s", text);
  return seconds;
}

class StatusCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Say what each rank of a job is doing, who waits for whom, and whom to look at";
    usage.notes =
        "Given the pid of one of your ranks or of their launcher, it asks every process that "
        "shares\n"
        "a communicator with them, on all hosts. That works with ranks stopped, and does not hold\n"
        "the job up. Given a folder, it explains the dumps that ranks wrote to TUTTI_DUMP_DIR on "
        "a\n"
        "stall or a fault. Write ./123 for a folder whose name is a number.\n"
        "The exit status is 1 for a fault, a stopped rank, a wait of over a second, or any dump.";
    usage.examples = {"tutti status 4711", "tutti status 4711 --rank 3", "tutti status 4711 --json",
                      "tutti status /scratch/dumps"};
    usage.text("job", "PID|DIR", "A rank or a launcher, or a folder of dumps", target_).required();
    usage.option("--rank", "N", "Also show this rank's last 32 calls", options_.rank,
                 integer_in(0, kMaxRanks - 1));
    usage.flag("--all", "Show every job, communicator and rank, with all last calls", options_.all);
    usage.option("--timeout", "TIME", "How long a process has to answer (2s)", timeout_seconds_,
                 parse_patience);
  }

  Exit run(Format format) override {
    log::silence();
    const bool is_pid =
        !target_.empty() && target_.find_first_not_of("0123456789") == std::string::npos;
    const Evidence evidence = is_pid ? ask_job(parse_integer(target_, 1, INT_MAX), timeout_seconds_)
                                     : read_dumps(target_);
    const std::vector<Job> jobs = assemble_jobs(evidence);
    std::vector<Verdict> verdicts;
    std::transform(jobs.begin(), jobs.end(), std::back_inserter(verdicts), examine);
    if (format == Format::Json) {
      Json::Array items;
      for (size_t i = 0; i < jobs.size(); ++i) items.push_back(to_json(jobs[i], verdicts[i]));
      print_json(Json::object({{"version", 1},
                               {"source", is_pid ? "live" : "dumps"},
                               {"jobs", items},
                               {"warnings", evidence.warnings}}));
    } else {
      print_text(jobs, verdicts, evidence.warnings);
    }
    return is_pid && verdicts.front().is_healthy() ? Exit::Clean : Exit::Findings;
  }

 private:
  void print_text(const std::vector<Job>& jobs, const std::vector<Verdict>& verdicts,
                  const std::vector<std::string>& warnings) const {
    for (size_t i = 0; i < std::min(warnings.size(), kShownWarnings); ++i) {
      print_error("status", warnings[i]);
    }
    if (warnings.size() > kShownWarnings) {
      print_error("status", fmt::format("and {} more like it", warnings.size() - kShownWarnings));
    }
    const size_t shown = options_.all ? jobs.size() : std::min(jobs.size(), kShownJobs);
    if (jobs.size() > 1) fmt::print("The dumps are of {} jobs, the latest first.\n\n", jobs.size());
    for (size_t i = 0; i < shown; ++i) {
      fmt::print("{}{}", i == 0 ? "" : "\n", to_text(jobs[i], verdicts[i], options_));
    }
    if (shown < jobs.size()) {
      fmt::print("\n... and {} older jobs; --all shows them\n", jobs.size() - shown);
    }
  }

  std::string target_;
  TextOptions options_;
  double timeout_seconds_ = 2;
};

}  // namespace
}  // namespace status

std::unique_ptr<Command> make_status_command() { return std::make_unique<status::StatusCommand>(); }

}  // namespace tutti::cli

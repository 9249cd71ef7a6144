// tutti status
#include "common/command.h"

#include <algorithm>
#include <climits>
#include <thread>

#include "base/log.h"
#include "common/output.h"
#include "common/units.h"
#include "control/rendezvous.h"
#include "status/metrics_port.h"
#include "status/own_jobs.h"
#include "status/show.h"
#include "status/timeline.h"

namespace tutti::cli {
namespace status {
namespace {

constexpr size_t kShownJobs = 3;
constexpr size_t kShownWarnings = 10;
constexpr const char* kClearScreen = "\x1b[H\x1b[2J";

double parse_seconds(std::string_view text) {
  const double seconds = parse_time(text);
  if (seconds < 0.1 || seconds > 600) refuse("'{}' is not between 100 ms and 600 s", text);
  return seconds;
}

struct View {
  std::string text;
  std::vector<std::string> warnings;
  Exit exit = Exit::Clean;
};

class StatusCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Say why a job is stuck or slow: who waits for whom, and where the time goes";
    usage.notes =
        "With no argument, it lists your jobs on this host. Given the pid of one of your ranks or\n"
        "of their launcher, it asks every process that shares a communicator with them, on all\n"
        "hosts. That works with ranks stopped, and does not hold the job up. Given a folder, it\n"
        "explains the dumps that ranks wrote to TUTTI_DUMP_DIR on a stall or a fault. Write ./123\n"
        "for a folder whose name is a number.\n"
        "The exit status is 1 for a fault, a stopped rank, a wait of over a second, or any dump.";
    usage.examples = {
        "tutti status 4711",          "tutti status",
        "tutti status 4711 --watch",  "tutti status 4711 --trace job.json --duration 5s",
        "tutti status --listen 9400", "tutti status /scratch/dumps"};
    usage.text("job", "PID|DIR", "A rank or a launcher, or a folder of dumps", target_);
    usage.option("--rank", "N", "Show this rank's last 32 calls, and its statistics", options_.rank,
                 integer_in(0, kMaxRanks - 1));
    usage.flag("--all", "Show every job, communicator and rank, with all last calls", options_.all);
    usage.flag("--watch", "Look again and again, until the job ends", watches_);
    usage.option("--interval", "TIME", "The pause between those looks (1s)", interval_,
                 parse_seconds);
    usage.option("--trace", "FILE", "Record a timeline of all ranks, for Perfetto", trace_,
                 parse_path);
    usage.option("--duration", "TIME", "How long to record it (5s)", duration_, parse_seconds);
    usage.flag("--prometheus", "Print the statistics in Prometheus's text format", prometheus_);
    usage.option("--listen", "ADDRESS",
                 "Serve those at /metrics, on PORT of loopback or on HOST:PORT", address_,
                 parse_listen_address);
    usage.option("--output", "FILE", "Replace this file in place of printing", output_, parse_path);
    usage.option("--timeout", "TIME", "How long a process has to answer (2s)", timeout_seconds_,
                 parse_seconds);
  }

  Exit run(Format format) override {
    log::silence();
    format_ = format;
    if (!target_.empty() && target_.find_first_not_of("0123456789") == std::string::npos)
      pid_ = parse_integer(target_, 1, INT_MAX);
    check_options();
    if (trace_) {
      record_timeline(*pid_, duration_.value_or(5), timeout_seconds_, *trace_);
      return Exit::Clean;
    }
    if (address_) return serve();
    for (std::optional<View> view = look(true); view; view = look(false)) {
      show(*view);
      if (!watches_) return view->exit;
      std::this_thread::sleep_for(std::chrono::duration<double>(interval_.value_or(1)));
    }
    return note_end();
  }

 private:
  static std::string parse_path(const std::string& text) {
    if (text.empty()) refuse("name a file");
    return text;
  }

  void check_options() const {
    const bool is_json = format_ == Format::Json;
    if (!pid_ && !target_.empty() && (watches_ || trace_ || prometheus_ || address_))
      refuse("dumps hold no statistics and do not change; give the pid of a running job");
    if (trace_ && !pid_) refuse("--trace needs the pid of a job; `tutti status` lists yours");
    if (duration_ && !trace_) refuse("--duration goes with --trace FILE");
    if (interval_ && !watches_) refuse("--interval goes with --watch");
    if (options_.rank && target_.empty())
      refuse("--rank needs the pid of a job; `tutti status` lists yours");
    if (prometheus_ && is_json) refuse("give --prometheus or --json, but not both");
    if (trace_ && (watches_ || output_ || is_json || prometheus_ || address_))
      refuse(
          "--trace writes its own file; drop --watch, --output, --json, --prometheus and --listen");
    if (address_ && (watches_ || output_ || is_json))
      refuse("--listen answers each request afresh; drop --watch, --output and --json");
    if (trace_) require_replaceable(*trace_, "JSON", {"{"});
    if (output_) {
      require_replaceable(*output_, "an output of `tutti status`",
                          {"{", "# HELP", "Job of", "The dumps are", "PID", "You have no job"});
    }
  }

  Exit serve() {
    prometheus_ = true;
    const Socket listener = open_metrics_port(*address_);  // Before entering the job's network.
    look(true);
    fmt::print("Serving http://{}/metrics\n", to_string(*address_));
    std::fflush(stdout);
    const auto goes_on = [this] { return !pid_ || is_running(*pid_); };
    serve_metrics(listener, goes_on, [this] {
      const std::optional<View> view = look(false);
      return view ? std::optional(view->text) : std::nullopt;
    });
    return note_end();
  }

  Exit note_end() const {
    if (output_ && prometheus_)
      write_file(*output_, to_prometheus({}));  // It would go on being scraped.
    print_error("status", "the job has ended");
    return Exit::Clean;
  }

  // Gives nothing once the job has ended.
  std::optional<View> look(bool is_first) const {
    if (target_.empty()) return prometheus_ ? explain(ask_own_processes(timeout_seconds_)) : list();
    if (!pid_) return explain(read_dumps(target_));
    if (is_first) return explain(ask_job(*pid_, timeout_seconds_));
    const std::optional<Evidence> evidence = ask_job_again(*pid_, timeout_seconds_);
    return evidence ? std::optional(explain(*evidence)) : std::nullopt;
  }

  static std::string document(const char* source, const Json::Array& jobs, const View& view) {
    return Json::object(
               {{"version", 1}, {"source", source}, {"jobs", jobs}, {"warnings", view.warnings}})
               .dump() +
           '\n';
  }

  View list() const {
    View view;
    const std::vector<OwnJob> jobs = list_own_jobs(view.warnings);
    Json::Array items;
    for (const OwnJob& job : jobs) items.push_back(to_json(job));
    view.text = format_ == Format::Json ? document("host", items, view) : to_text(jobs);
    return view;
  }

  void check_rank(const Job& job) const {
    if (!options_.rank || job.communicators.empty()) return;
    const int size = std::ranges::max_element(job.communicators, {}, &Communicator::size)->size;
    if (*options_.rank >= size) refuse("--rank: this job has ranks 0 to {}", size - 1);
  }

  View explain(const Evidence& evidence) const {
    const std::vector<Job> jobs = assemble_jobs(evidence);
    if (prometheus_) return {to_prometheus(jobs), evidence.warnings};
    if (pid_) check_rank(jobs.front());
    std::vector<Verdict> verdicts;
    std::transform(jobs.begin(), jobs.end(), std::back_inserter(verdicts), examine);
    View view{"", evidence.warnings,
              pid_ && verdicts.front().is_healthy() ? Exit::Clean : Exit::Findings};
    if (format_ == Format::Json) {
      Json::Array items;
      for (size_t i = 0; i < jobs.size(); ++i) items.push_back(to_json(jobs[i], verdicts[i]));
      view.text = document(pid_ ? "live" : "dumps", items, view);
      return view;
    }
    const size_t shown = options_.all ? jobs.size() : std::min(jobs.size(), kShownJobs);
    if (jobs.size() > 1)
      view.text = fmt::format("The dumps are of {} jobs, the latest first.\n\n", jobs.size());
    for (size_t i = 0; i < shown; ++i) {
      view.text += (i == 0 ? "" : "\n") + to_text(jobs[i], verdicts[i], options_);
    }
    if (shown < jobs.size()) {
      view.text += fmt::format("\n... and {} older jobs; --all shows them\n", jobs.size() - shown);
    }
    return view;
  }

  void show(const View& view) const {
    const bool redraws = watches_ && !output_ && isatty(STDOUT_FILENO) != 0;
    if (redraws) fmt::print("{}", kClearScreen);
    const size_t warnings = format_ == Format::Json ? 0 : view.warnings.size();
    for (size_t i = 0; i < std::min(warnings, kShownWarnings); ++i)
      print_error("status", view.warnings[i]);
    if (warnings > kShownWarnings) {
      print_error("status", fmt::format("and {} more like it", warnings - kShownWarnings));
    }
    if (output_) return write_file(*output_, view.text);
    fmt::print("{}{}", view.text, watches_ && !redraws ? "\n" : "");
    if (watches_ && std::fflush(stdout) != 0) refuse("cannot write: {}", std::strerror(errno));
  }

  std::string target_;
  std::optional<int> pid_;
  Format format_ = Format::Text;
  TextOptions options_;
  bool watches_ = false;
  bool prometheus_ = false;
  std::optional<std::string> trace_, output_;
  std::optional<SocketAddress> address_;
  std::optional<double> interval_, duration_;
  double timeout_seconds_ = 2;
};

}  // namespace
}  // namespace status

std::unique_ptr<Command> make_status_command() { return std::make_unique<status::StatusCommand>(); }

}  // namespace tutti::cli

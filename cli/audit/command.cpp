// `tutti audit`: its options, and reading the files that it is given.
#include "common/command.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "audit/summary.h"
#include "base/fd.h"
#include "common/output.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

constexpr uint64_t kLargestReportGib = 16;

[[noreturn]] void refuse_with_errno() { refuse("{}", std::generic_category().message(errno)); }

void check_report_size(uint64_t bytes) {
  if (bytes > kLargestReportGib << 30) refuse("it is above the limit of {} GiB", kLargestReportGib);
}

void audit_file(const std::string& path, const AuditOptions& options, AuditedReport& report) {
  const Fd file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) refuse_with_errno();
  check_report_size(uint64_t(status.st_size));
  std::string buffer(256 << 10, '\0');
  uint64_t total = 0;
  const auto next_bytes = [&] {
    ssize_t length = 0;
    while ((length = read(file.get(), buffer.data(), buffer.size())) < 0) {
      if (errno != EINTR) refuse_with_errno();
    }
    check_report_size(total += uint64_t(length));
    return std::string_view(buffer.data(), size_t(length));
  };
  audit_report(next_bytes, options, [&](RunAudit&& run) { report.add(std::move(run)); });
}

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first {
  }, second{};
  return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

double parse_link_rate(std::string_view text) {
  const double rate = parse_rate(text) / 1e9;
  if (rate == 0) refuse("a link's rate is above 0");
  return rate;
}

class AuditCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Check a report of nccl-tests, rccl-tests or tutti bench, or compare two";
    usage.notes =
        "A report may be a whole log, a paste, a Markdown table, CSV or JSON. Wrong results and\n"
        "failed footers come first. Bandwidths are recomputed from time, and flagged beyond both\n"
        "their rounding and the tolerance. Whatever is inferred is said to be.";
    usage.examples = {"tutti audit all_reduce.log",
                      "kubectl logs launcher | tutti audit - --link-rate 400Gb/s",
                      "tutti audit table.md --collective all_gather --ranks 16 --json",
                      "tutti audit before.log after.log --html compare.html"};
    usage.text("FILE", "PATH", "The report, or - for standard input", paths_[0]).required();
    usage.text("OTHER", "PATH", "A second report, to compare with the first", paths_[1]);
    usage
        .option("--collective", "NAME", "Override the report's collective", options_.collective,
                parse_benchmark)
        .suggest(benchmark_names());
    usage.option("--ranks", "N", "Override the report's rank count", options_.ranks,
                 integer_in(1, kMostReportRanks));
    usage.option("--link-rate", "RATE", "Judge the plateau against this rate per rank, one way",
                 options_.link_rate, parse_link_rate);
    usage.option("--tolerance", "FRACTION", "Allowed beyond rounding (default 1%)",
                 options_.tolerance, parse_fraction);
    usage.option("--plateau-tolerance", "FRACTION", "How flat the tail must be (default 5%)",
                 options_.plateau_rule.tolerance, parse_fraction);
    usage.option("--plateau-sizes", "N", "Fewest sizes in the tail (default 3)",
                 options_.plateau_rule.min_sizes, integer_in(2, 1000));
    usage.text("--html", "PATH", "Also write a page with the curves", html_path_);
  }

  Exit run(Format format) override {
    if (paths_[0] == "-" && paths_[1] == "-")
      refuse("only one report can come from standard input");
    if (is_same_file(html_path_, paths_[0]) || is_same_file(html_path_, paths_[1])) {
      refuse("--html {} would overwrite the report", html_path_);
    }
    AuditSummary summary;
    summary.has_link_rate = options_.link_rate.has_value();
    summary.reports.push_back(read_report(paths_[0]));
    if (!paths_[1].empty()) {
      summary.reports.push_back(read_report(paths_[1]));
      summary.comparisons = compare_runs(summary.reports[0].runs_with_curves(),
                                         summary.reports[1].runs_with_curves());
    }
    if (!html_path_.empty()) write_page(page_of(summary), html_path_);
    format == Format::Json ? print_audit_json(summary) : print_audit_text(summary);
    return summary.findings() > 0 ? Exit::Findings : Exit::Clean;
  }

 private:
  AuditedReport read_report(const std::string& path) const {
    AuditedReport report{path == "-" ? "stdin" : one_line(path)};
    try {
      audit_file(path, options_, report);
    } catch (const InputError& error) {
      refuse("cannot audit {}: {}", report.name, error.what());
    }
    return report;
  }

  std::array<std::string, 2> paths_;
  std::string html_path_;
  AuditOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_audit_command() { return std::make_unique<AuditCommand>(); }

}  // namespace tutti::cli

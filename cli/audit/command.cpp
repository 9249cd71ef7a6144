// `tutti audit`: its options, and reading the files that it is given.
#include "common/command.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "audit/summary.h"
#include "base/fd.h"
#include "common/output.h"
#include "common/units.h"

namespace tutti::cli {
namespace {

constexpr uint64_t kLargestReportGib = 16;
constexpr size_t kMostReportFiles = 10'000;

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

struct ReportFile {
  std::string path;
  bool is_from_folder = false;
};

// Hidden files and earlier audits' pages are left out, and links to folders are not followed.
std::vector<std::string> files_under(const std::string& folder) try {
  std::vector<std::string> paths;
  for (std::filesystem::recursive_directory_iterator entry(folder), end;
       entry != end && paths.size() <= kMostReportFiles; ++entry) {
    const std::string name = entry->path().filename();
    std::error_code ignored;
    if (name.starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file(ignored) && !name.ends_with(".html")) {
      paths.push_back(entry->path());
    }
  }
  std::sort(paths.begin(), paths.end());
  return paths;
} catch (const std::filesystem::filesystem_error& error) {
  refuse("cannot list all of {}: {}; name the reports instead", folder, error.code().message());
}

std::vector<ReportFile> list_files(const std::vector<std::string>& arguments) {
  std::vector<ReportFile> files;
  for (const std::string& argument : arguments) {
    std::error_code ignored;
    if (argument == "-" || !std::filesystem::is_directory(argument, ignored)) {
      files.push_back({argument});
      continue;
    }
    for (std::string& path : files_under(argument)) files.push_back({std::move(path), true});
  }
  if (files.size() > kMostReportFiles) {
    refuse("there are more than the limit of {} files; name fewer", kMostReportFiles);
  }
  return files;
}

double parse_link_rate(std::string_view text) {
  const double rate = parse_rate(text) / 1e9;
  if (rate == 0) refuse("a link's rate is above 0");
  return rate;
}

class AuditCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Check reports of nccl-tests, rccl-tests or tutti bench, and compare them";
    usage.notes =
        "A report may be a whole log, a paste, a Markdown table, CSV or JSON. Wrong results and\n"
        "failed footers come first. Bandwidths are recomputed from time, and flagged beyond both\n"
        "their rounding and the tolerance. Whatever is inferred is said to be.\n\n"
        "Two reports are compared size by size. Runs of one test on three or more sets of hosts\n"
        "are compared to find the slow host.";
    usage.examples = {"tutti audit all_reduce.log",
                      "kubectl logs launcher | tutti audit - --link-rate 400Gb/s",
                      "tutti audit table.md --collective all_gather --ranks 16 --json",
                      "tutti audit before.log after.log --html compare.html", "tutti audit logs/"};
    usage
        .option("FILE", "PATH", "A report, a folder of them, or - for standard input",
                [this](const std::string& path) { paths_.push_back(path); })
        .required()
        .repeatable();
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
    usage.option("--host-tolerance", "FRACTION",
                 "How much slower a healthy host may be (default 10%)", host_tolerance_,
                 parse_fraction);
    usage.text("--html", "PATH", "Also write a page with the curves", html_path_);
  }

  Exit run(Format format) override {
    if (std::count(paths_.begin(), paths_.end(), "-") > 1)
      refuse("only one report can come from standard input");
    const std::vector<ReportFile> files = list_files(paths_);
    for (const ReportFile& file : files) {
      if (is_same_file(html_path_, file.path))
        refuse("--html {} would overwrite a report; choose another name", html_path_);
    }
    require_room_for_page(html_path_);
    AuditSummary summary;
    summary.has_link_rate = options_.link_rate.has_value();
    for (const ReportFile& file : files)
      read_report(file, file.is_from_folder || files.size() > 2, summary);
    if (summary.reports.empty()) {
      refuse("no report can be read there{}", summary.unread_files.empty()
                                                  ? "; give a file, or a folder that has some"
                                                  : "; " + sentence_of(summary.unread_files[0]));
    }
    summary.host_comparisons = compare_hosts(summary.reports, host_tolerance_);
    summary.uncompared_runs = describe_uncompared_runs(summary);
    if (summary.reports.size() == 2) {
      summary.comparisons = compare_runs(summary.reports[0].runs_with_curves(),
                                         summary.reports[1].runs_with_curves());
    }
    if (!html_path_.empty()) write_page(page_of(summary), html_path_);
    format == Format::Json ? print_audit_json(summary) : print_audit_text(summary);
    return summary.findings() > 0 ? Exit::Findings : Exit::Clean;
  }

 private:
  void read_report(const ReportFile& file, bool is_one_of_many, AuditSummary& summary) const {
    AuditedReport report{file.path == "-" ? "stdin" : one_line(file.path)};
    try {
      audit_file(file.path, options_, report);
    } catch (const InputError& error) {
      if (!is_one_of_many) refuse("cannot audit {}: {}", report.name, error.what());
      const bool is_no_report = dynamic_cast<const NoReport*>(&error) != nullptr;
      summary.unread_files.push_back(
          {report.name, error.what(), !(is_no_report && file.is_from_folder)});
    }
    if (!report.runs.empty()) summary.reports.push_back(std::move(report));
  }

  std::vector<std::string> paths_;
  double host_tolerance_ = 0.1;
  std::string html_path_;
  AuditOptions options_;
};

}  // namespace

std::unique_ptr<Command> make_audit_command() { return std::make_unique<AuditCommand>(); }

}  // namespace tutti::cli

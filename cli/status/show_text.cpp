#include <fmt/core.h>

#include <algorithm>
#include <ctime>

#include "common/output.h"
#include "control/messages/wording.h"
#include "status/show.h"

namespace tutti::cli::status {
namespace {

// What is shown without --all.
constexpr size_t kShownFindings = 6;
constexpr size_t kShownSuspects = 4;
constexpr size_t kShownCommunicators = 6;
constexpr size_t kShownRows = 16;
constexpr size_t kShownCallsOfSuspect = 4;

std::string count_of(size_t count, const char* one, const char* many) {
  return fmt::format("{} {}", count, count == 1 ? one : many);
}

std::string name_suspect(const Suspect& suspect) {
  const Member& process = suspect.process;
  if (suspect.rank < 0) return fmt::format("pid {} on host {}", process.pid, process.host_name);
  return process.pid == 0 ? fmt::format("rank {}", suspect.rank) : introduce(suspect.rank, process);
}

// `in_brief` leaves out what differs between ranks that are doing the same.
std::string activity_of(const RankReport& report, uint64_t most_collectives, bool in_brief) {
  if (report.wait) {
    const WaitReport& wait = *report.wait;
    if (in_brief) {
      return "in " +
             (wait.call.is_collective() ? describe_call(wait.call) : name_of(wait.call.kind));
    }
    return fmt::format("{:.1f} s in {} for {}", wait.milliseconds / 1e3, describe_call(wait.call),
                       list_ranks(wait.absent, size_t(std::max(wait.absent_count, 0))));
  }
  const CallRecord& last = report.tally.last_call;
  if (last.number == 0 && !report.first_hand) return "";
  std::string text = last.number == 0 ? "no call yet" : "after " + describe_call(last);
  if (in_brief && last.number != 0 && !last.is_collective()) {
    text = fmt::format("after a {}", name_of(last.kind));
  }
  if (!report.first_hand) return text + ", when last heard of";
  if (const uint64_t behind = most_collectives - report.tally.collectives; behind > 0) {
    text += fmt::format(", {} behind", behind);
  }
  if (report.distraction) text += in_brief ? ", elsewhere" : ", in " + report.distraction->text;
  return text;
}

class Page {
 public:
  Page(const Job& job, const Verdict& verdict, const TextOptions& options)
      : job_(job), verdict_(verdict), options_(options) {}

  std::string write() {
    write_heading();
    write_findings();
    for_first(job_.communicators, kShownCommunicators, "communicators",
              [this](const Communicator& each) { write_communicator(each); });
    return std::move(text_);
  }

 private:
  using Row = std::array<std::string, 4>;

  // Host names and messages come from outside.
  void line(const std::string& text) { text_ += one_line(text) + '\n'; }

  template <typename List, typename Write>
  void for_first(const List& list, size_t most, const char* what, Write write_one) {
    size_t shown = 0;
    for (const auto& each : list) {
      if (!options_.all && shown++ == most) {
        return line(
            fmt::format("  ... and {} more {}; --all shows them", list.size() - most, what));
      }
      write_one(each);
    }
  }

  void write_heading() {
    std::set<uint64_t> hosts;
    for (const auto& [key, process] : job_.processes) hosts.insert(process.host_key);
    line(fmt::format("Job of {} on {}, with {}{}",
                     count_of(job_.processes.size(), "process", "processes"),
                     count_of(hosts.size(), "host", "hosts"),
                     count_of(job_.communicators.size(), "communicator", "communicators"),
                     job_.is_live ? "" : ", as dumped at " + time_text(job_.unix_milliseconds)));
    line("");
  }

  void write_findings() {
    const bool is_slow = !verdict_.findings.empty() && verdict_.findings.front().delay;
    if (verdict_.is_healthy() && job_.is_live && !is_slow) {
      line("Nothing is wrong: there is no fault, and no rank is stopped or has waited a second.");
    }
    for_first(verdict_.findings, kShownFindings, "findings", [this](const Finding& finding) {
      const bool needs_id = finding.communicator != 0 && job_.communicators.size() > 1;
      line(fmt::format("{}{}: {}",
                       finding.is_problem ? "PROBLEM"
                       : finding.delay    ? "SLOW"
                                          : "Note",
                       needs_id ? " in communicator " + id_text(finding.communicator) : "",
                       finding.text));
      for (const std::string& detail : finding.details) line("  " + detail);
    });
    const auto is_fault = [](const Communicator& each) { return each.fault.has_value(); };
    if (std::none_of(job_.communicators.begin(), job_.communicators.end(), is_fault)) {
      for_first(job_.reasons, 2, "reports",
                [this](const std::string& reason) { line("Reported at the time: " + reason); });
    }
    const auto& suspects = verdict_.look_at;
    if (suspects.empty()) return;
    std::string names;
    const size_t shown = options_.all ? suspects.size() : std::min(suspects.size(), kShownSuspects);
    for (size_t i = 0; i < shown; ++i) names += (i == 0 ? "" : ", ") + name_suspect(suspects[i]);
    if (shown < suspects.size()) names += fmt::format(" and {} more", suspects.size() - shown);
    line("Look at: " + names);
  }

  static Row row_for(const RankReport& report, uint64_t most_collectives) {
    const Member& process = report.member;
    return {fmt::format("rank {}", report.rank),
            process.pid == 0 ? "" : fmt::format("{} pid {}", process.host_name, process.pid),
            state_of(report), activity_of(report, most_collectives, false)};
  }

  // Ranks that do the same share a row. The rarest come first, as they are the likeliest cause.
  static std::vector<Row> grouped_rows(const Communicator& communicator) {
    const uint64_t most = communicator.most_collectives();
    std::map<std::pair<std::string, std::string>, std::vector<int>> groups;
    for (int rank = 0; rank < communicator.size; ++rank) {
      const RankReport report = communicator.report_on(rank);
      groups[{state_of(report), activity_of(report, most, true)}].push_back(rank);
    }
    std::multimap<std::pair<bool, size_t>, Row> rows;
    for (const auto& [doing, ranks] : groups) {
      rows.insert({{doing.first == "running" || doing.first == "waiting", ranks.size()},
                   ranks.size() == 1
                       ? row_for(communicator.report_on(ranks.front()), most)
                       : Row{list_ranks(ranks), fmt::format("({} ranks)", ranks.size()),
                             doing.first, doing.second}});
    }
    std::vector<Row> sorted;
    for (auto& [order, row] : rows) sorted.push_back(std::move(row));
    return sorted;
  }

  void write_communicator(const Communicator& communicator) {
    line("");
    line(fmt::format("Communicator {}, {}{}{}", id_text(communicator.id),
                     communicator.name().empty() ? "" : communicator.name() + ", ",
                     count_of(size_t(communicator.size), "rank", "ranks"),
                     communicator.fault ? ", failed" : ""));
    std::vector<Row> rows;
    if (options_.all || size_t(communicator.size) <= kShownRows) {
      const uint64_t most = communicator.most_collectives();
      for (int rank = 0; rank < communicator.size; ++rank) {
        rows.push_back(row_for(communicator.report_on(rank), most));
      }
    } else {
      rows = grouped_rows(communicator);
    }
    std::array<size_t, 3> widths{};
    for (const Row& row : rows) {
      for (size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
    }
    for_first(rows, kShownRows, "rows", [&](const Row& row) {
      const std::string text = fmt::format("  {:<{}}  {:<{}}  {:<{}}  {}", row[0], widths[0],
                                           row[1], widths[1], row[2], widths[2], row[3]);
      line(text.substr(0, text.find_last_not_of(' ') + 1));
    });
    for (const auto& [rank, report] : communicator.ranks) write_calls(communicator, report);
    for (const std::string& text : statistics_lines(communicator, options_)) line(text);
  }

  void write_calls(const Communicator& communicator, const RankReport& report) {
    const auto is_this = [&](const Suspect& each) {
      return each.communicator == communicator.id && each.rank == report.rank;
    };
    const auto suspects =
        std::span(verdict_.look_at).first(std::min(verdict_.look_at.size(), kShownSuspects));
    size_t count = !verdict_.is_healthy() && std::any_of(suspects.begin(), suspects.end(), is_this)
                       ? kShownCallsOfSuspect
                       : 0;
    if (options_.all || options_.rank == report.rank) count = report.calls.size();
    const auto calls = std::span(report.calls).last(std::min(count, report.calls.size()));
    if (calls.empty()) return;
    line(fmt::format("  Last calls of {}:", name_of(report)));
    for (const CallRecord& call : calls) line("    " + describe_call(call));
  }

  const Job& job_;
  const Verdict& verdict_;
  const TextOptions& options_;
  std::string text_;
};

}  // namespace

std::string to_text(const Job& job, const Verdict& verdict, const TextOptions& options) {
  return Page(job, verdict, options).write();
}

std::string id_text(uint64_t id) { return fmt::format("{:#x}", id); }

std::string time_text(uint64_t unix_milliseconds) {
  const auto seconds = time_t(unix_milliseconds / 1000);
  tm parts{};
  std::array<char, 64> text{};
  if (gmtime_r(&seconds, &parts) != nullptr) strftime(text.data(), text.size(), "%FT%TZ", &parts);
  return text.data();
}

}  // namespace tutti::cli::status

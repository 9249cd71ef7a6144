#include "common/output.h"
#include "status/figures.h"
#include "status/show.h"

namespace tutti::cli::status {
namespace {

// The text format wants all samples of a metric together.
struct Metric {
  void add(const std::string& labels, auto value) {
    samples += fmt::format("tutti_{}{{{}}} {}\n", name, labels, value);
  }

  const char* name;
  const char* type;
  const char* help;
  std::string samples = {};
};

// With no control character left, JSON's escapes are those of Prometheus, and give valid UTF-8.
std::string quoted_label(const std::string& text) { return Json(one_line(text)).dump(); }

std::string labels_of(uint64_t communicator, int rank, const Member& process) {
  return fmt::format(R"(communicator="{}",rank="{}",host={})", id_text(communicator), rank,
                     quoted_label(process.host_name));
}

class Metrics {
 public:
  void add(const Job& job) {
    for (const Communicator& communicator : job.communicators) {
      failed_.add(fmt::format(R"(communicator="{}")", id_text(communicator.id)),
                  int(communicator.fault.has_value()));
      for (const auto& [rank, activity] : communicator.activity) {
        add_rank(communicator, communicator.report_on(rank), activity);
      }
    }
    for (const Finding& finding : examine(job).findings) {
      if (!finding.delay) continue;
      for (const Suspect& each : finding.suspects) {
        straggler_.add(
            fmt::format(R"({},cause="{}")", labels_of(each.communicator, each.rank, each.process),
                        finding.delay->cause),
            finding.delay->share);
      }
    }
  }

  std::string text() const {
    std::string text;
    for (const Metric* metric : {&calls_, &bytes_, &waiting_, &moving_, &bandwidth_, &algorithm_,
                                 &in_calls_, &present_wait_, &straggler_, &failed_}) {
      text += fmt::format("# HELP tutti_{0} {1}\n# TYPE tutti_{0} {2}\n{3}", metric->name,
                          metric->help, metric->type, metric->samples);
    }
    return text;
  }

 private:
  void add_rank(const Communicator& communicator, const RankReport& report,
                const RankActivity& activity) {
    const std::string rank = labels_of(communicator.id, report.rank, report.member);
    in_calls_.add(rank, share_in_calls(sum_of(activity.windows.front())));
    present_wait_.add(rank, report.wait ? report.wait->milliseconds / 1e3 : 0);
    for (const CallFigures& each : activity.figures) {
      const std::string labels =
          fmt::format(R"({},call="{}",size="{}")", rank, name_of(each.kind), each.size);
      calls_.add(labels, each.count);
      bytes_.add(labels, each.bytes);
      waiting_.add(labels, to_seconds(each.waiting));
      if (each.moving) moving_.add(labels, to_seconds(*each.moving));
      if (const auto rate = each.bus_bandwidth(communicator.size)) bandwidth_.add(labels, *rate);
      if (each.algorithm)
        algorithm_.add(fmt::format(R"({},algorithm="{}")", labels, name_of(*each.algorithm)), 1);
    }
  }

  Metric calls_{"calls_total", "counter", "Calls of at least this size, and less than twice it."};
  Metric bytes_{"call_bytes_total", "counter", "The sum of those calls' sizes."};
  Metric waiting_{"waiting_seconds_total", "counter", "Their time waiting for peers."};
  Metric moving_{"moving_seconds_total", "counter", "Their time moving data."};
  Metric bandwidth_{"bus_bandwidth_bytes_per_second", "gauge", "Their bus bandwidth so far."};
  Metric algorithm_{"algorithm_info", "gauge", "The algorithm that they use."};
  Metric in_calls_{"in_calls_ratio", "gauge",
                   "The share of the last 3 s that a rank spent in calls."};
  Metric present_wait_{"present_wait_seconds", "gauge",
                       "How long a rank has been waiting, if over 50 ms."};
  Metric straggler_{"straggler_ratio", "gauge",
                    "The share of their time that the others lose to this rank."};
  Metric failed_{"communicator_failed", "gauge", "1 if the communicator has a fault."};
};

}  // namespace

std::string to_prometheus(const std::vector<Job>& jobs) {
  Metrics metrics;
  for (const Job& job : jobs) metrics.add(job);
  return metrics.text();
}

}  // namespace tutti::cli::status

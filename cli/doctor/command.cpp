// tutti doctor
#include "common/command.h"

#include <csignal>

#include "bench/library.h"
#include "common/units.h"
#include "control/messages/identity.h"
#include "doctor/examination.h"
#include "doctor/job.h"
#include "plugin/environment.h"

namespace tutti::cli {
namespace doctor {
namespace {

auto time_up_to(double most_seconds) {
  return [=](std::string_view text) {
    const double seconds = parse_time(text);
    if (seconds < 1e-3 || seconds > most_seconds) {
      refuse("'{}' is not between 1 ms and {} s", text, most_seconds);
    }
    return seconds;
  };
}

class DoctorCommand final : public Command {
 public:
  void declare(Usage& usage) override {
    usage.summary = "Check this host, or all hosts of a job, and say how to fix what is wrong";
    usage.notes =
        "It checks the driver, GPUs, peer access, interfaces, limits and settings, and runs a\n"
        "verified all-reduce within the host. Under mpirun, srun or torchrun it does so on each\n"
        "host, compares versions and settings, measures pairs of hosts over TCP, and names a host\n"
        "that is slow, unreachable or absent. The exit status is 1 if it finds a problem.";
    usage.examples = {"tutti doctor", "tutti doctor --json",
                      "srun --nodes 8 tutti doctor --min-rate 10Gb/s",
                      "mpirun --host node1,node2,node3 tutti doctor --rendezvous node1:29600",
                      "torchrun --nproc-per-node 2 --no-python tutti doctor"};
    usage.text("--library", "PATH", "The libnccl for the all-reduce, or tutti (default)",
               options_.library);
    usage.option("--timeout", "TIME",
                 "Limit for the driver to answer, and for the all-reduce (60s)",
                 options_.timeout_seconds, time_up_to(600));
    usage.option("--rendezvous", "HOST:PORT", "Where a launcher's first process awaits the others",
                 options_.meeting_point, parse_meeting_point);
    usage.option("--wait", "TIME", "How long it awaits them (30s)", options_.wait_seconds,
                 time_up_to(1800));
    usage.option("--rounds", "N", "The most partners with which a host is measured (8)",
                 options_.rounds, integer_in(1, 64));
    usage.option("--duration", "TIME", "Length of a transfer between two hosts (200ms)",
                 options_.transfer_seconds, time_up_to(10));
    usage.option("--min-rate", "RATE", "Slow is below this, and not only below half the usual rate",
                 options_.least_rate, parse_rate);
  }

  Exit run(Format format) override {
    std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, no status could be read.
    load_environment_quietly();
    options_.settings = read_settings();
    const std::optional<Launcher> launcher = find_launcher();
    if (launcher && launcher->processes > 1) return examine_job(options_, *launcher, format);

    if (options_.meeting_point)
      refuse("--rendezvous needs a launcher that starts several processes");
    // In a job, a library that one host lacks is a finding. Here it is a mistake.
    if (options_.library != "tutti") bench::load_library(options_.library);
    Examination found = examine_this_host(options_);
    Report report;
    report.hosts = {{identify_this_process(options_.settings).member.host_name, {0}, found.facts}};
    report.add_host_checks(0, std::move(found.checks));
    show_report(report, format);
    return report.verdict();
  }

 private:
  Options options_;
};

}  // namespace
}  // namespace doctor

std::unique_ptr<Command> make_doctor_command() { return std::make_unique<doctor::DoctorCommand>(); }

}  // namespace tutti::cli

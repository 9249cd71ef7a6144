#include "status/own_jobs.h"

#include <algorithm>

#include "common/input_error.h"
#include "common/output.h"
#include "status/files.h"
#include "status/job.h"
#include "status/notices.h"

namespace tutti::cli::status {
namespace {

std::string command_of(int pid) try {
  const ByteString bytes = read_whole_file(fmt::format("/proc/{}/cmdline", pid));
  const std::string line = one_line({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  return line.substr(0, line.find_last_not_of(' ') + 1);
} catch (const InputError&) {
  return "";
}

}  // namespace

std::vector<OwnJob> list_own_jobs(std::vector<std::string>& warnings) {
  Evidence evidence;
  std::map<uint64_t, int> pids;
  for (const Notice& notice : find_own_notices(warnings)) {
    evidence.testimonies.push_back({"", notice.status.report});
    pids[notice.status.report.process.process_key] = notice.pid;
  }
  std::vector<OwnJob> jobs;
  for (const Job& job : assemble_jobs(evidence)) {
    OwnJob own{{}, 0, job.communicators.size(), ""};
    for (const auto& [key, process] : job.processes) {
      if (pids.contains(key)) own.pids.push_back(pids[key]);
    }
    for (const Communicator& each : job.communicators) own.size = std::max(own.size, each.size);
    for (const Founding& each : job.foundings) own.size = std::max(own.size, each.view.size);
    if (own.size == 0) continue;
    std::ranges::sort(own.pids);
    own.command = command_of(own.pids.front());
    jobs.push_back(std::move(own));
  }
  std::ranges::sort(jobs, {}, &OwnJob::pids);
  return jobs;
}

std::string to_text(const std::vector<OwnJob>& jobs) {
  if (jobs.empty()) {
    return "You have no job on this host that uses Tutti. For one that has ended, give its "
           "TUTTI_DUMP_DIR.\n";
  }
  std::string text = "    PID  Ranks  Processes here  Command\n";
  for (const OwnJob& job : jobs) {
    text += fmt::format("{:>7}  {:>5}  {:>14}  {:.100}{}\n", job.pids.front(), job.size,
                        job.pids.size(), job.command, job.communicators == 0 ? " (in init)" : "");
  }
  return text +
         fmt::format("\n`tutti status {}` says what that job is doing.\n", jobs[0].pids.front());
}

Json to_json(const OwnJob& job) {
  return Json::object({{"pid", job.pids.front()},
                       {"pids", job.pids},
                       {"size", job.size},
                       {"starting", job.communicators == 0},
                       {"command", job.command}});
}

}  // namespace tutti::cli::status

#include "status/notices.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include <map>
#include <set>
#include <sstream>

#include "base/error.h"
#include "common/input_error.h"
#include "control/process/status_desk.h"
#include "status/files.h"

namespace tutti::cli::status {
namespace {

struct ProcessFacts {
  char state = 0;
  int group_leader = 0;  // Differs from the pid for a thread.
  int parent = 0;
  uid_t user = 0;
  int own_pid = 0;  // In its innermost pid namespace.
};

std::optional<ProcessFacts> read_facts(int pid) try {
  const ByteString bytes = read_whole_file(fmt::format("/proc/{}/status", pid));
  std::istringstream lines(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  ProcessFacts facts;
  for (std::string line, key; std::getline(lines, line);) {
    std::istringstream fields(line);
    fields >> key;
    if (key == "State:") fields >> facts.state;
    if (key == "Tgid:" && fields >> facts.group_leader) facts.own_pid = facts.group_leader;
    if (key == "PPid:") fields >> facts.parent;
    if (key == "Uid:") fields >> facts.user >> facts.user;  // The effective one is the second.
    for (int each = 0; key == "NStgid:" && fields >> each;) facts.own_pid = each;
  }
  return facts;
} catch (const InputError&) {
  return std::nullopt;
}

using Processes = std::vector<std::pair<int, ProcessFacts>>;

Processes list_processes() {
  Processes processes;
  for (const std::string& name : list_folder("/proc")) {
    const int each = int(std::strtol(name.c_str(), nullptr, 10));
    if (const auto found = each > 0 ? read_facts(each) : std::nullopt)
      processes.emplace_back(each, *found);
  }
  return processes;
}

Processes list_family(int pid, const ProcessFacts& facts) {
  std::multimap<int, std::pair<int, ProcessFacts>> children;
  for (const auto& process : list_processes()) {
    if (process.first != pid) children.emplace(process.second.parent, process);
  }
  Processes family{{pid, facts}};
  for (size_t next = 0; next < family.size(); ++next) {
    while (const auto child = children.extract(family[next].first))
      family.push_back(child.mapped());
  }
  return family;
}

std::vector<std::string> list_notice_paths(int pid) {
  const std::string wanted = fmt::format("/memfd:{} (deleted)", kNoticeName);
  std::vector<std::string> paths;
  for (const std::string& name : list_folder(fmt::format("/proc/{}/fd", pid))) {
    const std::string path = fmt::format("/proc/{}/fd/{}", pid, name);
    std::array<char, 64> target{};
    if (readlink(path.c_str(), target.data(), target.size() - 1) > 0 && target.data() == wanted) {
      paths.push_back(path);
    }
  }
  return paths;
}

wire::Status read_notice(const std::string& path) {
  // Its process may be writing it just now.
  for (int tries_left = 3;; --tries_left) {
    try {
      return wire::parse_notice(read_whole_file(path));
    } catch (const Error&) {
      if (tries_left == 0) throw;
      usleep(10'000);
    }
  }
}

std::vector<Notice> read_notices(const Processes& processes, bool only_writers,
                                 std::vector<std::string>& warnings) {
  std::vector<Notice> notices;
  std::set<uint64_t> writers;
  for (const auto& [each, facts] : processes) {
    if (facts.user != geteuid()) continue;
    for (const std::string& path : list_notice_paths(each)) {
      try {
        wire::Status status = read_notice(path);
        // A forked child holds its parent's notice too.
        const Member& writer = status.report.process;
        const bool is_writer = writer.pid == facts.own_pid;
        if (only_writers && !is_writer) continue;
        const bool is_stopped = is_writer && std::toupper(facts.state) == 'T';
        if (writers.insert(writer.process_key).second) {
          notices.push_back({std::move(status), each, is_stopped});
        }
      } catch (const std::runtime_error& error) {
        warnings.push_back(fmt::format("cannot read the notice of pid {}: {}", each, error.what()));
      }
    }
  }
  return notices;
}

ino_t namespace_number(const std::string& process, const char* kind) {
  struct stat facts {};
  return stat(fmt::format("/proc/{}/ns/{}", process, kind).c_str(), &facts) == 0 ? facts.st_ino : 0;
}

bool enter_namespace(int pid, const char* kind) {
  const Fd handle(open(fmt::format("/proc/{}/ns/{}", pid, kind).c_str(), O_RDONLY | O_CLOEXEC));
  return handle && setns(handle.get(), 0) == 0;
}

}  // namespace

std::vector<Notice> find_notices(int pid, std::vector<std::string>& warnings) {
  auto asked = read_facts(pid);
  if (asked && asked->group_leader != pid) asked = read_facts(pid = asked->group_leader);
  if (!asked)
    refuse(
        "there is no process {} on this host; give the pid of a rank or its launcher, on the host "
        "where that runs; `tutti status` lists your jobs",
        pid);
  if (asked->user != geteuid()) {
    refuse("process {} belongs to user {}; run tutti status as that user", pid, asked->user);
  }
  std::vector<Notice> notices = read_notices(list_family(pid, *asked), false, warnings);
  if (!notices.empty()) return notices;
  if (!warnings.empty()) refuse("{}", warnings.front());
  if (list_folder(fmt::format("/proc/{}/fd", pid)).empty() && errno == EACCES) {
    refuse("the kernel hides the descriptors of process {}; ask another rank of its job", pid);
  }
  refuse(
      "neither process {} nor any that it started has a communicator of Tutti's; if the job is "
      "starting, ask again; otherwise pass the pid of a rank or its launcher, or a TUTTI_DUMP_DIR "
      "for a job that has ended",
      pid);
}

std::vector<Notice> find_own_notices(std::vector<std::string>& warnings) {
  return read_notices(list_processes(), true, warnings);
}

bool shares_our_network(int pid) {
  return namespace_number(std::to_string(pid), "net") == namespace_number("self", "net");
}

void enter_network_of(int pid) {
  if (shares_our_network(pid) || enter_namespace(pid, "net")) return;
  if (enter_namespace(pid, "user")) enter_namespace(pid, "net");
}

}  // namespace tutti::cli::status

#include "run/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>

#include "base/error.h"
#include "base/fd.h"
#include "base/process_facts.h"
#include "common/command.h"
#include "common/output.h"

namespace tutti::cli {
namespace {

pid_t fork_with_death_signal(int signal) {
  std::fflush(nullptr);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail_with_errno("starting a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, signal);
    if (getppid() != parent) _exit(int(Exit::Findings));
  }
  return child;
}

std::vector<pid_t> list_children() {
  std::vector<pid_t> children;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir("/proc"), closedir);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    const auto process = pid_t(std::strtol(entry->d_name, nullptr, 10));
    if (process > 0 && parent_of_process(process) == getpid()) children.push_back(process);
  }
  return children;
}

// Keeps a signal that is sent by name, as with killall, from reaching the keeper too.
void rename_to_keeper() {
  constexpr std::string_view kName = "job keeper";
  prctl(PR_SET_NAME, kName.data());
  const std::vector<std::string> words = arguments_of_process(getpid());
  size_t length = 0;
  for (const std::string& word : words) length += word.size() + 1;
  if (length <= kName.size() || words.front() != program_invocation_name) return;
  std::memset(program_invocation_name, 0, length);  // That is argv[0], and the others follow it.
  kName.copy(program_invocation_name, kName.size());
}

std::string advice_on_starting(const std::string& program) {
  struct stat status {};
  const bool exists = stat(program.c_str(), &status) == 0 && S_ISREG(status.st_mode);
  if (program.ends_with(".py")) {  // torchrun takes a script where this takes a program.
    return fmt::format("{}name its interpreter, as in `python {}`",
                       exists ? "" : "check its path, and ", program);
  }
  if (!exists) return "name a program on PATH, or give a program's path";
  if (access(program.c_str(), X_OK) != 0) return "make it executable, or name its interpreter";
  if (program.find('/') == program.npos) return fmt::format("write ./{}", program);
  return "check that its interpreter is installed";
}

}  // namespace

sigset_t block_job_signals() {
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, no status could be read.
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGPIPE}) {
    sigaddset(&signals, signal);
  }
  sigaddset(&signals, orphaned_signal());
  sigaddset(&signals, relayed_signal());
  sigprocmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

int run_in_keeper(const sigset_t& signals, const std::function<int()>& keep) {
  const bool has_other_children = !list_children().empty();  // From a shell that ran exec.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const pid_t keeper = fork_with_death_signal(orphaned_signal());
  if (keeper == 0) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    rename_to_keeper();
    int status = int(Exit::Unusable);
    try {
      status = keep();
    } catch (const std::exception& error) {
      print_error("run", error.what());
      kill_descendants();
    }
    std::fflush(nullptr);
    _exit(status);
  }
  int status = 0;
  while (waitpid(keeper, &status, WNOHANG) == 0) {
    const int signal = sigwaitinfo(&signals, nullptr);
    if (signal > 0 && signal != SIGCHLD) sigqueue(keeper, relayed_signal(), {.sival_int = signal});
  }
  if (WIFSIGNALED(status) && !has_other_children) kill_descendants();
  return shell_status_of(status);
}

pid_t start_program(const std::vector<std::string>& words, const std::function<void()>& prepare) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};  // Carries errno, unless exec succeeds and closes it.
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("making a pipe");
  const Fd outlet(ends[0]);
  Fd inlet(ends[1]);
  const pid_t child = fork_with_death_signal(SIGKILL);
  int error = 0;
  if (child == 0) {
    prepare();
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, nullptr);
    execvp(arguments[0], arguments.data());
    error = errno;
    _exit(write(inlet.get(), &error, sizeof(error)) > 0 ? 0 : int(Exit::Unusable));
  }
  inlet.reset();
  if (read(outlet.get(), &error, sizeof(error)) > 0) {
    refuse("cannot run {}: {}; {}", words[0], std::strerror(error), advice_on_starting(words[0]));
  }
  return child;
}

void allow_descriptors_for(int processes) {
  constexpr rlim_t kOwnDescriptors = 128;
  rlimit files{};
  const rlim_t needed = rlim_t(processes) * 2 + kOwnDescriptors;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur >= needed) return;
  files.rlim_cur = std::min(needed, files.rlim_max);
  setrlimit(RLIMIT_NOFILE, &files);
}

void kill_descendants() {
  for (bool killed_any = true; killed_any;) {
    std::vector<pid_t> children = list_children();
    std::erase_if(children, [](pid_t child) { return kill(child, SIGKILL) != 0; });
    for (const pid_t child : children) waitpid(child, nullptr, 0);
    killed_any = !children.empty();
  }
}

int shell_status_of(int wait_status) {
  return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

std::string describe_end(int wait_status) {
  if (WIFEXITED(wait_status)) return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  return fmt::format("died of signal {} ({})", WTERMSIG(wait_status),
                     strsignal(WTERMSIG(wait_status)));
}

}  // namespace tutti::cli

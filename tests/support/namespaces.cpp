#include "support/namespaces.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

namespace tutti::test {
namespace {

bool write_text(const char* path, const std::string& text) {
  const int fd = open(path, O_WRONLY | O_CLOEXEC);
  const bool written = write(fd, text.data(), text.size()) == ssize_t(text.size());
  close(fd);
  return written;
}

bool run_iproute(const std::string& command) {
  return std::system(("PATH=$PATH:/usr/sbin:/sbin " + command).c_str()) == 0;
}

}  // namespace

bool enter_own_namespaces(int sorts) {
  if (unshare(sorts) == 0) return true;
  const std::string user = fmt::format("0 {} 1", geteuid());
  const std::string group = fmt::format("0 {} 1", getegid());
  return unshare(CLONE_NEWUSER | sorts) == 0 && write_text("/proc/self/uid_map", user) &&
         write_text("/proc/self/setgroups", "deny") && write_text("/proc/self/gid_map", group);
}

bool run_ip(const std::string& lines) {
  return run_iproute("ip -batch - <<END\n" + lines + "\nEND\n");
}

void reset_connections(const std::string& filter) {
  run_iproute("ss --kill --tcp --numeric state established " + filter + " >/dev/null 2>&1");
}

}  // namespace tutti::test

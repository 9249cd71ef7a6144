#include "base/process_facts.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "base/fd.h"
#include "base/standard_descriptors.h"

namespace tutti {
namespace {

std::string read_process_file(pid_t process, const char* name) {
  const Fd file = open_for_reading(fmt::format("/proc/{}/{}", process, name).c_str());
  std::string text;
  std::array<char, 4096> bytes{};
  for (ssize_t got = 0; file && (got = read(file.get(), bytes.data(), bytes.size())) > 0;) {
    text.append(bytes.data(), size_t(got));
  }
  return text;
}

std::vector<std::string> split_at_zeros(const std::string& text) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size(); start += parts.back().size() + 1) {
    parts.emplace_back(text.c_str() + start);
  }
  return parts;
}

}  // namespace

pid_t parent_of_process(pid_t process) {
  // "pid (name) S parent", where the name may hold anything.
  const std::string line = read_process_file(process, "stat");
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos) return 0;
  return pid_t(std::strtol(line.c_str() + name_end + std::strlen(") S"), nullptr, 10));
}

std::vector<std::string> arguments_of_process(pid_t process) {
  return split_at_zeros(read_process_file(process, "cmdline"));
}

std::vector<std::string> environment_of_process(pid_t process) {
  return split_at_zeros(read_process_file(process, "environ"));
}

}  // namespace tutti

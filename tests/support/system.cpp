#include "support/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <system_error>

namespace tutti::test {

void* map_shared(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return memory;
}

std::string read_from(int fd, size_t offset) {
  std::string text;
  std::array<char, 4096> piece{};
  for (;;) {
    const ssize_t bytes = pread(fd, piece.data(), piece.size(), off_t(offset + text.size()));
    if (bytes <= 0) return text;
    text.append(piece.data(), bytes);
  }
}

std::string contents_of(const std::string& path) {
  const int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) return "";
  std::string text = read_from(fd, 0);
  close(fd);
  return text;
}

std::vector<std::string> lines_of(const std::string& text, const std::string& holding) {
  std::vector<std::string> lines;
  for (size_t start = 0; start < text.size();) {
    const std::string line = text.substr(start, text.find('\n', start) - start);
    start += line.size() + 1;
    if (line.find(holding) != std::string::npos) lines.push_back(line);
  }
  return lines;
}

std::set<std::string> entries_of(const std::string& folder) {
  std::set<std::string> names;
  DIR* listing = opendir(folder.c_str());
  if (listing == nullptr) return names;
  while (const dirent* entry = readdir(listing)) {
    if (entry->d_name[0] != '.') names.insert(entry->d_name);
  }
  closedir(listing);
  return names;
}

std::string folder_of_program() {
  std::array<char, 4096> path{};
  if (readlink("/proc/self/exe", path.data(), path.size() - 1) < 0) return ".";
  return {path.data(), std::strrchr(path.data(), '/')};
}

std::string host_name() {
  if (const char* id = std::getenv("NCCL_HOSTID")) return id;
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string describe_exit(int status) {
  if (WIFSIGNALED(status)) return fmt::format("was ended by: {}", strsignal(WTERMSIG(status)));
  return fmt::format("exited with status {}", WEXITSTATUS(status));
}

char state_of(int id) {
  const std::string line = contents_of(fmt::format("/proc/{0}/task/{0}/stat", id));
  const size_t name_end = line.rfind(") ");
  return name_end == std::string::npos ? '?' : line[name_end + 2];
}

}  // namespace tutti::test

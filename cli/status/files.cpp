#include "status/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "common/input_error.h"

namespace tutti::cli::status {

std::vector<std::string> list_folder(const std::string& path) {
  struct CloseFolder {
    void operator()(DIR* folder) const noexcept { closedir(folder); }
  };
  const std::unique_ptr<DIR, CloseFolder> folder(opendir(path.c_str()));
  if (!folder) return {};
  std::vector<std::string> names;
  while (const dirent* entry = readdir(folder.get())) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  std::sort(names.begin(), names.end());
  errno = 0;
  return names;
}

ByteString read_whole_file(const std::string& path) {
  constexpr size_t kMaxFileBytes = size_t{64} << 20;
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat facts {};
  if (!file || fstat(file.get(), &facts) != 0) refuse("{}", std::strerror(errno));
  if (!S_ISREG(facts.st_mode)) refuse("it is not a regular file");
  if (size_t(facts.st_size) > kMaxFileBytes) refuse("it is larger than 64 MiB");
  // Files in /proc claim to be empty.
  ByteString bytes(std::max<size_t>(size_t(facts.st_size), 4096));
  size_t filled = 0;
  while (filled < bytes.size()) {
    const ssize_t got = read(file.get(), &bytes[filled], bytes.size() - filled);
    if (got < 0) refuse("{}", std::strerror(errno));
    if (got == 0) break;
    filled += size_t(got);
  }
  bytes.resize(filled);
  return bytes;
}

}  // namespace tutti::cli::status

#include "plugin/text_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <glob.h>
#include <poll.h>
#include <sys/stat.h>

#include <array>
#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/fd.h"
#include "plugin/text_decoder.h"

namespace tutti {
namespace {

// Stops soon after the size limit. Returns an errno value, or 0.
int read_bounded(int fd, size_t most_bytes, std::string& bytes) {
  constexpr int kPipePatienceMilliseconds = 1000;
  std::array<char, 16384> chunk{};
  while (bytes.size() <= most_bytes) {
    const ssize_t count = read(fd, chunk.data(), chunk.size());
    pollfd readable{fd, POLLIN, 0};
    if (count == 0) break;
    if (count > 0) {
      bytes.append(chunk.data(), size_t(count));
    } else if (errno != EINTR && errno != EAGAIN) {
      return errno;
    } else if (poll(&readable, 1, kPipePatienceMilliseconds) == 0) {
      return ETIMEDOUT;
    }
  }
  return 0;
}

std::string as_plain_text(std::string_view decoded) {
  std::string text;
  for (std::string_view rest = decoded; !rest.empty();) {
    // Joining files leaves byte-order marks in the middle too.
    if (rest.starts_with("\xef\xbb\xbf")) {
      rest.remove_prefix(3);
    } else if (rest.starts_with("\xc2\xa0")) {  // A no-break space, as pasted from a web page.
      text += ' ';
      rest.remove_prefix(2);
    } else if (rest.front() == '\0') {  // It would end a C string unseen.
      text += kReplacementCharacter;
      rest.remove_prefix(1);
    } else {
      text += rest.front() == '\r' ? '\n' : rest.front();
      rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
    }
  }
  return text;
}

}  // namespace

std::vector<std::string> paths_matching(const std::string& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (glob(pattern.c_str(), 0, nullptr, &found) != 0) return {};
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

TextFile read_text_file(const std::string& path, size_t most_bytes) {
  TextFile file;
  file.path = path;
  std::string bytes;
  // Without O_NONBLOCK, opening a named pipe that nobody writes would hang.
  const Fd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (const int cause = fd ? read_bounded(fd.get(), most_bytes, bytes) : errno; cause != 0) {
    file.missing = cause == ENOENT || cause == ENOTDIR;
    file.error = "cannot be read: " + std::generic_category().message(cause);
    return file;
  }
  struct stat status {};
  file.stream = fstat(fd.get(), &status) == 0 && !S_ISREG(status.st_mode);
  if (bytes.size() > most_bytes) {
    file.error = fmt::format("is larger than the limit of {} MiB", most_bytes >> 20);
    return file;
  }
  try {
    file.text = as_plain_text(TextDecoder(StrayBytes::Keep).decode(bytes, true));
  } catch (const Error& error) {
    file.error = error.what();
  }
  return file;
}

}  // namespace tutti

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

#include "base/fd.h"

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

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit_at = [&](size_t i) {
    return char32_t(uint8_t(bytes[i + int(!big_endian)]) << 8 |
                    uint8_t(bytes[i + int(big_endian)]));
  };
  std::string text;
  for (size_t i = 0; i + 1 < bytes.size(); i += 2) {
    char32_t code = unit_at(i);
    if ((code & 0xfc00) == 0xd800 && i + 3 < bytes.size()) {
      i += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(i) & 0x3ff));
    }
    text += as_utf8(code);
  }
  return text;
}

std::string as_plain_text(std::string bytes) {
  const bool big_endian = bytes.starts_with("\xfe\xff");
  if (big_endian || bytes.starts_with("\xff\xfe")) bytes = from_utf16(bytes, big_endian);
  std::string text;
  for (std::string_view rest = bytes; !rest.empty();) {
    // Joining files leaves byte-order marks in the middle too.
    if (rest.starts_with("\xef\xbb\xbf")) {
      rest.remove_prefix(3);
    } else if (rest.starts_with("\xc2\xa0")) {  // A no-break space, as pasted from a web page.
      text += ' ';
      rest.remove_prefix(2);
    } else {
      text += rest.front() == '\r' ? '\n' : rest.front();
      rest.remove_prefix(rest.starts_with("\r\n") ? 2 : 1);
    }
  }
  return text;
}

}  // namespace

std::string as_utf8(char32_t code) {
  constexpr std::array<unsigned, 4> kLeadBits = {0x00, 0xc0, 0xe0, 0xf0};
  const int trailing = int(code >= 0x80) + int(code >= 0x800) + int(code >= 0x10000);
  std::string text(1, char(kLeadBits[trailing] | (code >> (6 * trailing))));
  for (int i = trailing - 1; i >= 0; --i) text += char(0x80 | ((code >> (6 * i)) & 0x3f));
  return text;
}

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
  } else if (std::string text = as_plain_text(bytes); text.find('\0') != std::string::npos) {
    file.error = "is not text, as it holds zero bytes; save it as UTF-8";
  } else {
    file.text = std::move(text);
  }
  return file;
}

}  // namespace tutti

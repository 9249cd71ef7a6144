#include "common/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "base/settings_forms.h"
#include "common/input_error.h"

namespace tutti::cli {
namespace {

bool write_whole(const std::string& path, const char* mode, std::string_view contents) {
  std::FILE* file = std::fopen(path.c_str(), mode);
  if (file == nullptr) return false;
  const bool written = std::fwrite(contents.data(), 1, contents.size(), file) == contents.size();
  return std::fclose(file) == 0 && written;
}

}  // namespace

std::string one_line(std::string_view text) {
  std::string line(text);
  std::replace_if(
      line.begin(), line.end(), [](unsigned char c) { return c < ' ' || c == 0x7f; }, ' ');
  return line;
}

void print_error(std::string_view subcommand, std::string_view message) {
  std::fflush(stdout);
  const std::string line =
      fmt::format("tutti{}{}: {}\n", subcommand.empty() ? "" : " ", subcommand, one_line(message));
  std::fputs(line.c_str(), stderr);
}

void require_replaceable(const std::string& path, std::string_view kind,
                         std::initializer_list<std::string_view> starts) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_size == 0) return;
  std::string head(std::ranges::max(starts, {}, &std::string_view::size).size(), '\0');
  (std::ifstream(path) >> std::ws).read(head.data(), std::ssize(head));
  for (const std::string_view start : starts) {
    if (upper_case(head).starts_with(upper_case(start))) return;
  }
  refuse(
      "will not overwrite {}, which is not {}; name another file for the output, or remove that "
      "one",
      path, kind);
}

void write_file(const std::string& path, std::string_view contents) {
  struct stat status {};
  // Renaming would replace a link, a pipe or a device instead of writing through it.
  const bool in_place = lstat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode);
  const std::string draft = fmt::format("{}.{}.tmp", path, getpid());
  if (in_place ? write_whole(path, "w", contents)
               : write_whole(draft, "wx", contents) && rename(draft.c_str(), path.c_str()) == 0) {
    return;
  }
  const std::string reason = std::generic_category().message(errno);
  if (!in_place) unlink(draft.c_str());
  refuse("cannot write {}: {}; name a file in a folder that you can write to", path, reason);
}

}  // namespace tutti::cli

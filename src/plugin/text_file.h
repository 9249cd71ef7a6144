// Reads a configuration file, however an editor saved it.
#pragma once

#include <string>
#include <vector>

namespace tutti {

inline constexpr size_t kMaxConfigBytes = 1 << 20;
inline constexpr size_t kMaxConfigEntries = 10'000;

struct TextFile {
  std::string path;
  std::string text;   // UTF-8, but for any stray bytes, with \n line ends and no byte-order mark.
  std::string error;  // Why it could not be read, without the path.
  bool missing = false;
  bool stream = false;  // A pipe or device, which gives its text only once.

  bool operator==(const TextFile&) const = default;
};

TextFile read_text_file(const std::string& path, size_t most_bytes = kMaxConfigBytes);

// Something wrong with a configuration file.
struct ConfigProblem {
  enum class Severity { Warning, Error };

  Severity severity;
  std::string path;
  int line;  // 0 where it concerns no one line.
  std::string message;

  bool is_error() const noexcept { return severity == Severity::Error; }
  std::string place() const { return line > 0 ? path + ':' + std::to_string(line) : path; }
  std::string describe() const { return place() + ": " + message; }
};

// Sorted. The pattern is a shell's.
std::vector<std::string> paths_matching(const std::string& pattern);

}  // namespace tutti

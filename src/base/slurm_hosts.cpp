#include "base/slurm_hosts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace tutti {
namespace {

constexpr size_t kMostSlurmHosts = 1 << 16;

void expand_host_pattern(const std::string& pattern, std::vector<std::string>& hosts) {
  const size_t open = pattern.find('[');
  const size_t close = pattern.find(']', open);
  if (close == std::string::npos) return hosts.push_back(pattern);
  for (size_t start = open + 1; start < close;) {
    const size_t end = std::min(pattern.find(',', start), close);
    const std::string range = pattern.substr(start, end - start);
    const size_t dash = range.find('-');
    const unsigned long last = std::strtoul(range.c_str() + (dash + 1), nullptr, 10);
    for (unsigned long number = std::strtoul(range.c_str(), nullptr, 10);
         number <= last && hosts.size() < kMostSlurmHosts; ++number) {
      expand_host_pattern(fmt::format("{}{:0>{}}{}", pattern.substr(0, open), number,
                                      std::min(dash, range.size()), pattern.substr(close + 1)),
                          hosts);
    }
    start = end + 1;
  }
}

}  // namespace

std::vector<std::string> expand_slurm_hosts(std::string_view list) {
  std::vector<std::string> hosts;
  size_t start = 0;
  bool in_brackets = false;
  for (size_t end = 0; end <= list.size(); ++end) {
    const char c = end < list.size() ? list[end] : '\0';
    if (c == '[' || c == ']') in_brackets = c == '[';
    if (c != '\0' && (c != ',' || in_brackets)) continue;
    if (end > start) expand_host_pattern(std::string(list.substr(start, end - start)), hosts);
    start = end + 1;
  }
  return hosts;
}

}  // namespace tutti

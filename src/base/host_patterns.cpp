#include "base/host_patterns.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/settings_forms.h"

namespace tutti {
namespace {

constexpr size_t kMostSlurmHosts = 1 << 16;

struct NumberRange {
  uint64_t first, last;
  size_t width;  // Shorter numbers are written with leading zeros.

  std::string spell(uint64_t number) const { return fmt::format("{:0>{}}", number, width); }
};

struct NumberList {
  size_t open, close;  // Where its brackets are in the pattern.
  std::vector<NumberRange> ranges;
};

std::optional<uint64_t> read_digits(std::string_view text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole ? std::optional(number) : std::nullopt;
}

// Empty unless each item is like "7" or "01-16".
std::vector<NumberRange> read_ranges(std::string_view list) {
  std::vector<NumberRange> ranges;
  for (const std::string_view item : split_list(list)) {
    const std::string_view start = item.substr(0, item.find('-'));
    const auto first = read_digits(start), last = read_digits(item.substr(item.find('-') + 1));
    if (!first || !last) return {};
    ranges.push_back({*first, *last, start.size()});
  }
  return ranges;
}

std::optional<NumberList> find_number_list(std::string_view pattern, size_t from = 0) {
  for (size_t open = from; (open = pattern.find('[', open)) != pattern.npos; ++open) {
    const size_t close = pattern.find(']', open);
    if (close == pattern.npos) break;
    auto ranges = read_ranges(pattern.substr(open + 1, close - open - 1));
    if (!ranges.empty()) return NumberList{open, close, std::move(ranges)};
  }
  return std::nullopt;
}

void expand_host_pattern(std::string_view pattern, std::vector<std::string>& hosts) {
  const auto list = find_number_list(pattern);
  if (!list) {
    hosts.emplace_back(pattern);
    return;
  }
  for (const NumberRange& range : list->ranges) {
    for (uint64_t number = range.first; number <= range.last && hosts.size() < kMostSlurmHosts;
         ++number) {
      expand_host_pattern(fmt::format("{}{}{}", pattern.substr(0, list->open), range.spell(number),
                                      pattern.substr(list->close + 1)),
                          hosts);
    }
  }
}

bool in_number_list(const NumberList& list, std::string_view text) {
  const auto number = read_digits(text);
  return number && std::any_of(list.ranges.begin(), list.ranges.end(), [&](auto& range) {
           return range.first <= *number && *number <= range.last && range.spell(*number) == text;
         });
}

bool shell_matches(std::string_view pattern, std::string_view text) {
  return fnmatch(upper_case(pattern).c_str(), upper_case(text).c_str(), 0) == 0;
}

// Given the prefixes of the name that match so far, by length, gives those that match one more
// part.
template <typename Matches>
std::vector<bool> extend_prefixes(const std::vector<bool>& matched, std::string_view name,
                                  Matches part_matches) {
  std::vector<bool> extended(matched.size());
  for (size_t from = 0; from < matched.size(); ++from) {
    for (size_t to = from; matched[from] && to < matched.size(); ++to) {
      if (!extended[to]) extended[to] = part_matches(name.substr(from, to - from));
    }
  }
  return extended;
}

bool whole_name_matches(std::string_view pattern, std::string_view name) {
  std::vector<bool> matched(name.size() + 1);
  matched[0] = true;
  for (size_t from = 0; const auto list = find_number_list(pattern, from);) {
    from = list->close;
    // Without a dash or a comma, "[12]" is the shell's choice of one character.
    if (pattern.find_first_of("-,", list->open) > list->close) continue;
    const std::string_view before = pattern.substr(0, list->open);
    matched =
        extend_prefixes(matched, name, [&](auto part) { return shell_matches(before, part); });
    matched =
        extend_prefixes(matched, name, [&](auto part) { return in_number_list(*list, part); });
    pattern.remove_prefix(list->close + 1);
    from = 0;
  }
  for (size_t length = 0; length < matched.size(); ++length) {
    if (matched[length] && shell_matches(pattern, name.substr(length))) return true;
  }
  return false;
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
    if (end > start) expand_host_pattern(list.substr(start, end - start), hosts);
    start = end + 1;
  }
  return hosts;
}

bool host_matches(std::string_view pattern, std::string_view host) {
  return whole_name_matches(pattern, host) ||
         whole_name_matches(pattern, host.substr(0, host.find('.')));
}

}  // namespace tutti

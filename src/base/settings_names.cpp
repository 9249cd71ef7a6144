#include "base/settings_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace tutti {
namespace {

// Counts insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> older(to.size() + 1), previous(to.size() + 1), row(to.size() + 1);
  std::iota(previous.begin(), previous.end(), 0);
  for (size_t i = 1; i <= from.size(); ++i) {
    row[0] = i;
    for (size_t j = 1; j <= to.size(); ++j) {
      const size_t replacement = previous[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, replacement});
      const bool swapped = i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1];
      if (swapped) row[j] = std::min(row[j], older[j - 2] + 1);
    }
    older.swap(previous);
    previous.swap(row);
  }
  return previous.back();
}

// The same bit stands for both cases of a letter. An edit flips two bits at most.
uint32_t letters_of(std::string_view word) noexcept {
  uint32_t letters = 0;
  for (const char each : word) letters |= 1U << (each & 31);
  return letters;
}

std::string nearest_within(std::string_view word, std::span<const std::string_view> candidates,
                           size_t most_edits) {
  const std::string wanted = upper_case(word);
  const uint32_t letters = letters_of(word);
  std::string_view nearest;
  size_t to_beat = most_edits + 1;
  for (const std::string_view candidate : candidates) {
    const auto sizes = std::minmax({wanted.size(), candidate.size()});
    if (sizes.second - sizes.first >= to_beat) continue;
    // Each new communicator checks every variable of the environment, so this has to be cheap.
    if (size_t(std::popcount(letters ^ letters_of(candidate))) >= 2 * to_beat - 1) continue;
    if (const size_t edits = edit_distance(wanted, upper_case(candidate)); edits < to_beat) {
      to_beat = edits;
      nearest = candidate;
    }
  }
  return std::string(nearest);
}

size_t edits_allowed_in(size_t length) { return std::clamp<size_t>((length + 2) / 4, 1, 3); }

std::vector<std::string_view> names_in_table() {
  std::vector<std::string_view> names;
  for (const SettingRow& row : settings_table()) {
    for (const char* name : row.names()) names.emplace_back(name);
  }
  return names;
}

std::vector<std::string_view> sorted_words(std::string_view name) {
  auto words = split_list(name.substr(name.find('_') + 1), '_');
  std::sort(words.begin(), words.end());
  return words;
}

// For slips such as NCCL_DISABLE_P2P and TUTTI_DEBUG.
std::string setting_with_same_words(std::string_view name) {
  const auto words = sorted_words(name);
  for (const std::string_view candidate : names_in_table()) {
    if (sorted_words(candidate) == words) return std::string(candidate);
  }
  return "";
}

// NCCL_IB_DISABLE for NCCL_IB_ENABLE, and the other way round. Empty if there is none.
std::string opposite_switch(std::string_view name) {
  const size_t last = name.rfind('_') + 1;
  const std::string_view verb = name.substr(last);
  if (verb != "ENABLE" && verb != "DISABLE") return "";
  std::string opposite =
      fmt::format("{}{}", name.substr(0, last), verb == "ENABLE" ? "DISABLE" : "ENABLE");
  const auto others = names_without_effect();
  if (std::find(others.begin(), others.end(), opposite) != others.end()) return opposite;
  return setting_with_same_words(opposite);
}

// NCCL_DEBUG for NCCL_DEBUG_LEVEL, which says what the setting takes. Empty if there is none.
std::string setting_that_takes_a_level(std::string_view name) {
  if (!name.ends_with("_LEVEL")) return "";
  const SettingRow* row = find_setting(setting_with_same_words(name.substr(0, name.rfind('_'))));
  return row != nullptr && row->form.type == SettingForm::Type::Choice ? row->name : "";
}

// Two edits are few in a long name, but they make another word of a short one: NVLS is not NVTX.
bool is_a_slip_for(std::string_view name, std::string_view meant) {
  const auto ours = split_list(name, '_'), theirs = split_list(meant, '_');
  size_t allowed = 0;
  for (const std::string_view word : theirs) {
    if (std::find(ours.begin(), ours.end(), word) == ours.end())
      allowed += edits_allowed_in(word.size());
  }
  return allowed == 0 || edit_distance(name, meant) <= allowed;
}

bool has_our_prefix(std::string_view name) {
  return name.starts_with("NCCL_") || name.starts_with("TUTTI_");
}

bool suggests_secret(std::string_view name) {
  const std::string upper = upper_case(name);
  for (const char* word : {"SECRET", "PASSW", "TOKEN", "PSK", "_KEY"}) {
    if (upper.find(word) != std::string::npos) return true;
  }
  return find_setting(name) == nullptr && nearest_setting_name(name) == "TUTTI_SECRET";
}

}  // namespace

std::string nearest_word(std::string_view word, std::span<const std::string_view> candidates) {
  return nearest_within(word, candidates, edits_allowed_in(word.size()));
}

std::string nearest_setting_name(std::string_view name) {
  const std::string upper = upper_case(name);
  const auto names = names_in_table();
  if (!has_our_prefix(upper)) return nearest_within(name, names, 1);
  if (auto same = setting_with_same_words(upper); !same.empty()) return same;
  if (auto opposite = opposite_switch(upper); !opposite.empty()) return opposite;
  if (auto shorter = setting_that_takes_a_level(upper); !shorter.empty()) return shorter;
  // Scripts and plugins make up NCCL_ names freely, so only a near miss counts as a mistake.
  const size_t most_edits = std::min<size_t>(edits_allowed_in(name.size() - name.find('_') - 1),
                                             upper.starts_with("NCCL_") ? 2 : 3);
  if (auto near = nearest_within(name, names, 1); !near.empty()) return near;
  if (auto near = nearest_within(name, names_without_effect(), 1); !near.empty()) return near;
  const std::string near = nearest_within(name, names, most_edits);
  return is_a_slip_for(upper, near) ? near : "";
}

NameKind classify_name(std::string_view name) {
  if (find_setting(name) != nullptr) return NameKind::Setting;
  if (name.starts_with("TUTTI_TEST_")) return NameKind::Unrelated;
  if (name.starts_with("TUTTI_")) return NameKind::Misspelt;
  const auto others = names_without_effect();
  if (std::find(others.begin(), others.end(), name) != others.end()) return NameKind::NoEffect;
  if (in_family_without_effect(name)) return NameKind::NoEffect;
  const bool ours = has_our_prefix(name);
  // RCCL_, HCCL_, CCL_ and the like belong to other libraries.
  if (!ours && name.substr(0, name.find('_')).ends_with("CCL")) return NameKind::Unrelated;
  if (!nearest_setting_name(name).empty()) return NameKind::Misspelt;
  return ours ? NameKind::Unknown : NameKind::Unrelated;
}

std::string printable_value(std::string_view name, std::string_view value) {
  constexpr size_t kMostShown = 300;
  if (suggests_secret(name)) return "(hidden)";
  std::string shown(value.substr(0, kMostShown));
  std::replace_if(
      shown.begin(), shown.end(), [](unsigned char byte) { return byte < ' '; }, ' ');
  return value.size() > kMostShown ? shown + "..." : shown;
}

std::string describe_bad_value(const SettingRow& row, std::string_view name,
                               std::string_view text) {
  if (text.size() > kMaxSettingBytes) {
    return fmt::format("{} is too long; use {}", name, describe_form(row.form));
  }
  const std::string nearest = nearest_word(text, split_list(row.form.choices));
  return fmt::format("{}={} is not valid{}; use {}", name, printable_value(name, text),
                     nearest.empty() ? "" : fmt::format(" (did you mean {}?)", nearest),
                     describe_form(row.form));
}

std::string describe_bad_name(std::string_view name, std::string_view text) {
  std::string nearest = nearest_setting_name(name);
  const auto flag = parse_setting({SettingForm::Type::Flag}, text);
  if (flag && !nearest.empty() && nearest == opposite_switch(upper_case(name))) {
    nearest += flag->number == 0 ? "=1" : "=0";
  }
  return fmt::format(
      "{}={} is not a known setting; {}", name, printable_value(name, text),
      nearest.empty() ? "`tutti config` lists them all" : fmt::format("did you mean {}?", nearest));
}

}  // namespace tutti

#include "toml_config/snapshot.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <tuple>

#include "base/host_patterns.h"
#include "base/settings_names.h"
#include "toml_config/validation.h"

namespace tutti::config {
namespace {

using Winners = std::map<std::string, const Entry*>;

std::string_view current_name(std::string_view name) noexcept {
  const SettingRow* row = find_setting(name);
  return row != nullptr ? row->name : name;
}

bool is_set(const char* name) noexcept {
  const char* text = name != nullptr ? getenv(name) : nullptr;
  return text != nullptr && *text != '\0';
}

bool passes_checks(const Entry& entry, Problems& problems) {
  const SettingRow* row = find_setting(entry.name);
  if (row != nullptr && row->scope == SettingScope::Loader) {
    problems.push_back(entry.problem(ConfigProblem::Severity::Error,
                                     entry.name + " is read before this file; set it in the "
                                                  "environment or in ~/.nccl.conf"));
    return false;
  }
  // A doubtful name is still passed on, since a later NCCL may know it.
  if (problems.size() < kMaxProblems) {
    if (const auto problem = check_name(entry)) problems.push_back(*problem);
  }
  return entry.text.find("${") != std::string::npos ||
         checked_value(entry, entry.text, problems).has_value();
}

Document checked_document(const TextFile& file, Problems& all_problems) {
  Problems problems;
  Document document = parse_document(file, problems);
  std::erase_if(document.entries,
                [&](const Entry& entry) { return !passes_checks(entry, problems); });
  all_problems.insert(all_problems.end(), problems.begin(), problems.end());
  return document;
}

// A variable of some other library has no effect here, unless a value refers to it.
void warn_of_unused_names(const std::vector<Document>& documents, Problems& problems) {
  std::set<std::string_view> referenced;
  for (const Document& document : documents) {
    for (const Entry& entry : document.entries) {
      for (const auto part : split_list(entry.text, '{')) {
        referenced.insert(part.substr(0, part.find_first_of(":}")));
      }
    }
  }
  for (const Document& document : documents) {
    for (const Entry& entry : document.entries) {
      if (problems.size() >= kMaxProblems) return;
      const bool is_read = entry.name.starts_with("NCCL_") || entry.name.starts_with("RCCL_") ||
                           entry.name.starts_with("TUTTI_") || referenced.contains(entry.name);
      if (is_read || check_name(entry)) continue;
      problems.push_back(entry.problem(
          ConfigProblem::Severity::Warning,
          entry.name + " is not a setting, and no value refers to it; for another library, set it "
                       "in the environment"));
    }
  }
}

// Plain entries, then those for this host, then each profile's in the order asked for.
std::vector<const Entry*> applicable_weakest_first(const Document& document,
                                                   const Context& context) {
  std::vector<const Entry*> entries;
  const auto add_profile = [&](const std::string& profile) {
    for (const bool by_host : {false, true}) {
      for (const Entry& entry : document.entries) {
        const Section& section = entry.section;
        if (section.profile != profile || section.host_pattern.empty() == by_host) continue;
        if (!by_host || host_matches(section.host_pattern, context.host)) entries.push_back(&entry);
      }
    }
  };
  add_profile("");
  for (const std::string& profile : context.profiles) add_profile(profile);
  return entries;
}

Winners choose_winners(const std::vector<Document>& documents, const Context& context) {
  Winners winners;
  for (const Document& document : documents) {
    for (const Entry* entry : applicable_weakest_first(document, context)) {
      const Entry*& winner = winners[std::string(current_name(entry->name))];
      // A lock yields only to a more specific lock of the same file.
      const bool stays = winner != nullptr && winner->section.locked &&
                         (!entry->section.locked || entry->path != winner->path);
      if (!stays) winner = entry;
    }
  }
  return winners;
}

const Entry* winner_for(const Winners& winners, const std::string& name) {
  const auto found = winners.find(std::string(current_name(name)));
  return found == winners.end() ? nullptr : found->second;
}

void check_chosen_profiles(const std::vector<Document>& documents, const Context& context,
                           Problems& problems) {
  std::vector<std::string_view> defined;
  for (const Document& document : documents) {
    defined.insert(defined.end(), document.profiles.begin(), document.profiles.end());
  }
  for (const std::string& profile : context.profiles) {
    if (std::find(defined.begin(), defined.end(), profile) != defined.end()) continue;
    const std::string nearest = nearest_word(profile, defined);
    problems.push_back({ConfigProblem::Severity::Error, "TUTTI_PROFILE", 0,
                        fmt::format("no file has a section [profile.{}]{}", profile,
                                    nearest.empty() ? "" : "; did you mean " + nearest + '?')});
  }
}

void warn_if_lock_overrules(const Entry& lock, const std::string& text, const Context& context,
                            Problems& problems) {
  const auto outside = context.environment.find(lock.name);
  if (outside == context.environment.end() || outside->second.empty()) return;
  Problems irrelevant;
  if (checked_value(lock, outside->second, irrelevant) == text) return;
  problems.push_back(lock.problem(
      ConfigProblem::Severity::Warning,
      fmt::format("{} is locked to \"{}\", so the environment's {} is ignored", lock.name,
                  printable_value(lock.name, text), printable_value(lock.name, outside->second))));
}

void sort_and_limit(Problems& problems) {
  const auto key = [](const ConfigProblem& problem) {
    return std::tie(problem.path, problem.line, problem.message);
  };
  std::sort(problems.begin(), problems.end(),
            [&](const auto& left, const auto& right) { return key(left) < key(right); });
  const auto same = [&](const auto& left, const auto& right) { return key(left) == key(right); };
  problems.erase(std::unique(problems.begin(), problems.end(), same), problems.end());
  if (problems.size() <= kMaxProblems) return;
  std::stable_partition(problems.begin(), problems.end(), std::mem_fn(&ConfigProblem::is_error));
  problems.resize(kMaxProblems);
}

}  // namespace

const Value* Snapshot::deciding_value(const char* name) const noexcept {
  const auto found = values.find(current_name(name));
  if (found == values.end()) return nullptr;
  const Value& value = found->second;
  if (value.locked) return &value;
  // The environment wins under any name of a setting.
  const SettingRow* row = find_setting(name);
  const bool overridden = row != nullptr
                              ? is_set(row->name) || std::ranges::any_of(row->older_names, is_set)
                              : is_set(name);
  return overridden || value.name != name ? nullptr : &value;
}

const char* Snapshot::value_of(const char* name) const noexcept {
  const Value* value = deciding_value(name);
  if (value == nullptr) return getenv(name);
  return value->text.empty() ? nullptr : value->text.c_str();
}

Snapshot resolve(std::span<const TextFile> files, const Context& context) {
  Snapshot snapshot;
  Problems& problems = snapshot.problems;
  std::vector<Document> documents;
  for (const TextFile& file : files) documents.push_back(checked_document(file, problems));
  warn_of_unused_names(documents, problems);
  check_chosen_profiles(documents, context, problems);

  const Winners winners = choose_winners(documents, context);
  Substituter substituter([&](const std::string& name) { return winner_for(winners, name); },
                          context.environment, problems);
  for (const auto& [name, entry] : winners) {
    const std::string text = substituter.value_of(*entry).value_or("");
    const bool locked = entry->section.locked;
    if (locked) warn_if_lock_overrules(*entry, text, context, problems);
    const auto origin = fmt::format("{}:{}{}", entry->path, entry->line, locked ? " (locked)" : "");
    snapshot.values[name] = {entry->name, text, origin, locked};
    snapshot.names += entry->name + ',';
  }
  sort_and_limit(problems);
  return snapshot;
}

Problems check_all_sections(const TextFile& file, const Context& context) {
  Problems problems;
  const std::vector<Document> documents = {checked_document(file, problems)};
  warn_of_unused_names(documents, problems);

  std::map<std::pair<std::string, std::string>, Winners> sections;
  for (const Entry& entry : documents[0].entries) {
    const Section& section = entry.section;
    sections[{section.profile, section.host_pattern}][std::string(current_name(entry.name))] =
        &entry;
  }
  for (const auto& section : sections) {
    const auto find_entry = [&](const std::string& name) -> const Entry* {
      const auto& [profile, hosts] = section.first;
      for (const auto& outer : {section.first, {profile, ""}, {"", hosts}, {"", ""}}) {
        const auto found = sections.find(outer);
        if (found == sections.end()) continue;
        if (const Entry* entry = winner_for(found->second, name)) return entry;
      }
      return nullptr;
    };
    Substituter substituter(find_entry, context.environment, problems);
    for (const auto& winner : section.second) substituter.value_of(*winner.second);
    if (problems.size() > 2 * kMaxProblems) sort_and_limit(problems);
  }
  sort_and_limit(problems);
  return problems;
}

}  // namespace tutti::config

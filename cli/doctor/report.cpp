#include "doctor/report.h"

#include <algorithm>
#include <array>

namespace tutti::cli::doctor {

const char* status_name(Status status) {
  return std::array{"ok", "note", "problem"}.at(size_t(status));
}

std::string Host::label() const { return fmt::format("{} (rank {})", name, ranks.front()); }

void Report::add(Check check) {
  const auto same = std::find_if(checks.begin(), checks.end(), [&](const Check& other) {
    return other.status == check.status && other.topic == check.topic &&
           other.message == check.message;
  });
  if (same == checks.end()) return checks.push_back(std::move(check));
  same->hosts.insert(same->hosts.end(), check.hosts.begin(), check.hosts.end());
}

void Report::add_host_checks(int host, Checks found) {
  for (Check& check : found) {
    check.hosts = {host};
    add(std::move(check));
  }
}

std::string Report::list_hosts(const std::vector<int>& chosen) const {
  std::vector<std::string> labels;
  labels.reserve(chosen.size());
  for (const int host : chosen) labels.push_back(hosts[size_t(host)].label());
  return list_words(labels);
}

size_t Report::count(Status status) const {
  return size_t(std::count_if(checks.begin(), checks.end(),
                              [&](const Check& check) { return check.status == status; }));
}

std::string list_words(const std::vector<std::string>& words) {
  constexpr size_t kMostListed = 8;
  std::string list;
  for (size_t index = 0; index < std::min(words.size(), kMostListed); ++index) {
    list += (index == 0 ? "" : ", ") + words[index];
  }
  if (words.size() > kMostListed) list += fmt::format(" and {} more", words.size() - kMostListed);
  return list;
}

Json facts_as_json(const Facts& facts) { return Json::object({facts.begin(), facts.end()}); }

}  // namespace tutti::cli::doctor

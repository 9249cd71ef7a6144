#include "doctor/coordinator.h"

#include "doctor/agent.h"
#include "doctor/differences.h"
#include "doctor/examination.h"

namespace tutti::cli::doctor {
namespace {

// Other load can make a path seem slow, but never fast. So a slow one gets more, longer tries.
constexpr int kRetries = 3;
constexpr double kRetryStretch = 2;

template <typename Predicate>
std::vector<size_t> paths_where(const std::vector<Path>& paths, Predicate is_chosen) {
  std::vector<size_t> chosen;
  for (size_t index = 0; index < paths.size(); ++index) {
    if (paths[index].error.empty() && is_chosen(paths[index])) chosen.push_back(index);
  }
  return chosen;
}

}  // namespace

template <typename Action>
void Coordinator::unless_lost(int host, Action action) {
  Host& target = report_.hosts[size_t(host)];
  if (target.is_lost) return;
  try {
    action(roll_.attendees.at(target.ranks.front()).channel);
  } catch (const Error& error) {
    target.is_lost = true;
    report_.add({Status::Problem,
                 "unreachable",
                 fmt::format("it arrived, but then stopped answering ({})", error.what()),
                 "read its output, and check the host and its link",
                 {host}});
  }
}

void Coordinator::order(int host, const Json& message) {
  unless_lost(host, [&](const Channel& channel) {
    channel.send(message, deadline_in(options_.timeout_seconds));
  });
}

Json Coordinator::answer_of(int host, Moment deadline) {
  Json answer;
  unless_lost(host, [&](const Channel& channel) { answer = channel.receive(deadline); });
  return answer;
}

const Report& Coordinator::investigate() {
  report_.absent_ranks = roll_.absent_ranks;
  for (const Check& complaint : roll_.complaints) report_.add(complaint);
  group_into_hosts();
  examine_hosts();
  if (host_count() > 1) {
    report_.add({Status::Note, "all_reduce",
                 "each host ran its own, and between hosts only plain TCP is measured; for one "
                 "over all hosts, run tutti bench under the same launcher"});
    connect_hosts();
    measure_paths();
  }
  return report_;
}

void Coordinator::group_into_hosts() {
  std::map<std::string, int> places;
  std::vector<Witness> processes;
  for (const auto& [rank, attendee] : roll_.attendees) {
    const Json& card = attendee.card;
    const int host =
        places.emplace(card["host_key"].text().value_or(""), host_count()).first->second;
    if (host == host_count()) report_.hosts.push_back({card["host"].text().value_or(""), {}});
    report_.hosts[size_t(host)].ranks.push_back(rank);
    processes.push_back({host, rank, facts_from_json(card["settings"])});
  }
  for (const Check& check : compare_settings(processes)) report_.add(check);
}

void Coordinator::examine_hosts() {
  const Json examine = Json::object({{"do", "examine"}});
  for (int host = 0; host < host_count(); ++host) order(host, examine);
  // The driver and the all-reduce each get the timeout.
  const Moment deadline = deadline_in(2 * options_.timeout_seconds + kTransferPatienceSeconds);
  std::vector<Witness> examined;
  for (int host = 0; host < host_count(); ++host) {
    const Json answer = answer_of(host, deadline);
    Host& target = report_.hosts[size_t(host)];
    target.facts = facts_from_json(answer["facts"]);
    addresses_.push_back(answer["addresses"]);
    report_.add_host_checks(host, checks_from_json(answer["checks"]));
    if (!target.is_lost) examined.push_back({host, target.ranks.front(), target.facts});
  }
  for (const Check& check : compare_versions(examined)) report_.add(check);
}

void Coordinator::connect_hosts() {
  report_.paths = plan_paths(host_count(), options_.rounds);
  std::erase_if(report_.paths, [&](const Path& path) {
    return report_.hosts[size_t(path.from)].is_lost || report_.hosts[size_t(path.to)].is_lost;
  });
  std::map<int, std::vector<Path*>> outward;
  for (Path& path : report_.paths) outward[path.from].push_back(&path);

  const double seconds = std::min(options_.wait_seconds, kTransferPatienceSeconds + 1);
  for (const auto& [host, paths] : outward) {
    Json::Array callees;
    for (const Path* path : paths) {
      callees.push_back(
          Json::object({{"host", path->to}, {"addresses", addresses_[size_t(path->to)]}}));
    }
    order(host, Json::object({{"do", "connect"},
                              {"host", host},
                              {"callees", callees},
                              {"callers", paths.size()},
                              {"seconds", seconds}}));
  }
  const Moment deadline = deadline_in(seconds + options_.timeout_seconds);
  for (const auto& [host, paths] : outward) {
    const Json answer = answer_of(host, deadline);
    Json::Array outcomes = answer["callees"].items();
    outcomes.resize(paths.size());
    for (size_t index = 0; index < paths.size(); ++index) {
      paths[index]->address = outcomes[index]["address"].text().value_or("");
      if (!paths[index]->address.empty()) continue;
      paths[index]->error = outcomes[index]["error"].text().value_or("no answer");
    }
  }
}

void Coordinator::measure_paths() {
  const std::vector<Path>& paths = report_.paths;
  // Each host has at most 2 * rounds paths, so packing in order needs fewer rounds than this.
  const auto most_rounds = 4 * size_t(options_.rounds);
  const auto measure_where = [&](auto is_chosen, double seconds) {
    for (const Round& round : pack_rounds(paths, paths_where(paths, is_chosen), most_rounds)) {
      measure(round, seconds);
    }
  };
  measure_where([](const Path&) { return true; }, options_.transfer_seconds);
  // Retries meet less traffic, so they have no say in what is usual.
  const RateStandard standard{usual_rate(paths), options_.least_rate};
  for (int retry = 0; retry < kRetries; ++retry) {
    measure_where([&](const Path& path) { return standard.is_missed_by(path); },
                  options_.transfer_seconds * kRetryStretch);
  }
  for (const Check& check : judge_paths(report_, standard)) report_.add(check);
}

void Coordinator::measure(const Round& round, double seconds) {
  std::vector<Path*> running;
  for (const size_t index : round) {
    Path& path = report_.paths[index];
    if (report_.hosts[size_t(path.from)].is_lost || report_.hosts[size_t(path.to)].is_lost)
      continue;
    order(path.to, Json::object({{"do", "receive"}, {"peer", path.from}, {"seconds", seconds}}));
    order(path.from, Json::object({{"do", "send"}, {"peer", path.to}, {"seconds", seconds}}));
    running.push_back(&path);
  }
  const Moment deadline = deadline_in(seconds + 2 * kTransferPatienceSeconds);
  for (Path* path : running) {
    const Json received = answer_of(path->to, deadline);
    const Json sent = answer_of(path->from, deadline);
    const std::optional<double> rate = received["rate"].number();
    const std::optional<double> latency = sent["latency"].number();
    if (rate && latency) {
      path->latency_seconds = path->rate ? std::min(*latency, path->latency_seconds) : *latency;
      path->rate = std::max(*rate, path->rate.value_or(0));
    } else {
      path->error = received["error"].text().value_or(sent["error"].text().value_or("no answer"));
    }
  }
}

void Coordinator::dismiss(Exit verdict) const {
  const Json finish = Json::object({{"do", "finish"}, {"status", int(verdict)}});
  const Moment deadline = deadline_in(kTransferPatienceSeconds);
  for (const auto& [rank, attendee] : roll_.attendees) {
    try {
      attendee.channel.send(finish, deadline);
    } catch (const Error&) {
      continue;  // It is gone, and needs no verdict.
    }
  }
}

}  // namespace tutti::cli::doctor

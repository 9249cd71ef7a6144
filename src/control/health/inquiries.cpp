#include "control/health/inquiries.h"

namespace tutti {
namespace {

constexpr double kShortestProbePauseSeconds = 1;
constexpr double kLongestProbePauseSeconds = 8;
// Any process can speak for its whole host. More are asked if the first is slow to.
constexpr double kFirstProcessSeconds = 0.15;
constexpr size_t kMaxProcessesAsked = 8;
constexpr double kSilentHostAfterSeconds = 0.8;
constexpr size_t kMaxOpenQuestions = 48;
constexpr double kKeepCensusSeconds = 5;

}  // namespace

Inquiries::Inquiries(Hub& hub, const Roster& roster, HostBlock& block, Neighbours& neighbours,
                     int own_leader, Origin origin)
    : hub_(hub),
      roster_(roster),
      block_(block),
      neighbours_(neighbours),
      own_leader_(own_leader),
      origin_(origin) {}

Inquiries::~Inquiries() {
  for (const auto& [rank, question] : probes_) question.link->close();
  end_census();
}

Inquiries::Question Inquiries::ask(int rank,
                                   const std::function<void(CommunicatorReport&)>& on_answer,
                                   Link::OnEnd on_end) {
  const Card& card = roster_.card(rank);
  const auto link = hub_.dial(card.endpoint, origin_);
  link->send(wire::AskHost{{roster_.id, card.member.host_key}});
  link->listen(
      [this, on_answer, self = link.get()](wire::Message& message, const SharedFd& /*fd*/) {
        self->close();
        auto* answer = std::get_if<CommunicatorReport>(&message);
        if (answer == nullptr) return;
        wire::News news;
        news.fault = answer->fault;
        for (const RankReport& each : answer->ranks) {
          news.changes.push_back({each.rank, each.standing, each.tally});
        }
        neighbours_.learn(news);
        if (on_answer) on_answer(*answer);
      },
      std::move(on_end));
  return {link, ControlClock::now()};
}

void Inquiries::probe(int rank) {
  if (roster_.same_host(rank, own_leader_) || block_.standing(rank).gone()) return;
  double pause = kShortestProbePauseSeconds;
  if (const auto found = probes_.find(rank); found != probes_.end()) {
    const Question& last = found->second;
    const double age = seconds_since(last.asked_at);
    if (!last.link->closed() || age < last.pause_seconds) return;
    if (age < 2 * last.pause_seconds) {
      pause = std::min(2 * last.pause_seconds, kLongestProbePauseSeconds);
    }
  }
  Question& question = probes_[rank] = ask(rank, nullptr, [this, rank](const LinkEnd& end) {
    neighbours_.lose_contact(rank, {Presence::Gone}, end);
  });
  question.pause_seconds = pause;
}

bool Inquiries::take_census(Moment not_before) {
  if (!census_began_ || (*census_began_ < not_before && census_is_complete_)) begin_census();
  advance_census();
  return census_is_complete_ && *census_began_ >= not_before;
}

void Inquiries::begin_census() {
  end_census();
  census_began_ = ControlClock::now();
  std::map<uint64_t, Host> hosts;
  for (const int rank : roster_.site_leaders()) {
    if (roster_.same_host(rank, own_leader_) || block_.standing(rank).gone()) continue;
    hosts[roster_.member(rank).host_key].processes.push_back(rank);
  }
  for (auto& [key, host] : hosts) {
    // Sites that all ask at once spread their questions over a host's processes.
    auto& ranks = host.processes;
    std::rotate(ranks.begin(), ranks.begin() + own_leader_ % ptrdiff_t(ranks.size()), ranks.end());
    ranks.resize(std::min(ranks.size(), kMaxProcessesAsked));
    hosts_.push_back(std::move(host));
  }
}

void Inquiries::advance_census() {
  open_questions_.remove_if([this](const Question& question) {
    const bool in_the_way = open_questions_.size() >= kMaxOpenQuestions &&
                            seconds_since(question.asked_at) > kSilentHostAfterSeconds;
    if (in_the_way) question.link->close();
    return question.link->closed();
  });
  census_is_complete_ = true;
  for (Host& host : hosts_) {
    if (host.answered) continue;
    const double waited = seconds_since(host.asked_at);
    const bool widens = host.asked > 1 || (host.asked == 1 && waited > kFirstProcessSeconds);
    const size_t wanted = widens ? host.processes.size() : 1;
    while (host.asked < wanted && open_questions_.size() < kMaxOpenQuestions) {
      const auto on_answer = [this, &host](CommunicatorReport& answer) {
        host.answered = true;
        enter(answer);
        advance_census();
      };
      const int rank = host.processes[host.asked++];
      open_questions_.push_back(ask(rank, on_answer, [this, rank](const LinkEnd& end) {
        if (end.cause == LinkEnd::Cause::Refused)
          neighbours_.lose_contact(rank, {Presence::Gone}, end);
      }));
      host.asked_at = ControlClock::now();
    }
    if (host.asked < host.processes.size() ||
        seconds_since(host.asked_at) < kSilentHostAfterSeconds) {
      census_is_complete_ = false;
    }
  }
}

void Inquiries::enter(CommunicatorReport& answer) {
  for (RankReport& each : answer.ranks) {
    if (each.first_hand && roster_.has(each.rank)) answers_[each.rank] = std::move(each);
  }
}

void Inquiries::end_census() noexcept {
  for (const Question& question : open_questions_) question.link->close();
  open_questions_.clear();
  hosts_.clear();
  answers_.clear();
  census_began_.reset();
}

RankReport Inquiries::report_on(int rank) const {
  const auto answer = answers_.find(rank);
  return answer != answers_.end() ? answer->second : block_.report_on(roster_, rank, 0);
}

void Inquiries::on_tick() {
  if (!census_began_) return;
  advance_census();
  if (census_is_complete_ && seconds_since(*census_began_) > kKeepCensusSeconds) {
    // The last host may have been asked only just now.
    const auto is_recent = [](const Host& host) {
      return seconds_since(host.asked_at) < kKeepCensusSeconds;
    };
    if (std::none_of(hosts_.begin(), hosts_.end(), is_recent)) end_census();
  }
}

}  // namespace tutti

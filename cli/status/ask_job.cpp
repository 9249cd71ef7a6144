#include <set>

#include "common/input_error.h"
#include "control/process/hub.h"
#include "status/evidence.h"
#include "status/notices.h"

namespace tutti::cli::status {
namespace {

constexpr size_t kMaxProcessesAskedAtOnce = 128;
// The whole inquiry ends after so many timeouts, however many processes are silent.
constexpr double kTimeoutsInAll = 10;

// Asks each process that it hears of, once. It lives on the control thread's callbacks.
class Crawl {
 public:
  Crawl(Hub& hub, double timeout_seconds, const wire::AskStatus& question, bool asks_peers,
        Evidence& evidence)
      : hub_(hub),
        timeout_seconds_(timeout_seconds),
        question_(question),
        asks_peers_(asks_peers),
        evidence_(evidence) {}

  void run(const std::vector<Notice>& notices) {
    ControlLock lock = lock_control();
    start_from(notices);
    for (const Moment start = ControlClock::now();
         seconds_since(start) < kTimeoutsInAll * timeout_seconds_;) {
      give_up_on_older_than(timeout_seconds_);
      for (; !unasked_.empty() && open_.size() < kMaxProcessesAskedAtOnce; unasked_.pop_front()) {
        ask(cards_.at(unasked_.front()));
      }
      if (open_.empty()) break;
      changed_.wait_for(lock, kControlTick);
    }
    give_up_on_older_than(0);
    if (!unasked_.empty()) {
      evidence_.warnings.push_back(
          fmt::format("time ran out before {} processes were asked", unasked_.size()));
    }
    for (const Notice& notice : notices) {
      if (!answered_.contains(notice.status.report.process.process_key)) {
        evidence_.testimonies.push_back({"", notice.status.report});
      }
    }
  }

 private:
  struct Question {
    std::shared_ptr<Link> link;
    Member process;
    Moment asked_at;
  };

  void start_from(const std::vector<Notice>& notices) {
    for (const Notice& notice : notices) {
      hear_of(notice.status.contacts);
      if (shares_our_network(notice.pid)) near_hosts_.insert(notice.status.report.process.host_key);
    }
    for (const Notice& notice : notices) {
      if (!notice.is_stopped) continue;
      std::erase(unasked_, notice.status.report.process.process_key);
      evidence_.silences.push_back({notice.status.report.process, Silence::Cause::Stopped, ""});
    }
  }

  void hear_of(const std::vector<Card>& contacts) {
    for (const Card& card : contacts) {
      if (!asks_peers_ && &card != contacts.data()) break;
      const auto [known, is_new] = cards_.try_emplace(card.member.process_key, card);
      if (is_new) unasked_.push_back(known->first);
      // A communicator on one host lists no address, but another of the process may.
      auto& addresses = known->second.endpoint.addresses;
      if (addresses.empty()) addresses = card.endpoint.addresses;
    }
  }

  void ask(const Card& card) {
    const uint64_t host = card.endpoint.host_key;
    // A host key like the endpoint's picks its Unix socket. Only the timeout ends a wait.
    const auto link = hub_.dial(card.endpoint, {near_hosts_.contains(host) ? host : ~host, 0});
    link->send(question_);
    link->listen(
        [this, self = link.get(), process = card.member](wire::Message& message, const SharedFd&) {
          auto* status = std::get_if<wire::Status>(&message);
          if (status == nullptr || self->is_with_another_user()) {
            evidence_.silences.push_back({process, Silence::Cause::Failed, "it is another user's"});
          } else {
            take_answer(process, *status);
          }
          self->close();
          changed_.notify_one();
        },
        [this, process = card.member](const LinkEnd& end) {
          evidence_.silences.push_back({process, Silence::Cause::Failed, end.detail});
          changed_.notify_one();
        });
    open_.push_back({link, card.member, ControlClock::now()});
  }

  void take_answer(const Member& process, wire::Status& status) {
    hear_of(status.contacts);
    answered_.insert(process.process_key);
    const Nanoseconds offset = nanoseconds_now() - status.clock;
    Nanoseconds& least =
        evidence_.clock_offsets.try_emplace(process.host_key, offset).first->second;
    least = std::min(least, offset);
    std::ranges::move(status.activity, std::back_inserter(evidence_.activity));
    evidence_.testimonies.push_back({"", std::move(status.report)});
  }

  void give_up_on_older_than(double seconds) {
    open_.remove_if([&](const Question& question) {
      if (!question.link->closed() && seconds_since(question.asked_at) >= seconds) {
        question.link->close();
        evidence_.silences.push_back({question.process, Silence::Cause::Unanswered, ""});
      }
      return question.link->closed();
    });
  }

  Hub& hub_;
  const double timeout_seconds_;
  const wire::AskStatus question_;
  const bool asks_peers_;
  Evidence& evidence_;
  std::set<uint64_t> near_hosts_;
  std::map<uint64_t, Card> cards_;  // These three hold process keys.
  std::deque<uint64_t> unasked_;
  std::set<uint64_t> answered_;
  std::list<Question> open_;
  std::condition_variable changed_;
};

}  // namespace

Evidence ask_job(int pid, double timeout_seconds, const wire::AskStatus& question) {
  Evidence evidence;
  evidence.is_live = true;
  const std::vector<Notice> notices = find_notices(pid, evidence.warnings);
  enter_network_of(notices.front().pid);
  const HubUse hub;
  Crawl(*hub, timeout_seconds, question, true, evidence).run(notices);
  return evidence;
}

std::optional<Evidence> ask_job_again(int pid, double timeout_seconds,
                                      const wire::AskStatus& question) try {
  return ask_job(pid, timeout_seconds, question);
} catch (const InputError&) {
  return std::nullopt;
}

bool is_running(int pid) try {
  std::vector<std::string> warnings;
  return !find_notices(pid, warnings).empty();
} catch (const InputError&) {
  return false;
}

Evidence ask_own_processes(double timeout_seconds) {
  Evidence evidence;
  evidence.is_live = true;
  std::vector<Notice> notices = find_own_notices(evidence.warnings);
  std::erase_if(notices, [&](const Notice& notice) {
    if (shares_our_network(notice.pid)) return false;
    evidence.warnings.push_back(fmt::format(
        "pid {0} is left out, as it has another network namespace; ask with `tutti status {0}`",
        notice.pid));
    return true;
  });
  const HubUse hub;
  Crawl(*hub, timeout_seconds, {}, false, evidence).run(notices);
  return evidence;
}

}  // namespace tutti::cli::status

#include "control/session/rank_session.h"

#include <unistd.h>

#include <bit>

#include "base/log.h"
#include "base/poll_until.h"
#include "control/executor.h"
#include "control/messages/wording.h"

namespace tutti {
namespace {

constexpr double kAnswerSeconds = 2;
constexpr unsigned kRanksThatAskAtOnce = 64;
constexpr double kSettleSeconds = 0.5;
constexpr std::chrono::milliseconds kLookForFaultEvery{10};

// The ranks of the hosts that come before the asker's, host by host.
std::vector<int> list_judges(const Roster& roster, int asker) {
  std::map<uint64_t, int> first_rank_on_host;
  std::vector<std::pair<int, int>> order;
  for (int rank = 0; rank < roster.size(); ++rank) {
    order.emplace_back(first_rank_on_host.emplace(roster.member(rank).host_key, rank).first->second,
                       rank);
  }
  std::sort(order.begin(), order.end());
  std::vector<int> judges;
  for (const auto& [host, rank] : order) {
    if (roster.same_host(rank, asker)) break;
    judges.push_back(rank);
  }
  return judges;
}

bool is_interrupted(int (*check)()) noexcept {
  static bool checking = false;  // The check may itself wait, on another communicator.
  if (check == nullptr || gettid() != getpid() || std::exchange(checking, true)) return false;
  const int answer = check();
  checking = false;
  return answer != 0;
}

}  // namespace

RankSession::RankSession(const std::shared_ptr<const Roster>& roster, int rank,
                         const SharedFd& block, Listeners listeners, const Settings& settings)
    : rank_(rank),
      transfer_counts_(2 * roster->cards.size()),
      site_(take_seat(roster, block, std::move(listeners), settings)),
      journal_(site_.block().slot_of(rank)->journal),
      failure_word_(site_.block().failure_word()),
      stall_watch_(site_, rank, settings) {}

Site& RankSession::take_seat(const std::shared_ptr<const Roster>& roster, const SharedFd& block,
                             Listeners listeners, const Settings& settings) {
  const ControlLock lock = lock_control();
  return Site::take_seat(*hub_, roster, rank_, seat_, block, std::move(listeners), settings);
}

RankSession::~RankSession() {
  if (hub_.inherited()) return;
  seat_->set_observer(nullptr);
  under_control([&] {
    seat_->mailbox.close();
    site_.give_up_seat(rank_);
  });
  seat_->finish_requests();
}

// A forked child's copy of a session must not speak for the parent's rank.
template <typename Action>
void RankSession::under_control(Action action) const noexcept {
  if (hub_.inherited()) return;
  try {
    const ControlLock lock = lock_control();
    action();
  } catch (const std::exception& error) {
    log::warn("rank {}: {}", rank_, error.what());
  }
}

void RankSession::refuse_if_inherited() const {
  if (hub_.inherited()) {
    fail(ncclInvalidUsage, "rank {}: a forked child cannot use its parent's communicator", rank_);
  }
}

void RankSession::set_observer(SessionObserver* observer) noexcept {
  if (hub_.inherited()) return;
  seat_->set_observer(observer);
  if (!failed()) return;
  under_control([&] {
    site_.rouse();
    hub_->wake();
  });
}

void RankSession::raise(const Fault& fault) noexcept {
  under_control([&] {
    // An executor may trip over a peer's death before the control thread has seen it.
    if (fault.code == ncclRemoteError && site_.blame_the_dead()) return;
    site_.raise(fault);
  });
}

void RankSession::raise(const Mismatch& mismatch) noexcept {
  under_control([&] { site_.raise(mismatch_fault(mismatch)); });
}

bool RankSession::raise_if_stopped(int rank) noexcept {
  bool has_stopped = false;
  under_control([&] {
    // A stop shows in the rank's own fault before it shows in the block.
    const Standing standing = rank == rank_ ? Standing{own_fault_} : site_.block().standing(rank);
    has_stopped = standing.presence == Presence::Aborted || standing.presence == Presence::Revoked;
    if (has_stopped) site_.raise(departure_fault(roster(), rank, standing));
  });
  return has_stopped;
}

std::optional<Fault> RankSession::fault() const {
  const ReserveAccess reserve;
  // In this order, since an abort sets its own fault before the block's.
  auto shared = site_.block().fault();
  if (const Presence own = own_fault_; own != Presence::Present) {
    // A call that raced with the stop counts in the journal, so peers would wait for its bytes.
    if (journal_.count() != calls_at_stop_ && !site_.block().failed()) {
      under_control([&] { site_.stop_rank(rank_, own, false); });
    }
    return Fault{ncclInvalidUsage, rank_, fmt::format("rank {} {}", rank_, describe_fate({own})),
                 true};
  }
  if (!shared) return std::nullopt;
  if (seat_->stopped == Presence::Present && !site_.has_announced_fault()) {
    under_control([&] { site_.announce_fault(); });
  }
  if (site_.writes_dumps() && !hub_.inherited()) {  // The program may exit once it knows.
    ControlLock lock = lock_control();
    site_.dump_if_due();
    hub_->desk().dumps().wait(lock);
  }
  return shared;
}

void RankSession::throw_if_failed() const {
  if (!failed()) return;
  const ReserveAccess reserve;
  if (const auto cause = fault()) throw FaultError(*cause);
}

bool RankSession::failed() const noexcept {
  return failure_word_.load(std::memory_order_acquire) != 0 ||
         own_fault_.load(std::memory_order_acquire) != Presence::Present;
}

void RankSession::record_call(Collective kind, Stamp stamp, int peer) noexcept {
  if (is_point_to_point(kind)) {
    uint64_t& count = transfer_counts_[2 * size_t(peer) + (kind == Collective::Send ? 0 : 1)];
    return journal_.record_transfer({++count, kind, peer, stamp});
  }
  // First, so that a pulse which counts the call holds it too.
  if (chain_ != nullptr) chain_->append(stamp);
  journal_.record_collective(kind, stamp, peer);
}

void RankSession::compare_journals() noexcept {
  under_control([&] {
    chain_ = &site_.block().chain_of(*site_.block().slot_of(rank_));
    site_.heartbeat().start_comparing();
  });
}

void RankSession::ask_at_exit(Executor* executor) noexcept {
  under_control([&] { seat_->executor = executor; });
}

void RankSession::show_statistics(Statistics* statistics) noexcept {
  under_control([&] { seat_->statistics = statistics; });
}

void RankSession::finalize() noexcept {
  under_control([&] { site_.block().note_departure(rank_, {Presence::Finalized}); });
}

void RankSession::settle() noexcept {
  bool settled = chain_ == nullptr || hub_.inherited();
  for (const Moment start = ControlClock::now(); !settled;) {
    under_control([&] {
      site_.heartbeat().beat();
      settled = site_.heartbeat().is_settled();
    });
    const double waited = seconds_since(start);
    if (settled || failed() || waited > kSettleSeconds) return;
    std::this_thread::sleep_for(std::chrono::duration<double>(std::clamp(waited / 4, 1e-4, 1e-2)));
  }
}

void RankSession::wind_up() {
  const auto of_notes = [this](std::vector<int>& ranks) {
    seat_->mailbox.look_around(site_, rank_);
    seat_->mailbox.list_slow_receivers(ranks);
  };
  const auto of_data = [this](std::vector<int>& ranks) {
    for (const Seat::Connection& each : seat_->connections) {
      if (each.stream->is_held_up()) ranks.push_back(each.peer);
    }
  };
  wait_for_receivers(of_notes, {kSetupCallNumber},
                     "this rank is leaving, and its notes have yet to be taken in");
  finalize();  // First, so that two ranks which will never read each other's data both leave.
  wait_for_receivers(of_data, journal_.tally().last_call,
                     "this rank is leaving, and what it has sent has yet to be received");
  settle();
}

void RankSession::wait_for_receivers(const std::function<void(std::vector<int>&)>& list,
                                     const CallRecord& call, const char* advice) {
  if (failed()) return;
  const Moment since = ControlClock::now();
  Moment reported_at = since;
  std::vector<int> absent;
  poll_until([&] {
    if (!absent.empty()) throw_if_failed();
    absent.clear();
    under_control([&] { list(absent); });
    std::erase_if(absent, [this](int peer) {
      return site_.block().standing(peer).presence != Presence::Present;
    });
    if (absent.empty()) return true;
    if (ControlClock::now() - reported_at < kControlTick) return false;
    reported_at = ControlClock::now();
    std::sort(absent.begin(), absent.end());
    absent.erase(std::unique(absent.begin(), absent.end()), absent.end());
    still_waiting({call.kind, call.number, call.stamp, since, absent, advice});
    return false;
  });
}

void RankSession::set_name(std::string_view name) noexcept {
  under_control([&] { site_.set_name(name); });
}

void RankSession::set_timeout(double seconds) noexcept {
  under_control([&] { stall_watch_.set_own_timeout(seconds); });
}

void RankSession::check_for_interrupt() noexcept {
  if (is_interrupted(interrupt_check_)) abort(nullptr);
}

void RankSession::still_waiting(const Wait& wait) noexcept {
  if (wait.manner != WaitKind::LimitedMessage) check_for_interrupt();
  under_control([&] {
    site_.rouse();
    if (!failed()) return stall_watch_.still_waiting(wait);
    if (seat_->stopped == Presence::Present) site_.announce_fault();
  });
}

void RankSession::stop(Presence how, Executor* executor) noexcept {
  // A call that begins after idle() has answered shows in the journal, or finds the fault at once.
  const uint64_t calls = journal_.count();
  const bool was_idle = executor != nullptr && !hub_.inherited() && executor->idle();
  if (!failed()) {
    calls_at_stop_ = calls;
    own_fault_ = how;
  }
  under_control([&] {
    // Under the lock, so that the executor fails its waits only once peers can tell why.
    if (!aborted()) seat_->stopped = how;
    // Only a first stop can cut a call short.
    const bool first = site_.block().standing(rank_).presence == Presence::Present;
    site_.stop_rank(rank_, how, !first || (was_idle && !in_setup_ && journal_.count() == calls));
  });
}

std::optional<wire::Message> RankSession::ask(ControlLock& lock, int peer, const Packet& question,
                                              bool unless_failed) {
  struct Exchange {
    std::optional<wire::Message> answer;
    std::condition_variable over;
  };
  const auto exchange = std::make_shared<Exchange>();
  const auto link = hub_->dial(roster().card(peer).endpoint, site_.origin());
  link->listen(
      [exchange](wire::Message& message, const SharedFd& /*fd*/) {
        exchange->answer = std::move(message);
        exchange->over.notify_one();
      },
      [exchange](const LinkEnd& /*end*/) { exchange->over.notify_one(); });
  link->send_packet(question);
  const Moment start = ControlClock::now();
  while (!exchange->answer && !link->closed() && !(unless_failed && failed()) &&
         site_.block().standing(peer).may_answer() && seconds_since(start) < kAnswerSeconds) {
    exchange->over.wait_for(lock, kLookForFaultEvery);
  }
  link->close();
  return std::move(exchange->answer);
}

std::optional<uint64_t> RankSession::request(int peer, std::span<const std::byte> message, int fd) {
  refuse_if_inherited();
  const Packet question(
      wire::Request{{id(), member(peer).host_key}, rank_, peer, {message.begin(), message.end()}},
      share_copy_of(fd));
  ControlLock lock = lock_control();
  const auto reply = ask(lock, peer, question, true);
  if (!reply) return std::nullopt;
  if (const auto* failure = std::get_if<wire::Failure>(&*reply)) throw FaultError(failure->fault);
  const auto* answer = std::get_if<wire::Answer>(&*reply);
  return answer != nullptr ? std::optional(answer->value) : std::nullopt;
}

std::vector<int> RankSession::failed_ranks() {
  refuse_if_inherited();
  const int epoch = std::min(failed_shrinks_.load(), HostBlock::kVerdictEpochs - 1);
  HostBlock& block = site_.block();
  // A verdict spreads by itself, so the higher ranks of a large job give the lower ones time to
  // ask for it. Otherwise all would call one process at once.
  if (block.failed()) {
    poll_until([&] { return block.verdict(epoch).has_value(); },
               std::bit_width(unsigned(rank_) / kRanksThatAskAtOnce) * kControlTick);
  }
  ControlLock lock = lock_control();
  // The first host that can still answer decides for all.
  std::set<uint64_t> asked_processes;
  for (const int judge : list_judges(roster(), rank_)) {
    if (block.verdict(epoch)) break;
    if (!block.standing(judge).may_answer() ||
        !asked_processes.insert(member(judge).process_key ^ member(judge).host_key).second) {
      continue;
    }
    const Packet question(wire::AskVerdict{
        {id(), member(judge).host_key}, epoch, site_.neighbours().known_departures()});
    const auto reply = ask(lock, judge, question, false);
    if (const auto* verdict = reply ? std::get_if<wire::Verdict>(&*reply) : nullptr) {
      if (verdict->ranks.empty()) return {};
      wire::News news;
      news.verdicts.push_back(*verdict);
      site_.neighbours().learn(news);
    }
  }
  return site_.decide_verdict(epoch);
}

}  // namespace tutti

#include "control/site.h"

#include "base/log.h"
#include "control/wording.h"

namespace tutti {
namespace {

// Time for peers to finish a call that a dead or aborted rank had already done its part in.
constexpr double kGraceSeconds = 0.5;

}  // namespace

Site& Site::take_seat(Hub& hub, const std::shared_ptr<const Roster>& roster, int rank,
                      const std::shared_ptr<Seat>& seat, const SharedFd& block, Origin origin,
                      Listeners listeners) {
  const SiteKey key{roster->id, origin.host_key};
  if (!hub.residents().contains(key)) {
    hub.residents().emplace(
        key, std::make_shared<Site>(hub, roster, roster->ranks_at_site_of(rank).front(), *block,
                                    origin, std::move(listeners)));
  }
  auto& site = static_cast<Site&>(*hub.residents().at(key));
  site.seats_[rank] = seat;
  return site;
}

void Site::give_up_seat(int rank) noexcept {
  try {
    announce_unless_quiet();
    block_.note_departure(rank, {Presence::Destroyed});
    neighbours_.pass_on_news();
  } catch (const std::exception& error) {
    log::warn("leaving a communicator: {}", error.what());
  }
  seats_.erase(rank);
  if (seats_.empty()) hub_.residents().erase({roster_->id, origin_.host_key});
}

Site::Site(Hub& hub, std::shared_ptr<const Roster> roster, int leader, const Fd& block,
           Origin origin, Listeners listeners)
    : hub_(hub),
      roster_(std::move(roster)),
      origin_(origin),
      listeners_(std::move(listeners)),
      block_(block),
      own_slot_(*block_.slot_of(leader)),
      host_watch_(hub, *roster_, block_, leader),
      neighbours_(hub, *roster_, block_, leader, origin,
                  [this](const Alarm& alarm) { raise(alarm); }) {}

std::optional<Activity> Site::activity_of(int rank) {
  if (const HostBlock::Slot* slot = block_.slot_of(rank)) return slot->journal.activity();
  return block_.standing(rank).gone() ? std::nullopt : neighbours_.activity_of(rank);
}

void Site::raise(const Alarm& alarm) {
  if (block_.publish(own_slot_, alarm)) {
    hub_.wake();
    host_watch_.wake_others();
    neighbours_.pass_on_news();
  }
  announce_unless_quiet();
}

bool Site::blame_the_dead() {
  if (block_.failed()) return true;
  host_watch_.look();
  for (int rank = 0; rank < roster_->size(); ++rank) {
    if (block_.standing(rank).dead()) casualties_.emplace(rank, ControlClock::now());
  }
  // Of several, the first to be seen is the likeliest cause of the others.
  std::optional<std::pair<Moment, int>> first;
  for (const auto& [rank, seen_at] : casualties_) {
    if (block_.standing(rank).dead() && (!first || seen_at < first->first)) first = {seen_at, rank};
  }
  if (first) raise({departure_fault(*roster_, first->second, block_.standing(first->second))});
  return first.has_value();
}

void Site::blame_departure(int rank, const CallRecord& missed) {
  if (!blame_the_dead()) raise({departure_fault(*roster_, rank, block_.standing(rank), missed)});
}

void Site::stop_rank(int rank, Presence how, bool idle) {
  const bool is_the_cause = !idle && !blame_the_dead();
  block_.note_departure(rank, {how});
  if (is_the_cause) raise({departure_fault(*roster_, rank, {how})});
  neighbours_.pass_on_news();
  hub_.wake();
}

void Site::announce_fault() {
  const auto alarm = announced_ ? std::nullopt : block_.alarm();
  if (!alarm) return;
  log::alert("{}", alarm->fault.message);
  announced_ = true;
  for (const auto& [rank, seat] : seats_) {
    for (const CallRecord& call : block_.slot_of(rank)->journal.recent_calls()) {
      log::info(log::Subsystem::Init, "Before the fault, rank {} made {}", rank,
                describe_call(call));
    }
  }
}

void Site::announce_unless_quiet() {
  const auto alarm = weighed_fault_ ? std::nullopt : block_.alarm();
  if (!alarm) return;
  weighed_fault_ = true;
  const auto cares = [](const auto& entry) { return entry.second->stopped == Presence::Present; };
  if (!alarm->quiet && std::any_of(seats_.begin(), seats_.end(), cares)) announce_fault();
}

std::vector<int> Site::decide_verdict(int epoch) {
  host_watch_.look();
  const auto alarm = block_.alarm();
  std::vector<int> failed;
  for (const auto& [rank, standing] : neighbours_.known_departures()) {
    const bool blamed =
        alarm && alarm->fault.culprit == rank && standing.presence != Presence::Quit;
    // After a failed Shrink, anyone who has gone for any reason is in the way.
    if (standing.gone() && (standing.casualty() || blamed || epoch > 0)) failed.push_back(rank);
  }
  block_.settle_verdict(epoch, failed);
  neighbours_.pass_on_news();
  return block_.verdict(epoch).value_or(std::vector<int>{});
}

void Site::receive(const std::shared_ptr<Link>& link, wire::Message& message, const SharedFd& fd) {
  if (const auto* watch = std::get_if<wire::Watch>(&message); watch && roster_->has(watch->from)) {
    return neighbours_.accept(link, watch->from);
  }
  if (auto* request = std::get_if<wire::Request>(&message)) {
    const auto seat = seats_.find(request->to);
    if (seat != seats_.end()) return seat->second->serve(link, std::move(*request), fd);
  } else if (auto* note = std::get_if<wire::Note>(&message); note && roster_->has(note->from)) {
    const auto seat = seats_.find(note->to);
    if (seat != seats_.end()) return seat->second->mailbox.accept(*this, link, std::move(*note));
  } else if (const auto* inquiry = std::get_if<wire::AskActivity>(&message)) {
    if (const auto* slot = block_.slot_of(inquiry->rank)) link->send(slot->journal.activity());
  } else if (auto* plea = std::get_if<wire::AskVerdict>(&message);
             plea && plea->epoch >= 0 && plea->epoch < HostBlock::kVerdictEpochs) {
    wire::News news;
    news.changes = std::move(plea->changes);
    neighbours_.learn(news);
    link->send(wire::Verdict{plea->epoch, decide_verdict(plea->epoch)});
  }
  link->close();
}

void Site::look_around(bool tick, Errands& errands) {
  if (tick) {
    host_watch_.look();
    count_down_grace();
  }
  neighbours_.pass_on_news();
  announce_unless_quiet();
  for (const auto& [rank, seat] : seats_) seat->plan_callbacks(block_.failed(), tick, errands);
}

void Site::count_down_grace() {
  if (block_.failed()) return;
  if (const uint64_t news = block_.news(); std::exchange(news_seen_, news) != news) {
    for (const auto& [rank, standing] : neighbours_.known_departures()) {
      if (standing.casualty()) casualties_.emplace(rank, ControlClock::now());
    }
  }
  for (const auto& [rank, seen_at] : casualties_) {
    const Standing standing = block_.standing(rank);
    if (!standing.casualty() || seconds_since(seen_at) < kGraceSeconds) continue;
    // Jobs often end with every rank aborting in its own time.
    const bool quiet = standing.presence == Presence::Aborted;
    return raise({departure_fault(*roster_, rank, standing), quiet});
  }
}

void Site::process_is_exiting(int exit_code) {
  own_slot_.exit_code_plus_one = (exit_code & 0xff) + 1;
  neighbours_.say_exiting(exit_code);
}

}  // namespace tutti

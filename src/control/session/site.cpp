#include "control/session/site.h"

#include "base/log.h"
#include "control/executor.h"
#include "control/messages/wording.h"

namespace tutti {
namespace {

// Time for peers to finish a call that a dead rank had already done its part in.
constexpr double kGraceSeconds = 0.5;
constexpr std::chrono::seconds kBusyAfterCall{2};
constexpr size_t kSitesOfSmallJob = 32;
constexpr uint64_t kTicksPerBeat = 2;
constexpr uint64_t kTicksPerBeatOfLargeJob = 6;
constexpr uint64_t kBeatsPerWideBeat = 3;

}  // namespace

Site& Site::take_seat(Hub& hub, const std::shared_ptr<const Roster>& roster, int rank,
                      const std::shared_ptr<Seat>& seat, const SharedFd& block, Listeners listeners,
                      const Settings& settings) {
  const SiteKey key{roster->id, roster->member(rank).host_key};
  if (!hub.residents().contains(key)) {
    hub.residents().emplace(
        key, std::make_shared<Site>(hub, roster, roster->ranks_at_site_of(rank).front(), *block,
                                    std::move(listeners), settings));
    hub.desk().residents_have_changed();
  }
  auto& site = static_cast<Site&>(*hub.residents().at(key));
  site.seats_[rank] = seat;
  return site;
}

void Site::give_up_seat(int rank) noexcept {
  try {
    announce_if_concerned();
    dump_if_due();
    heartbeat_.say_farewell(false);
    const bool is_orderly =
        !block_.failed() && block_.standing(rank).presence == Presence::Finalized;
    hub_.set_patience_at_end(is_orderly ? origin_.unreachable_seconds + kGraceSeconds : 0);
    block_.note_departure(rank, {Presence::Destroyed});
    neighbours_.pass_on_news();
  } catch (const std::exception& error) {
    log::warn("leaving a communicator: {}", error.what());
  }
  seats_.erase(rank);
  if (!seats_.empty()) return;
  Hub& hub = hub_;
  hub.residents().erase({roster_->id, origin_.host_key});  // That ends this object.
  hub.desk().residents_have_changed();
}

Site::Site(Hub& hub, std::shared_ptr<const Roster> roster, int leader, const Fd& block,
           Listeners listeners, const Settings& settings)
    : hub_(hub),
      roster_(std::move(roster)),
      origin_{roster_->member(leader).host_key, settings.unreachable_seconds},
      listeners_(std::move(listeners)),
      site_leaders_(roster_->site_leaders()),
      dump_folder_(settings.dump_folder),
      block_(block),
      own_slot_(*block_.slot_of(leader)),
      host_watch_(hub, *roster_, block_, leader),
      heartbeat_(*roster_, block_, leader, [this](const Fault& fault) { raise(fault); }),
      neighbours_(hub, *roster_, site_leaders_, block_, heartbeat_, leader, origin_,
                  [this](const Fault& fault) { raise(fault); }),
      inquiries_(hub, *roster_, block_, neighbours_, leader, origin_) {
  own_slot_.last_tick = ControlClock::now() + hub.longest_doze();
  for (const int rank : roster_->ranks_at_site_of(leader)) {
    block_.slot_of(rank)->leader = uint32_t(&own_slot_ - block_.slots().data());
  }
}

void Site::raise(const Fault& fault) {
  rouse();
  if (block_.publish(own_slot_, fault)) {
    hub_.wake();
    host_watch_.wake_others();
    neighbours_.pass_on_news();
  }
  announce_if_concerned();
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
  if (first) raise(departure_fault(*roster_, first->second, block_.standing(first->second)));
  return first.has_value();
}

void Site::blame_departure(int rank, const CallRecord& missed) {
  heartbeat_.beat();  // It may have left after another call than the one that it is missing from.
  if (!blame_the_dead()) raise(departure_fault(*roster_, rank, block_.standing(rank), missed));
}

void Site::stop_rank(int rank, Presence how, bool idle) {
  const bool is_the_cause = !idle && !blame_the_dead();
  block_.note_departure(rank, {how});
  if (is_the_cause) raise(departure_fault(*roster_, rank, {how}));
  neighbours_.pass_on_news();
  rouse();
  hub_.wake();
}

void Site::alert(const std::string& text) const noexcept {
  log::alert("{}{}{}", text, name_.empty() ? "" : "; the communicator is ", name_);
}

void Site::announce_fault() {
  const auto fault = announced_ ? std::nullopt : block_.fault();
  if (!fault) return;
  alert(fault->message);
  announced_ = true;
  for (const auto& [rank, seat] : seats_) {
    for (const CallRecord& call : block_.slot_of(rank)->journal.recent_calls()) {
      log::info(log::Subsystem::Init, "Before the fault, rank {} made {}", rank,
                describe_call(call));
    }
  }
}

void Site::announce_if_concerned() {
  if (!block_.failed() || std::exchange(weighed_fault_, true)) return;
  const auto cares = [](const auto& entry) { return entry.second->stopped == Presence::Present; };
  if (std::any_of(seats_.begin(), seats_.end(), cares)) announce_fault();
}

std::vector<int> Site::decide_verdict(int epoch) {
  host_watch_.look();
  const auto fault = block_.fault();
  std::vector<int> failed;
  for (const auto& [rank, standing, tally] : neighbours_.known_departures()) {
    const bool blamed = fault && fault->culprit == rank && standing.presence != Presence::Quit;
    // After a failed Shrink, anyone who has gone for any reason is in the way.
    if (standing.gone() && (standing.casualty() || blamed || epoch > 0)) failed.push_back(rank);
  }
  // A probe that went unanswered speaks for the whole process, and may beat the news of its death.
  if (fault && roster().has(fault->culprit) &&
      block_.standing(fault->culprit).presence == Presence::Gone) {
    for (int rank = 0; rank < roster().size(); ++rank) {
      const Presence presence = block_.standing(rank).presence;
      if (roster().same_site(rank, fault->culprit) && presence <= Presence::Gone)
        failed.push_back(rank);
    }
    std::sort(failed.begin(), failed.end());
    failed.erase(std::unique(failed.begin(), failed.end()), failed.end());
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
    if (seat != seats_.end()) return seat->second->mailbox.accept(*this, link, *note);
  } else if (std::holds_alternative<wire::AskHost>(message)) {
    link->send(report(Detail::Host));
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
  if (tick) take_tick();
  for (const auto& [rank, seat] : seats_) seat->mailbox.look_around(*this, rank);
  neighbours_.pass_on_urgent_news();
  announce_if_concerned();
  dump_if_due();
  for (const auto& [rank, seat] : seats_) seat->plan_callbacks(block_.failed(), tick, errands);
}

bool Site::is_busy() const noexcept {
  // After a fault, an executor counts down its hold on a stream in ticks.
  const auto has_stopped = [](const auto& entry) {
    return entry.second->stopped != Presence::Present;
  };
  return ControlClock::now() < busy_until_ || !casualties_.empty() || block_.failed() ||
         std::any_of(seats_.begin(), seats_.end(), has_stopped);
}

void Site::take_tick() {
  // After a stop, a dump for the stall that it caused would show this process as running.
  if (milliseconds_since(own_slot_.last_tick) >= RankReport::kStoppedAfter) put_off_stall_dumps();
  const Moment now = ControlClock::now();
  uint64_t calls = 0;
  for (const auto& [rank, seat] : seats_) calls += block_.slot_of(rank)->journal.count();
  if (std::exchange(calls_seen_, calls) != calls) busy_until_ = now + kBusyAfterCall;
  // Other processes must not take a doze for a stop.
  own_slot_.last_tick = is_busy() ? now : now + hub_.longest_doze();
  host_watch_.look();
  const uint64_t period =
      site_leaders_.size() > kSitesOfSmallJob ? kTicksPerBeatOfLargeJob : kTicksPerBeat;
  if (++ticks_ % period == 0) {
    ticks_ % (period * kBeatsPerWideBeat) == 0 ? heartbeat_.beat_widely() : heartbeat_.beat();
  }
  neighbours_.pass_on_news();
  inquiries_.on_tick();
  mark_statistics(now);
  count_down_grace();
}

void Site::count_down_grace() {
  if (block_.failed()) return;
  if (const uint64_t news = block_.news(); std::exchange(news_seen_, news) != news) {
    for (const auto& [rank, standing, tally] : neighbours_.known_departures()) {
      if (standing.fails_all()) casualties_.emplace(rank, ControlClock::now());
    }
  }
  for (const auto& [rank, seen_at] : casualties_) {
    const Standing standing = block_.standing(rank);
    if (standing.fails_all() && seconds_since(seen_at) >= kGraceSeconds) {
      return raise(departure_fault(*roster_, rank, standing));
    }
  }
}

// The caller may be bringing a note. The other kinds of connection have their own ways to fail.
void Site::out_of_descriptors(const Error& error) {
  for (const auto& [rank, seat] : seats_) {
    if (!seat->mailbox.is_awaited()) continue;
    raise({error.code(), rank, fmt::format("{}: {}", roster_->name(rank), error.what())});
  }
}

void Site::process_is_exiting(int exit_code) {
  int announced = exit_code & 0xff;
  for (const auto& [rank, seat] : seats_) {
    if (seat->executor != nullptr && !seat->executor->idle()) announced |= kExitsInMidCall;
    if (block_.slot_of(rank)->has_unsent_notes) announced |= kLeavesNotesUnsent;
  }
  own_slot_.exit_code_plus_one = announced + 1;
  neighbours_.say_exiting(announced);
  dump_if_due();
}

}  // namespace tutti

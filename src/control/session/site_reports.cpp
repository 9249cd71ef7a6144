// What a Site tells other hosts, `tutti status` and dumps.
#include <set>

#include "control/session/site.h"
#include "control/statistics.h"

namespace tutti {
namespace {

constexpr size_t kMostRanksInOutline = 16;
// A process speaks for the next few of its host, which may be stopped or killed.
constexpr size_t kHostMatesReported = 16;
constexpr size_t kMostOthersReported = 128;
// Hosts that all report one stall cause one dump.
constexpr double kStallDumpPauseSeconds = 1;

}  // namespace

CommunicatorReport Site::report(Detail detail) {
  CommunicatorReport report{roster_->id, roster_->size(), heartbeat_.compares(), {}, {}};
  if (detail == Detail::Outline) {
    for (const HostBlock::Slot& slot : block_.slots()) {
      if (report.ranks.size() == kMostRanksInOutline) break;
      if (!roster_->same_site(slot.rank, own_slot_.rank)) continue;
      RankReport& entry = report.ranks.emplace_back();
      entry.rank = slot.rank;
      entry.member = roster_->member(slot.rank);
    }
    return report;
  }
  host_watch_.look();
  for (const int rank : detail == Detail::Host ? ranks_known_to_host() : ranks_worth_telling()) {
    report.ranks.push_back(
        block_.report_on(*roster_, rank, detail == Detail::Host ? 0 : Journal::kCapacity));
  }
  report.fault = block_.fault();  // Last, so that no departure overtakes the fault behind it.
  return report;
}

void Site::mark_statistics(Moment moment) noexcept {
  const Nanoseconds now = nanoseconds_of(moment);
  for (const auto& [rank, seat] : seats_) {
    const uint64_t calls = block_.slot_of(rank)->journal.count();
    if (seat->statistics != nullptr && seat->statistics->take_tick(calls, now))
      seat->sample_connections(now);
  }
}

void Site::add_activity(std::vector<RankActivity>& all, uint64_t recorder, size_t most_events) {
  for (const auto& [rank, seat] : seats_) {
    Statistics* const statistics = seat->statistics;
    if (statistics == nullptr) continue;
    const Nanoseconds now = nanoseconds_now();
    RankActivity& activity = all.emplace_back();
    activity.communicator = roster_->id;
    activity.rank = rank;
    activity.name = name_;
    const uint64_t calls = block_.slot_of(rank)->journal.count();
    activity.figures = statistics->figures(roster_->size());
    for (size_t i = 0; i < kWindowSeconds.size(); ++i) {
      activity.windows[i] = statistics->window(kWindowSeconds[i] * kSecond, calls, now);
    }
    activity.links = seat->links(now);
    if (recorder != 0)
      activity.recording = statistics->record(recorder, most_events / seats_.size(), now);
  }
}

std::set<int> Site::ranks_known_to_host() const {
  std::set<int> ranks;
  for (int rank = 0; rank < roster_->size(); ++rank) {
    if (block_.slot_of(rank) != nullptr || block_.tally(rank).calls > 0 ||
        block_.standing(rank).presence != Presence::Present) {
      ranks.insert(rank);
    }
  }
  return ranks;
}

std::set<int> Site::ranks_worth_telling() const {
  std::set<int> others;
  const auto add = [&](int rank) {
    if (roster_->has(rank) && others.size() < kMostOthersReported) others.insert(rank);
  };
  if (const auto fault = block_.fault()) add(fault->culprit);
  const std::vector<int> own = roster_->ranks_at_site_of(own_slot_.rank);
  if (const auto wait = own_slot_.journal.wait())
    std::for_each(wait->absent.begin(), wait->absent.end(), add);
  const auto slots = block_.slots();
  const auto place = size_t(&own_slot_ - slots.data());
  for (size_t step = 1; step < std::min(slots.size(), own.size() + kHostMatesReported); ++step) {
    add(slots[(place + step) % slots.size()].rank);
  }
  for (int rank = 0; rank < roster_->size(); ++rank) {
    if (block_.standing(rank).casualty()) add(rank);
  }
  for (const int rank : nearby_sites(kMostOthersReported)) add(rank);
  for (const int rank : ranks_known_to_host()) {
    if (block_.slot_of(rank) == nullptr || block_.standing(rank).gone()) add(rank);
  }
  others.insert(own.begin(), own.end());
  return others;
}

std::vector<int> Site::nearby_sites(size_t most) const {
  std::vector<int> sites = site_leaders_;
  std::erase_if(sites, [this](int rank) {
    return rank != own_slot_.rank && !block_.standing(rank).may_answer();
  });
  const auto own = size_t(std::find(sites.begin(), sites.end(), own_slot_.rank) - sites.begin());
  std::vector<int> nearby{own_slot_.rank};
  for (size_t step = 1; step < sites.size() && nearby.size() < most; step *= 2) {
    nearby.push_back(sites[(own + step) % sites.size()]);
    nearby.push_back(sites[(own + sites.size() - step) % sites.size()]);
  }
  return nearby;
}

std::vector<Card> Site::contacts(size_t most) const {
  std::vector<Card> cards;
  for (const int rank : nearby_sites(most)) cards.push_back(roster_->card(rank));
  return cards;
}

bool Site::is_troubled() const {
  return block_.failed() || std::any_of(seats_.begin(), seats_.end(), [this](const auto& entry) {
           return block_.slot_of(entry.first)->journal.wait().has_value();
         });
}

void Site::note_distraction(const Distraction& distraction) {
  // With several ranks in the process, it is unknown whose thread is the one that waits.
  if (seats_.size() == 1) block_.slot_of(seats_.begin()->first)->distraction.note(distraction);
}

void Site::note_stall(const std::string& report) {
  block_.note_stalls(block_.stalls() + 1);
  stalls_seen_ = block_.stalls();
  dump(report);
  neighbours_.pass_on_news();
}

void Site::dump_if_due() {
  if (dump_folder_.empty() || has_dumped_fault_) return;
  if (const auto fault = block_.fault()) {
    has_dumped_fault_ = true;
    return dump(fault->message);
  }
  const uint64_t stalls = block_.stalls();
  if (std::exchange(stalls_seen_, stalls) != stalls && ControlClock::now() >= next_stall_dump_) {
    dump("");
  }
}

void Site::dump(const std::string& reason) {
  put_off_stall_dumps();
  hub_.desk().dump(dump_folder_, roster_->id, own_slot_.rank, reason, this);
}

void Site::put_off_stall_dumps() noexcept {
  next_stall_dump_ = seconds_after(ControlClock::now(), kStallDumpPauseSeconds);
}

}  // namespace tutti

#include "cuda/submit/crew.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/weak_map.h"
#include "cuda/submit/executor.h"
#include "driver/vendor.h"

namespace tutti::cuda {
namespace {

constexpr std::chrono::milliseconds kLookInterval{50};
// A peer's wait is sampled, so it counts only when seen this many times in a row.
constexpr int kLooksBeforeGoingAlone = 3;

int hardware_queues() noexcept {
  constexpr int kMost = 32;
  // The runtime's own setting, so it does not go through the environment plugin.
  const char* text = std::getenv(driver::vendor_facts().queues_variable);
  const long queues = text == nullptr ? 0 : std::strtol(text, nullptr, 10);
  return queues >= 1 ? int(std::min<long>(queues, kMost)) : driver::vendor_facts().default_queues;
}

bool uses_default_stream(const Lane* lane) noexcept {
  return std::any_of(lane->streams.begin(), lane->streams.end(), driver::is_default_stream);
}

}  // namespace

struct Crew::Patience {
  std::chrono::steady_clock::time_point since = std::chrono::steady_clock::now();
  int times_awaited = 0;
};

std::shared_ptr<Crew> Crew::join(std::span<const PeerInfo> peers, int rank,
                                 const Geometry& geometry, const Placement& placement) {
  static auto& mutex = *new std::mutex;
  static auto& crews = *new WeakMap<uint64_t, Crew>;
  const RankSet members = ranks_of_context(peers, rank);
  const std::lock_guard lock(mutex);
  return crews.find_or_make(peers[std::countr_zero(members)].serial,
                            [&] { return std::make_shared<Crew>(members, geometry, placement); });
}

Crew::Crew(RankSet members, const Geometry& geometry, const Placement& placement)
    : members_(members),
      geometry_(geometry),
      holds_all_ranks_(members == all_ranks(geometry.ranks) && !placement.spans_hosts()),
      // In launches of their own, the ranks of a time-sliced GPU would spend a pass on each hop
      // between them.
      crowded_(outnumbers_queues(std::popcount(members), hardware_queues()) ||
               (placement.spans_hosts() && placement.gated)),
      surplus_(size_t(geometry.ranks) * geometry.ranks) {}

bool Crew::should_meet(std::span<Lane* const> lanes) const noexcept {
  if (int(lanes.size()) == std::popcount(members_) || lanes[0]->capture) return false;
  return crowded_ ||
         (meets_on_default_stream_ && std::any_of(lanes.begin(), lanes.end(), uses_default_stream));
}

void Crew::meet(std::span<Lane* const> lanes) {
  const auto unserved = [&] {
    return std::find_if(lanes.begin(), lanes.end(), [&](Lane* lane) { return !is_served(*lane); });
  };
  const auto leave = [&] {
    for (const Lane* lane : lanes) seats_[lane->rank] = nullptr;
  };
  std::unique_lock lock(mutex_);
  for (Lane* lane : lanes) seats_[lane->rank] = lane;
  try {
    for (Patience patience; unserved() != lanes.end();) {
      const std::vector<Portion> matches =
          lanes[0]->is_transfers ? match_transfers() : match_collectives();
      if (!matches.empty()) {
        launch_portions(matches, lanes[0]->streams[0], {}, false);
        changed_.notify_all();
      }
      const uint64_t unmet_launches = unmet_launches_;
      const bool changed = changed_.wait_for(lock, kLookInterval, [&] {
        return unserved() == lanes.end() || unmet_launches_ != unmet_launches;
      });
      if (!changed && !keep_waiting(**unserved(), patience)) break;
    }
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

void Crew::note_launch(const Lane& lane) {
  if (!lane.is_transfers || !holds_all_ranks_ || geometry_.ranks == 1) return;
  const std::lock_guard lock(mutex_);
  transfers_captured_ |= bool(lane.capture);  // Replays cannot be counted.
  count_launched(lane, lane.calls.size());
  ++unmet_launches_;
  changed_.notify_all();
}

// With partners elsewhere, a shared launch could wait for them while they wait for its leftovers.
bool Crew::matches_transfers() const noexcept { return holds_all_ranks_ && !transfers_captured_; }

bool Crew::is_served(const Lane& lane) const noexcept {
  return lane.calls.empty() || (lane.is_transfers && !matches_transfers());
}

size_t Crew::collectives_seated(int rank) const noexcept {
  return seats_[rank] == nullptr || seats_[rank]->is_transfers ? 0 : seats_[rank]->calls.size();
}

RankSet Crew::missing_partners(const Lane& lane) const noexcept {
  RankSet missing = 0;
  if (lane.is_transfers) {
    for (const Call* transfer : lane.calls) missing |= only(transfer->root);
    return missing & ~only(lane.rank);
  }
  for (int rank = 0; rank < geometry_.ranks; ++rank) {
    if (collectives_seated(rank) == 0) missing |= only(rank);
  }
  return missing & members_;
}

bool Crew::keep_waiting(const Lane& lane, Patience& patience) {
  GpuExecutor& executor = *lane.executor;
  if (executor.session().failed()) return false;
  // A partner that replays a graph, or uses another kind of stream, never comes to the meeting.
  bool is_awaited = false;
  for (int rank = 0; rank < geometry_.ranks; ++rank) {
    is_awaited |= contains(members_, rank) && contains(awaited_[rank], lane.rank);
  }
  patience.times_awaited = is_awaited && executor.idle() ? patience.times_awaited + 1 : 0;
  if (patience.times_awaited == kLooksBeforeGoingAlone) {
    meets_on_default_stream_ = false;
    return false;
  }
  const Call& call = *lane.calls[0];
  const uint64_t number = lane.is_transfers ? executor.transfers_issued(call)
                                            : executor.collectives_issued() - lane.calls.size() + 1;
  report_wait(executor.island(), {call.kind, number, stamp_of(call), patience.since, {}},
              missing_partners(lane));
  return true;
}

std::vector<Portion> Crew::match_collectives() const {
  size_t calls = SIZE_MAX;
  for (int rank = 0; rank < geometry_.ranks; ++rank) {
    if (contains(members_, rank)) calls = std::min(calls, collectives_seated(rank));
  }
  std::vector<Portion> portions;
  for (Lane* lane : seats_) {
    if (lane != nullptr && calls != 0) portions.push_back({lane, calls});
  }
  return portions;
}

// The transfers that can end without a call that has not been made yet. They move to the front of
// their lanes. There are none unless launching them lets some thread go on.
std::vector<Portion> Crew::match_transfers() {
  std::vector<Portion> portions;
  std::vector<int> sends = surplus_;  // Per route: launched or seated, and not matched yet.
  std::vector<int> receives(surplus_.size());
  std::transform(surplus_.begin(), surplus_.end(), receives.begin(), std::negate());
  for (Lane* lane : seats_) {
    if (lane == nullptr || !lane->is_transfers || lane->calls.empty()) continue;
    portions.push_back({lane, 0});
    for (const Call* call : lane->calls) {
      ++(call->kind == Collective::Send ? sends : receives)[route_of(*lane, *call)];
    }
  }
  const auto take_partner = [&](const Lane& lane, const Call& call) {
    const size_t index = route_of(lane, call);
    if (call.kind == Collective::Recv) return sends[index]-- > 0;
    const int slots = is_buffered(call.segment_bytes(), geometry_) ? geometry_.pipe_depth : 0;
    if (receives[index]-- + slots > 0) return true;
    receives[index] = -geometry_.pipe_depth;  // Later Sends must not overtake this one.
    return false;
  };
  bool frees_a_lane = false;
  for (Portion& portion : portions) {
    std::vector<const Call*>& calls = portion.lane->calls;
    for (auto call = calls.begin(); call != calls.end(); ++call) {
      if (!take_partner(*portion.lane, **call)) continue;
      std::rotate(calls.begin() + ptrdiff_t(portion.calls++), call, call + 1);
    }
    frees_a_lane |= portion.calls == calls.size();
  }
  std::erase_if(portions, [&](const Portion& p) { return !frees_a_lane || p.calls == 0; });
  for (const Portion& portion : portions) count_launched(*portion.lane, portion.calls);
  return portions;
}

size_t Crew::route_of(const Lane& lane, const Call& transfer) const noexcept {
  const bool sends = transfer.kind == Collective::Send;
  const int sender = sends ? lane.rank : transfer.root;
  return size_t(sender) * geometry_.ranks + (sends ? transfer.root : lane.rank);
}

void Crew::count_launched(const Lane& lane, size_t transfers) noexcept {
  for (const Call* call : std::span(lane.calls).first(transfers)) {
    surplus_[route_of(lane, *call)] += call->kind == Collective::Send ? 1 : -1;
  }
}

}  // namespace tutti::cuda

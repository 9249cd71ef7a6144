#include "control/process/referrals.h"

#include "control/process/meeting_tree.h"

namespace tutti {
namespace {

constexpr double kSlowTravelSeconds = 1;
constexpr int kMostTravellersWatched = 2 * kFanOut;

}  // namespace

Referrals::~Referrals() {
  for (const auto& [seat, traveller] : travellers_) {
    if (traveller.watch) traveller.watch->close();
  }
}

std::vector<wire::Node> Referrals::place(const wire::Attend& attend) {
  const size_t own = nodes_.size();
  nodes_.push_back({attend.offer->endpoint,
                    {scope_, Occasion::Relay, own},
                    attend.seat,
                    attend.rank,
                    introduce(attend.rank, attend.member)});
  node_of_seat_[attend.seat] = own;
  travellers_.emplace(attend.seat, Traveller{own});
  // A guest that will have children attends at its own relay, and so cannot finish before that.
  const bool will_relay = int(own) * kFanOut < attend.offer->guests;
  std::vector<wire::Node> path;
  for (size_t node = will_relay ? own : parent_in_heap(own); node > 0;
       node = parent_in_heap(node)) {
    path.push_back(nodes_[node]);
  }
  return path;
}

const std::string* Referrals::name_of(int seat) const noexcept {
  const auto found = node_of_seat_.find(seat);
  return found == node_of_seat_.end() ? nullptr : &nodes_[found->second].name;
}

void Referrals::note_arrival(int seat) noexcept {
  const auto entry = travellers_.extract(seat);
  if (entry && entry.mapped().watch) entry.mapped().watch->close();
}

std::optional<Fault> Referrals::find_lost_guest(const Dial& dial, uint64_t own_host_key) {
  const auto is_watched = [](const auto& entry) { return entry.second.watch != nullptr; };
  auto watched = std::count_if(travellers_.begin(), travellers_.end(), is_watched);
  for (auto& [seat, traveller] : travellers_) {
    if (watched >= kMostTravellersWatched) break;
    if (traveller.watch || seconds_since(traveller.since) < kSlowTravelSeconds) continue;
    ++watched;
    traveller.watch = dial(nodes_[traveller.node].endpoint, own_host_key);
    traveller.watch->listen(nullptr, [this, node = traveller.node](const LinkEnd& end) {
      if (loss_ || end.cause == LinkEnd::Cause::Local) return;
      loss_ = loss_fault(nodes_[node].rank, nodes_[node].name, end, "init");
    });
  }
  return loss_;
}

}  // namespace tutti

#include "cuda/proxy/collective_traffic.h"

#include <algorithm>

#include "cuda/faults/board.h"

namespace tutti::cuda {

CollectiveTraffic::CollectiveTraffic(Network& network, PlanSite site, ProxyPage& page,
                                     SlotMemory memory, size_t slots, uint64_t salt)
    : network_(network),
      site_(std::move(site)),
      page_(page),
      tags_(reinterpret_cast<SlotTags*>(&page + 1)),
      memory_(memory),
      salt_(salt),
      users_(slots) {
  pending_.reserve(slots);
}

const CollectiveTraffic::CachedPlan& CollectiveTraffic::find_plan(const Announcement& call) {
  constexpr size_t kMostCachedMessages = size_t{1} << 20;
  const PlanKey key = PlanKey::of(fields_of(call.stamp).kind, Algorithm(call.algorithm), call.root);
  if (cached_messages_ > kMostCachedMessages && !plans_.contains(key.packed())) {
    plans_.clear();
    cached_messages_ = 0;
  }
  CachedPlan& cached = plans_[key.packed()];
  if (cached.channels.empty()) cached.links = site_.links(key);
  while (cached.channels.size() < call.channels) {
    const Plan plan = site_.lower(key, int(cached.channels.size()));
    const NetworkMessages& messages = cached.channels.emplace_back(plan);
    cached.parts = uint32_t(plan.parts);
    cached_messages_ += 16 + messages.arrivals.size() + messages.departures.size();
  }
  return cached;
}

void CollectiveTraffic::start(const Announcement& call) {
  plan_ = &find_plan(call);
  slicing_ = {segment_bytes_of(call.stamp), call.cut.part_units * kPartUnit, plan_->parts,
              call.cut.warps, call.cut.piece_bytes};
  label_ = {retired_ + 1, call.stamp};
  tag_ = tag_of(salt_, retired_, call.stamp);
  channels_ = call.channels;
  std::fill_n(cursors_.begin(), channels_, std::array<Cursor, 2>{});
  is_active_ = true;
}

bool CollectiveTraffic::is_issued(uint32_t channel, bool departs) const noexcept {
  const NetworkMessages& messages = plan_->channels[channel];
  const size_t offset = size_t{cursors_[channel][departs].slice} * slicing_.slice_bytes();
  return (departs ? messages.departures : messages.arrivals).empty() ||
         !slicing_.has_work(channel, offset);
}

// Gives the network the channel's next message in one direction, if its slot is ready. The order is
// the kernel's, so each peer gets its messages in the order in which it expects them.
bool CollectiveTraffic::issue(uint32_t channel, bool departs) {
  if (is_issued(channel, departs)) return false;
  const NetworkMessages& messages = plan_->channels[channel];
  const std::vector<NetworkMessage>& list = departs ? messages.departures : messages.arrivals;
  Cursor& cursor = cursors_[channel][departs];
  const NetworkMessage message = list[cursor.index];
  const NetworkLink& link = messages.links[message.link];
  const uint32_t number = cursor.slice * link.messages + message.number;
  const uint32_t slot = network_slot(channel, uint32_t(plan_->links), message.link, number);
  const uint64_t tag = tag_ + number;
  if (departs ? read_board(tags_[slot].by_kernel) != tag : users_[slot] != 0) return false;

  const size_t stride = slicing_.slice_bytes();
  const Payload payload = memory_.payload(
      slot * stride, slicing_.range(channel, message.part, cursor.slice * stride, stride).bytes);
  const bool is_reused = slicing_.has_work(channel, (number + 2) / link.messages * stride);
  for (const int peer : link.peers) {
    const Route route{peer, int(channel)};
    pending_.push_back(
        {route,
         departs ? network_.send(route, label_, payload) : network_.receive(route, label_, payload),
         tag, slot, departs ? Pending::State::Leaving : Pending::State::Arriving, is_reused});
  }
  users_[slot] = uint16_t(link.peers.size());
  if (departs) unsent_ += link.peers.size();
  if (++cursor.index == list.size()) cursor = {cursor.slice + 1, 0};
  return true;
}

bool CollectiveTraffic::finishes(Pending& message) {
  SlotTags& tags = tags_[message.slot];
  switch (message.state) {
    case Pending::State::Leaving:
      if (network_.sent(message.route) < message.number) return false;
      --unsent_;
      if (users_[message.slot] == 1) write_board(tags.by_proxy, message.tag);
      events_ += uint64_t(message.is_reused);
      break;
    case Pending::State::Arriving:
      if (network_.received(message.route) < message.number) return false;
      write_board(tags.by_proxy, message.tag);
      message.state = Pending::State::Arrived;
      ++events_;
      has_moved_ = true;
      return false;
    case Pending::State::Arrived:
      if (read_board(tags.by_kernel) != message.tag) return false;
      break;
  }
  --users_[message.slot];
  has_moved_ = true;
  return true;
}

bool CollectiveTraffic::advance() {
  if (!is_active_) return false;
  has_moved_ = false;
  bool is_all_issued = true;
  for (uint32_t channel = 0; channel < channels_; ++channel) {
    for (const bool departs : {true, false}) {
      while (issue(channel, departs)) has_moved_ = true;
      is_all_issued &= is_issued(channel, departs);
    }
  }
  std::erase_if(pending_, [&](Pending& message) { return finishes(message); });
  if (!is_all_issued || !pending_.empty()) return has_moved_;
  is_active_ = false;
  write_board(page_.retired, ++retired_);
  ++events_;
  return true;
}

void CollectiveTraffic::describe_wait(RemoteWait& wait, bool with_leftovers) const {
  const Collective kind = fields_of(label_.stamp).kind;
  const auto add_all = [&](Pending::State state) {
    for (const Pending& message : pending_) {
      if (message.state == state) wait.add(kind, label_, message.route.peer);
    }
  };
  add_all(Pending::State::Arriving);
  bool has_more_to_send = false;
  for (uint32_t channel = 0; is_active_ && channel < channels_; ++channel) {
    has_more_to_send |= !is_issued(channel, true);
  }
  if (!wait.wait && (with_leftovers || has_more_to_send)) add_all(Pending::State::Leaving);
}

}  // namespace tutti::cuda

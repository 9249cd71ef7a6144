#include "host/links/wire.h"

#include <numeric>

#include "base/error.h"
#include "host/buffers.h"

namespace tutti::host {

void Wire::start(const Call& call, const Plan& plan, const Cut& cut, Label label, Staging staging,
                 bool is_in_place) {
  call_ = &call;
  plan_ = &plan;
  cut_ = cut;
  label_ = label;
  lends_input_ = !is_in_place || plan.lends_in_place;
  lends_output_ = lends_input_ && plan.lends_output;

  next_offset_ = plan.arrivals.empty() ? cut.part_bytes() : 0;
  next_arrival_ = 0;
  first_awaited_ = 0;
  awaited_.resize(kQueueDepth * plan.remote_senders);
  unattended_.reserve(awaited_.size());
  sends_.reserve(kQueueDepth * plan.remote_receivers);

  const size_t buffers = kQueueDepth * (plan.remote_senders + plan.remote_receivers);
  staging_ = staging;
  buffer_bytes_ = round_up(cut.slice_bytes(), kApartBytes);
  if (buffers * buffer_bytes_ > staging.bytes.size()) {
    fail(ncclInternalError,
         "a schedule has more remote peers than its bound; report this as a bug");
  }
  free_buffers_.resize(buffers);
  std::iota(free_buffers_.rbegin(), free_buffers_.rend(), 0);
  users_of_buffer_.assign(buffers, 0);
}

Payload Wire::payload_of(const std::byte* data, size_t bytes) const noexcept {
  return {const_cast<std::byte*>(data), bytes,
          is_staged(data) ? staging_.memory : NetworkMemory::Unregistered};
}

// There is a buffer for every message that may be under way.
std::byte* Wire::take_buffer() noexcept {
  const size_t buffer = free_buffers_.back();
  free_buffers_.pop_back();
  return staging_.bytes.data() + buffer * buffer_bytes_;
}

void Wire::hold(const std::byte* data) noexcept {
  if (is_staged(data)) ++users_of_buffer_[size_t(data - staging_.bytes.data()) / buffer_bytes_];
}

void Wire::let_go(const std::byte* data) noexcept {
  if (!is_staged(data)) return;
  const size_t buffer = size_t(data - staging_.bytes.data()) / buffer_bytes_;
  if (--users_of_buffer_[buffer] == 0) free_buffers_.push_back(uint32_t(buffer));
}

void Wire::post_receives() noexcept {
  while (awaited_count_ < awaited_.size() && next_offset_ < cut_.part_bytes()) {
    const Arrival& next = plan_->arrivals[next_arrival_];
    const ByteRange slice = cut_.slice(next.part, next_offset_);
    if (++next_arrival_ == plan_->arrivals.size()) {
      next_arrival_ = 0;
      next_offset_ += cut_.slice_bytes();
    }
    if (slice.bytes == 0) continue;
    std::byte* const data = lends_output_ && next.output_segment
                                ? output_of(*call_, *next.output_segment) + slice.offset
                                : take_buffer();
    hold(data);
    const uint64_t number =
        network_.receive({next.peer, lane_}, label_, payload_of(data, slice.bytes));
    awaited_[(first_awaited_ + awaited_count_++) % awaited_.size()] = {next.peer, number, data};
  }
}

void Wire::collect() noexcept {
  std::erase_if(unattended_, [&](const Message& message) { return has_arrived(message); });
  std::erase_if(sends_, [&](const Message& message) {
    const bool is_sent = network_.sent({message.peer, lane_}) >= message.number;
    if (is_sent) let_go(message.data);
    return is_sent;
  });
}

void Wire::drop_awaited(size_t count) noexcept {
  for (; count != 0; --count, --awaited_count_) {
    let_go(awaited_[first_awaited_].data);
    if (++first_awaited_ == awaited_.size()) first_awaited_ = 0;
  }
}

bool Wire::takes_over(const PlanStep& step) noexcept {
  if (!step.only_receives() || !lends_output_ || unattended_.size() == awaited_.size())
    return false;
  post_receives();
  unattended_.push_back(awaited(0));
  drop_awaited(1);
  return true;
}

bool Wire::is_ready(const PlanStep& step) noexcept {
  if (awaited_count_ < step.arrivals) post_receives();
  for (size_t i = 0; i < step.arrivals; ++i) {
    if (!has_arrived(awaited(i))) return false;
  }
  if (!has_room_for(step)) collect();
  return has_room_for(step);
}

std::byte* Wire::buffer_for(const PlanStep& step) noexcept {
  return step.arrivals != 0 && is_staged(arrival(0)) ? arrival(0) : take_buffer();
}

void Wire::finish(const PlanStep& step, const std::byte* data, size_t bytes) noexcept {
  for (const int peer : step.remote_receivers) {
    hold(data);
    sends_.push_back({peer, network_.send({peer, lane_}, label_, payload_of(data, bytes)),
                      const_cast<std::byte*>(data)});
  }
  drop_awaited(step.arrivals);
}

void Wire::find_absent(const PlanStep* step, std::vector<int>& absent) const {
  const size_t before = absent.size();
  for (size_t i = 0; step != nullptr && i < std::min(step->arrivals, awaited_count_); ++i) {
    if (!has_arrived(awaited(i))) absent.push_back(awaited(i).peer);
  }
  for (const Message& message : unattended_) absent.push_back(message.peer);
  if (absent.size() != before || (step != nullptr && has_room_for(*step))) return;
  for (const Message& message : sends_) absent.push_back(message.peer);
}

}  // namespace tutti::host

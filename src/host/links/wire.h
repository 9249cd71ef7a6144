// One channel's messages to and from other islands. No function waits.
//
// Receives are posted ahead of the steps that need them. Where the plan allows, messages go from
// and to the program's buffers; the rest use staging buffers, the one freed last first. Each
// direction holds kQueueDepth messages per peer, which is what schedules are checked against.
#pragma once

#include <vector>

#include "host/cut.h"
#include "host/rank/plan_cache.h"
#include "host/rank/remote.h"

namespace tutti::host {

class Wire {
 public:
  Wire(Network& network, int lane) noexcept : network_(network), lane_(lane) {}

  // The call and the plan must outlast the run, and `staging` is this channel's alone.
  void start(const Call& call, const Plan& plan, const Cut& cut, Label label, Staging staging,
             bool is_in_place);

  bool may_send_input() const noexcept { return lends_input_; }
  bool may_send_output() const noexcept { return lends_output_; }

  void post_receives() noexcept;
  // Forgets the messages that have been delivered.
  void collect() noexcept;
  bool has_messages_under_way() const noexcept {
    return awaited_count_ != 0 || !sends_.empty() || !unattended_.empty();
  }

  // The rest is for the step whose turn it is. This takes it over if all it does is to receive into
  // the output, so that later steps need not wait.
  bool takes_over(const PlanStep& step) noexcept;
  bool is_ready(const PlanStep& step) noexcept;
  // The step's messages, in the order of its sources.
  std::byte* arrival(size_t index) const noexcept { return awaited(index).data; }
  // Where to put what the step sends. That may be one of its arrivals.
  std::byte* buffer_for(const PlanStep& step) noexcept;
  // Sends `data` to the step's remote receivers, and lets go of its arrivals.
  void finish(const PlanStep& step, const std::byte* data, size_t bytes) noexcept;

  // Adds the peers that hold up the step, or else the end of the run.
  void find_absent(const PlanStep* step, std::vector<int>& absent) const;

 private:
  struct Message {
    int peer;
    uint64_t number;
    std::byte* data;
  };

  const Message& awaited(size_t index) const noexcept {
    return awaited_[(first_awaited_ + index) % awaited_.size()];
  }
  void drop_awaited(size_t count) noexcept;
  bool has_arrived(const Message& message) const noexcept {
    return network_.received({message.peer, lane_}) >= message.number;
  }
  bool has_room_for(const PlanStep& step) const noexcept {
    return sends_.size() + step.remote_receivers.size() <= kQueueDepth * plan_->remote_receivers;
  }

  bool is_staged(const std::byte* data) const noexcept {
    return uintptr_t(data) - uintptr_t(staging_.bytes.data()) < staging_.bytes.size();
  }
  Payload payload_of(const std::byte* data, size_t bytes) const noexcept;
  std::byte* take_buffer() noexcept;
  void hold(const std::byte* data) noexcept;
  void let_go(const std::byte* data) noexcept;

  Network& network_;
  int lane_;

  const Call* call_ = nullptr;
  const Plan* plan_ = nullptr;
  Cut cut_;
  Label label_{};
  bool lends_input_ = false;
  bool lends_output_ = false;

  size_t next_offset_ = 0;  // Of the next receive to post.
  size_t next_arrival_ = 0;
  std::vector<Message> awaited_;  // A ring of posted receives, in the order of their steps.
  size_t first_awaited_ = 0;
  size_t awaited_count_ = 0;
  std::vector<Message> unattended_;  // Receives whose steps have been passed.
  std::vector<Message> sends_;

  Staging staging_{};
  size_t buffer_bytes_ = 0;
  std::vector<uint32_t> free_buffers_;
  std::vector<uint32_t> users_of_buffer_;
};

}  // namespace tutti::host

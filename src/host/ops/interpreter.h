// Runs one channel's plan, one slice at a time.
#pragma once

#include <optional>
#include <vector>

#include "host/links/line_links.h"
#include "host/links/slot_links.h"
#include "host/links/wire.h"
#include "host/ops/average.h"
#include "host/progress.h"
#include "host/rank/peer_memory.h"

namespace tutti::host {

// What all channels of a call have in common.
struct Run {
  const Call& call;
  Protocol protocol;
  int channels;
  size_t slice_bytes;
  Label label;
  std::span<const Offer> offers;  // One for each rank, if the plan reads their inputs.
};

class Interpreter {
 public:
  Interpreter(Context& context, PeerMemory& peer_memory, int channel);

  // The call, the offers and the plan must outlast the run.
  void start(const Run& run, const Plan& plan);

  // Until the island has `agreed` on the call, this uses nothing from its other ranks.
  Progress advance(bool agreed);

  // Whether the last turn ended for want of a rank of this island.
  bool awaits_memory() const noexcept { return awaits_memory_; }
  bool awaits_network() const noexcept { return wire_ && wire_->has_messages_under_way(); }
  // Adds the ranks of the whole communicator that hold up the run. Only across islands.
  void find_absent(std::vector<int>& absent);

 private:
  void choose_links(Protocol protocol, Channel channel);
  Progress run_slice(bool agreed);
  bool links_are_ready(const PlanStep& step, size_t bytes, bool agreed) noexcept;
  const std::byte* own_input(size_t offset, size_t bytes) const noexcept;
  bool find_sources(const PlanStep& step, ByteRange slice, std::byte* output);
  const std::byte* lent_source(const PlanStep& step) const noexcept;
  bool compute(const PlanStep& step, ByteRange slice);
  bool run(const PlanStep& step, ByteRange slice);

  Context& context_;
  PeerMemory& peer_memory_;
  int channel_;
  SlotLinks slot_links_;
  LineLinks line_links_;
  Averager averager_;
  std::optional<Wire> wire_;
  std::vector<const std::byte*> sources_;
  const std::byte* outgoing_ = nullptr;  // What the step sends to other islands.

  const Call* call_ = nullptr;
  const Plan* plan_ = nullptr;
  Links* links_ = &slot_links_;
  std::span<const Offer> offers_;
  uint64_t factor_ = 0;
  bool bypass_cache_ = false;
  bool awaits_memory_ = false;
  Cut cut_;
  size_t offset_ = 0;  // Of the current slice, within each part.
  size_t next_step_ = 0;
};

}  // namespace tutti::host

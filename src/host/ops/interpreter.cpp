#include "host/ops/interpreter.h"

#include <algorithm>

#include "host/buffers.h"

namespace tutti::host {

Interpreter::Interpreter(Context& context, PeerMemory& peer_memory, int channel)
    : context_(context),
      peer_memory_(peer_memory),
      channel_(channel),
      slot_links_(context, queues_of_channel(channel)),
      line_links_(context, channel),
      averager_(context.all_ranks) {
  if (context.remote) wire_.emplace(context.remote->network(), channel);
  sources_.reserve(size_t(context.ranks));
}

void Interpreter::choose_links(Protocol protocol, Channel channel) {
  const SlotArea area = context_.segment.channel_slots(protocol, channel);
  if (protocol == Protocol::Simple) {
    slot_links_.use(area);
    links_ = &slot_links_;
  } else {
    line_links_.use(protocol, area);
    links_ = &line_links_;
  }
}

void Interpreter::start(const Run& run, const Plan& plan) {
  const Call& call = run.call;
  const Channel channel{channel_, run.channels};
  slot_links_.drop_deliveries();
  call_ = &call;
  plan_ = &plan;
  offers_ = run.offers;
  if (context_.ranks > 1) choose_links(run.protocol, channel);
  if (scales_input(call)) factor_ = factor_of(call);
  // In place, the output's lines are in the cache already.
  bypass_cache_ = output_bytes(call, context_.all_ranks) >= context_.bypass_cache_bytes &&
                  call.input != call.output && !plan.reads_output;
  cut_ = Cut(plan.steps.empty() ? 0 : call.segment_bytes(), channel, plan.parts, run.slice_bytes);
  offset_ = 0;
  next_step_ = 0;
  if (!wire_) return cut_.even_out_slices();

  Staging staging = context_.remote->staging();
  const size_t share = whole_lines(staging.bytes.size() / size_t(channel.count));
  staging.bytes = staging.bytes.subspan(size_t(channel.index) * share, share);
  wire_->start(call, plan, cut_, run.label, staging, is_in_place(call, context_.all_ranks));
}

bool Interpreter::links_are_ready(const PlanStep& step, size_t bytes, bool agreed) noexcept {
  for (const Source& source : step.sources) {
    if (source.is_in_island() && !agreed) return false;
    if (source.from == Source::From::Link && links_->peek(source.peer, bytes) == nullptr) {
      return false;
    }
  }
  return std::all_of(step.receivers.begin(), step.receivers.end(),
                     [&](int peer) { return links_->has_room(peer); });
}

const std::byte* Interpreter::own_input(size_t offset, size_t bytes) const noexcept {
  if (!scales_input(*call_)) return input_of(*call_) + offset;
  std::byte* const scratch = context_.segment.scratch(context_.rank);
  context_.reducer.scale(call_->type, factor_, input_of(*call_) + offset, scratch, bytes);
  return scratch;
}

bool Interpreter::find_sources(const PlanStep& step, ByteRange slice, std::byte* output) {
  sources_.clear();
  size_t arrivals = 0;
  for (const Source& source : step.sources) {
    const size_t offset = size_t(source.segment) * call_->segment_bytes() + slice.offset;
    const std::byte* data = nullptr;
    switch (source.from) {
      case Source::From::Input:
        data = own_input(offset, slice.bytes);
        break;
      case Source::From::Output:
        data = output_of(*call_) + offset;
        break;
      case Source::From::Link:
        data = links_->peek(source.peer, slice.bytes);
        break;
      case Source::From::PeerInput:
        // Only plain copies read through the kernel, so their bytes can go straight to the output.
        data = peer_memory_.fetch(source.peer, offers_[size_t(source.peer)], {offset, slice.bytes},
                                  output);
        break;
      case Source::From::Network:
        data = wire_->arrival(arrivals++);
        break;
    }
    if (data == nullptr) return false;
    sources_.push_back(data);
  }
  return true;
}

// The step's only source, if that stays as it is while the network reads it.
const std::byte* Interpreter::lent_source(const PlanStep& step) const noexcept {
  if (sources_.size() != 1) return nullptr;
  const bool is_plain_input = step.sources[0].from == Source::From::Input && !scales_input(*call_);
  return step.arrivals == 1 || (is_plain_input && wire_->may_send_input()) ? sources_[0] : nullptr;
}

bool Interpreter::compute(const PlanStep& step, ByteRange slice) {
  std::byte* output =
      step.output_segment ? output_of(*call_, *step.output_segment) + slice.offset : nullptr;
  if (!find_sources(step, slice, output)) return false;

  std::array<std::byte*, 3> targets{};
  size_t target_count = 0;
  const bool writes_output = output != nullptr && (sources_.size() > 1 || sources_[0] != output);
  if (writes_output) targets[target_count++] = output;
  if (!step.receivers.empty() && sources_.size() == 1 && links_ == &slot_links_) {
    slot_links_.fill(sources_[0], slice.bytes);
  } else if (!step.receivers.empty()) {
    targets[target_count++] = links_->next_slot();
  }
  if (!step.remote_receivers.empty()) {
    outgoing_ = lent_source(step);
    // An output that has bypassed the cache would have to be fetched again.
    if (outgoing_ == nullptr && wire_->may_send_output() && !bypass_cache_) outgoing_ = output;
    if (outgoing_ == nullptr) outgoing_ = targets[target_count++] = wire_->buffer_for(step);
  }
  if (target_count == 0) return true;

  reduce::Job job{sources_.data(), sources_.size(), targets.data(),
                  target_count,    slice.bytes,     bypass_cache_ && writes_output};
  if (call_->op == ReduceOp::Avg) averager_.prepare(job, call_->type, step);
  context_.reducer.combine(call_->type, call_->op, job);
  return true;
}

bool Interpreter::run(const PlanStep& step, ByteRange slice) {
  if (step.only_empties_link() && links_ == &slot_links_ && !plan_->reads_output) {
    std::byte* const output = output_of(*call_, *step.output_segment) + slice.offset;
    slot_links_.take(step.sources[0].peer, {output, slice.bytes, bypass_cache_});
    return true;
  }
  const auto is_peer_input = [](const Source& s) { return s.from == Source::From::PeerInput; };
  const bool computed = std::any_of(step.sources.begin(), step.sources.end(), is_peer_input)
                            ? peer_memory_.guarded([&] { return compute(step, slice); })
                            : compute(step, slice);
  if (!computed) return false;
  if (!step.receivers.empty()) links_->send(step.receivers, slice.bytes);
  for (const Source& source : step.sources) {
    if (source.from == Source::From::Link) links_->release(source.peer);
  }
  if (wire_) wire_->finish(step, outgoing_, slice.bytes);
  return true;
}

Progress Interpreter::run_slice(bool agreed) {
  awaits_memory_ = false;
  if (offset_ >= cut_.part_bytes()) return Progress::Done;
  const size_t first_step = next_step_;
  for (; next_step_ < plan_->steps.size(); ++next_step_) {
    const PlanStep& step = plan_->steps[next_step_];
    const ByteRange slice = cut_.slice(step.part, offset_);
    if (slice.bytes == 0) continue;  // The other end of its messages skips it too.
    if (wire_ && wire_->takes_over(step)) continue;
    if (wire_ && !wire_->is_ready(step)) return moved_if(next_step_ != first_step);
    awaits_memory_ = !links_are_ready(step, slice.bytes, agreed) || !run(step, slice);
    if (!awaits_memory_) continue;
    if (next_step_ != first_step) return Progress::Moved;
    slot_links_.use_idle_time();
    return Progress::Blocked;
  }
  next_step_ = 0;
  offset_ += cut_.slice_bytes();
  if (offset_ < cut_.part_bytes()) return Progress::Moved;
  context_.bells.ring();  // Not behind the last copies.
  slot_links_.deliver_all();
  return Progress::Done;
}

Progress Interpreter::advance(bool agreed) {
  if (!wire_) return run_slice(agreed);
  const bool had_steps = offset_ < cut_.part_bytes();
  const Progress progress = run_slice(agreed);
  wire_->collect();
  wire_->post_receives();
  // The program may reuse its buffers as soon as the call has returned.
  if (progress == Progress::Done && wire_->has_messages_under_way()) return moved_if(had_steps);
  return progress;
}

void Interpreter::find_absent(std::vector<int>& absent) {
  const PlanStep* const step = offset_ < cut_.part_bytes() ? &plan_->steps[next_step_] : nullptr;
  wire_->find_absent(step, absent);
  if (step == nullptr) return;
  const Island& island = context_.remote->island();
  const size_t bytes = cut_.slice(step->part, offset_).bytes;
  for (const Source& source : step->sources) {
    if (source.from == Source::From::Link && links_->peek(source.peer, bytes) == nullptr) {
      absent.push_back(island.global(source.peer));
    }
  }
  for (const int peer : step->receivers) {
    if (!links_->has_room(peer)) absent.push_back(island.global(peer));
  }
}

}  // namespace tutti::host

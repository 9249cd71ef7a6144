#include "cuda/proxy/runner.h"

#include <algorithm>
#include <map>

#include "schedule/footprint.h"

namespace tutti::cuda {

Runner::Runner(Island& island, Post& post, Mover& mover)
    : island_(island),
      session_(island.whole()),
      post_(post),
      mover_(mover),
      sends_(size_t(session_.size())),
      receives_(size_t(session_.size())) {}

void Runner::start(std::shared_ptr<const Errand> errand) {
  errand_ = std::move(errand);
  mover_.begin(errand_->blocks);
  current_ = 0;
  state_ = failed_ ? State::Spoiling : State::Running;
  if (failed_) return;
  if (has_transfers()) return start_transfers();
  for (const PlannedCall& planned : errand_->calls) {
    session_.record_call(planned.call.kind, stamp_of(planned.call), planned.call.root);
  }
  post_.near_links().collectives_of(island_.rank()).fetch_add(errand_->calls.size());
}

bool Runner::start_collective() {
  const auto& [call, courses, chunk_bytes, protocol] = errand_->calls[current_];
  if (!post_.start_collective(int(courses->size()), chunk_bytes, protocol)) return false;
  const Label label{++collectives_, stamp_of(call)};
  const size_t bytes = call.segment_bytes();
  const bool in_place = is_in_place(call, session_.size());
  for (size_t channel = 0; channel < courses->size(); ++channel) {
    const ByteRange range = part_of(bytes, courses->size(), channel);
    if (range.bytes == 0 && channel > 0) break;
    strands_.emplace_back(post_, mover_, int(channel))
        .add({&call, &(*courses)[channel], range, chunk_bytes, label, in_place});
  }
  return true;
}

void Runner::start_transfers() {
  std::map<std::pair<int, bool>, Strand*> routes;
  std::vector<const Call*> own_sends;
  std::vector<const Call*> own_receives;
  for (const auto& [call, courses, chunk_bytes, protocol] : errand_->calls) {
    session_.record_call(call.kind, stamp_of(call), call.root);
    const bool sends = call.kind == Collective::Send;
    if (!courses) {
      (sends ? own_sends : own_receives).push_back(&call);
      continue;
    }
    Strand*& strand = routes[{call.root, sends}];
    if (strand == nullptr) strand = &strands_.emplace_back(post_, mover_, kTransferLane);
    const Label label{++(sends ? sends_ : receives_)[size_t(call.root)], stamp_of(call)};
    strand->add({&call, courses->data(), {0, call.segment_bytes()}, chunk_bytes, label, false});
  }
  copy_to_self(own_sends, own_receives);
}

// The group has checked that they pair up.
void Runner::copy_to_self(std::span<const Call* const> sends,
                          std::span<const Call* const> receives) {
  for (size_t index = 0; index < sends.size(); ++index) {
    const Call& send = *sends[index];
    const Call& receive = *receives[index];
    mover_.submit({OrderKind::Combine,
                   &send,
                   {static_cast<std::byte*>(const_cast<void*>(send.input))},
                   {static_cast<std::byte*>(receive.output)},
                   send.segment_bytes()});
  }
}

bool Runner::advance() {
  if (state_ == State::Running) return run();
  bool moved = false;
  for (Strand& strand : strands_) moved |= strand.advance();
  if (mover_.busy()) return moved;
  if (state_ == State::Spoiling) {
    spoil_outputs();
    mover_.end();
    state_ = State::Ending;
  } else {
    strands_.clear();
    errand_.reset();
  }
  return true;
}

bool Runner::run() {
  const bool is_last = has_transfers() || current_ + 1 == errand_->calls.size();
  if (!has_transfers() && strands_.empty() && !start_collective()) return false;
  bool moved = false;
  for (Strand& strand : strands_) moved |= strand.advance();
  const auto all = [&](auto has_come_to) {
    return std::all_of(strands_.begin(), strands_.end(), std::mem_fn(has_come_to));
  };
  if (!is_last) {
    if (!all(&Strand::is_done)) return moved;
    strands_.clear();
    ++current_;
    return true;
  }
  if (!all(&Strand::is_left_to_the_kernel) || post_.has_binding_messages() || session_.failed()) {
    return moved;
  }
  mover_.end();
  state_ = State::Ending;
  return true;
}

void Runner::fail() noexcept {
  failed_ = true;
  strands_.clear();
  if (!errand_ || state_ != State::Running) return;
  mover_.cancel();
  state_ = State::Spoiling;
}

void Runner::spoil_outputs() {
  for (const PlannedCall& planned : std::span(errand_->calls).subspan(current_)) {
    const Call& call = planned.call;
    if (!is_float(call.type) || call.output == nullptr) continue;
    mover_.submit({OrderKind::Spoil,
                   &call,
                   {},
                   {static_cast<std::byte*>(call.output)},
                   output_bytes(call, session_.size())});
  }
}

void Runner::report_wait(std::chrono::steady_clock::time_point since, const char* advice) {
  absent_.clear();
  std::optional<Wait> wait;
  for (const Strand& strand : strands_) {
    const Leg* leg = strand.find_absent(absent_);
    if (leg == nullptr || wait) continue;
    wait = Wait{leg->call->kind, leg->label.call_number, leg->label.stamp, since, {}};
  }
  if (!wait && !mover_.busy()) {
    for (const Post::Delivery& delivery : post_.deliveries()) {
      // A small Send may wait for its Recv as long as it likes.
      const bool is_needed =
          !errand_ ? post_.is_far(delivery.route.peer)
                   : delivery.binds || (!has_transfers() && delivery.route.lane != kTransferLane);
      if (!is_needed) continue;
      const Label label = delivery.label;
      absent_.push_back(delivery.route.peer);
      if (!wait)
        wait = Wait{fields_of(label.stamp).kind, label.call_number, label.stamp, since, {}};
    }
  }
  if (!wait) return;
  std::sort(absent_.begin(), absent_.end());
  absent_.erase(std::unique(absent_.begin(), absent_.end()), absent_.end());
  wait->absent_ranks = absent_;
  wait->advice = advice;
  session_.still_waiting(*wait);
}

}  // namespace tutti::cuda

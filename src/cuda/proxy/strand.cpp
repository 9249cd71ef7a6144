#include "cuda/proxy/strand.h"

#include <algorithm>

namespace tutti::cuda {
namespace {

constexpr size_t kStagesAhead = 32;

}  // namespace

bool Strand::advance() {
  bool moved = false;
  for (; started_ > 0 && stages_.front().move <= mover_.finished(); --started_) {
    finish(stages_.front());
    stages_.pop_front();
    moved = true;
  }
  while (leg_ < legs_.size() && stages_.size() < kStagesAhead && look_ahead()) moved = true;
  for (; started_ < stages_.size() && start(stages_[started_]); ++started_) moved = true;
  return moved;
}

// Makes room for the next step's messages, so that they can arrive before the step is due.
bool Strand::look_ahead() {
  const Leg& leg = legs_[leg_];
  const Course& course = *leg.course;
  if (step_ == course.steps.size()) {
    step_ = 0;
    slice_at_ += leg.chunk_bytes;
    if (course.steps.empty() || slice_at_ >= part_of(leg.range.bytes, course.parts, 0).bytes) {
      slice_at_ = 0;
      ++leg_;
    }
    return true;
  }
  const CourseStep& step = course.steps[step_];
  const ByteRange part = part_of(leg.range.bytes, course.parts, size_t(step.step.part));
  // The other end of a skipped step's messages skips it too.
  if (slice_at_ < part.bytes || (slice_at_ == 0 && step.step.part == 0)) {
    if (!post_.can_expect(step.senders, lane_)) return false;
    const ByteRange slice{leg.range.offset + part.offset + slice_at_,
                          std::min(leg.chunk_bytes, part.bytes - slice_at_)};
    Stage& stage = stages_.emplace_back(Stage{&leg, &step, slice, {}, {}});
    for (const int sender : step.senders) {
      stage.arrivals.push_back(post_.expect({sender, lane_}, leg.label, slice.bytes));
    }
  }
  ++step_;
  return true;
}

bool Strand::start(Stage& stage) {
  const Leg& leg = *stage.leg;
  const Call& call = *leg.call;
  const CourseStep& step = *stage.step;
  // An earlier step may still be at work on the same bytes.
  if (started_ > 0 && step.uses_output && (leg.in_place || leg.course->reads_output)) return false;
  const auto has_come = [&](const Post::Arrival& arrival) {
    return post_.find(arrival, leg.label) != nullptr;
  };
  if (!std::all_of(stage.arrivals.begin(), stage.arrivals.end(), has_come) ||
      !post_.can_depart(step.receivers, lane_)) {
    return false;
  }

  const auto locate = [&](const void* buffer, int segment) {
    return static_cast<std::byte*>(const_cast<void*>(buffer)) +
           size_t(segment) * call.segment_bytes() + stage.slice.offset;
  };
  const bool averages = step.step.completes && call.op == ReduceOp::Avg;
  Move move{averages ? OrderKind::Average : OrderKind::Combine, &call, {}, {}, stage.slice.bytes};
  auto arrival = stage.arrivals.begin();
  for (const Operand& source : step.step.sources) {
    if (source.place == Operand::Place::Peer) {
      post_.add_source(*arrival++, leg.label, move);
    } else if (source.place == Operand::Place::Output) {
      move.sources.push_back(locate(call.output, source.index));
    } else {
      if (call.op == ReduceOp::PreMulSum) move.scaled_source = int(move.sources.size());
      move.sources.push_back(locate(call.input, source.index));
    }
  }
  for (const Operand& target : step.step.targets) {
    if (target.place != Operand::Place::Output) continue;
    move.targets.push_back(locate(call.output, target.index));
  }
  stage.departure = post_.prepare(step.receivers, lane_, leg.label, move);
  stage.move = mover_.submit(std::move(move));
  return true;
}

void Strand::finish(const Stage& stage) {
  const Leg& leg = *stage.leg;
  // A large Send ends only once the network has taken it, which may need the Recv.
  const bool binds = lane_ != kTransferLane || leg.range.bytes > kLargestBufferedSend;
  post_.send(stage.departure, stage.step->receivers, lane_, leg.label, stage.slice.bytes, binds);
  for (const Post::Arrival& arrival : stage.arrivals) post_.release(arrival);
}

// A program may exit as soon as its stream is done, so messages must have been handed on by then.
// And a kernel that gives up waiting for a flagged one must still be there to spoil the output.
bool Strand::is_left_to_the_kernel() const noexcept {
  const auto is_flagged = [&](const Post::Arrival& arrival) { return post_.is_flagged(arrival); };
  return leg_ == legs_.size() && started_ == stages_.size() &&
         std::all_of(stages_.begin(), stages_.end(), [&](const Stage& stage) {
           return stage.step->receivers.empty() &&
                  std::none_of(stage.arrivals.begin(), stage.arrivals.end(), is_flagged);
         });
}

const Leg* Strand::find_absent(std::vector<int>& absent) const {
  if (stages_.empty()) return nullptr;
  const Stage& stage = stages_.front();
  const size_t before = absent.size();
  for (const Post::Arrival& arrival : stage.arrivals) {
    if (post_.find(arrival, stage.leg->label) == nullptr || !post_.is_written(arrival)) {
      absent.push_back(arrival.route.peer);
    }
  }
  if (absent.size() > before) return stage.leg;
  if (started_ > 0) return nullptr;
  for (const Post::Delivery& delivery : post_.deliveries()) {
    const Route route = delivery.route;
    if (route.lane != lane_) continue;
    if (lane_ != kTransferLane || route.peer == stage.leg->call->root) absent.push_back(route.peer);
  }
  return absent.size() > before ? stage.leg : nullptr;
}

}  // namespace tutti::cuda

#include "host/submit/lane.h"

#include <thread>

#include "host/buffers.h"

namespace tutti::host {
namespace {

// A peer may abort as soon as its own call has returned, so what it left behind is still used.
// That is at most a full queue, and the stages around it.
constexpr int kTurnsAfterFault = kQueueDepth + 6;
// Other ranks may still have to pass on what that peer gave them. They get this long.
constexpr std::chrono::milliseconds kTimeAfterFault{400};
// Whether a peer on another island had finished cannot be seen, so a call goes on while data comes.
constexpr std::chrono::milliseconds kSilenceAfterFault{40};

}  // namespace

Lane::Lane(Session& session, const Settings& settings, const Connect& connect,
           Statistics& statistics)
    : context_(session, settings, connect),
      peer_memory_(context_),
      collectives_(context_, peer_memory_, settings),
      transfers_(context_, peer_memory_),
      remote_transfers_(context_),
      stopwatch_(statistics) {}

void Lane::time(const Call& call) noexcept {
  stopwatch_.statistics()
      .row(call.kind, call.segment_bytes())
      .algorithm.store(collectives_.algorithm_for(call).value_or(Statistics::kNoAlgorithm),
                       std::memory_order_relaxed);
  stopwatch_.start();
}

void Lane::enter() noexcept {
  if (running_.load(std::memory_order_relaxed)) return;
  // stop() sets its flag and then reads ours, so it either waits for this group or is seen here.
  running_.store(true);
  was_stopped_ = stopped_.load();
  gave_up_ = false;
  turns_after_fault_ = was_stopped_ || context_.session.failed() ? 0 : kTurnsAfterFault;
}

void Lane::add(const Call& call) noexcept {
  enter();
  if (was_stopped_) return;
  stopwatch_.add(call.kind, call.segment_bytes());
  try {
    if (!is_point_to_point(call.kind)) {
      calls_.push_back(&call);
    } else if (call.is_one_sided()) {
      one_sided_.add(call);
    } else if (const int peer = context_.in_island(call.root); peer >= 0) {
      transfers_.add(call, peer);
    } else {
      remote_transfers_.add(call);
    }
  } catch (...) {
    raise_current_exception();
    spoil_output(call, context_.all_ranks);
  }
}

bool Lane::finish_at_once(const Call& call, Stamp stamp) noexcept {
  enter();
  const bool may_begin = turns_after_fault_ > 0;
  if (may_begin && collectives_.finish_at_once(call, stamp)) {
    if (call.bias != nullptr) add_bias(call);
    running_.store(false, std::memory_order_release);
    return true;
  }
  call_has_begun_ = may_begin && collectives_.is_under_way();
  add(call);
  return false;
}

bool Lane::transfer_at_once(std::span<const Task> tasks) noexcept {
  enter();
  const bool may_begin = turns_after_fault_ > 0 && !context_.remote;
  for (const Task& task : tasks) {
    if (task.call.kind != Collective::Send) continue;
    if (!may_begin || !transfers_.send_at_once(task.call)) add(task.call);
  }
  context_.bells.ring();
  for (const Task& task : tasks) {
    if (task.call.kind != Collective::Recv) continue;
    if (!may_begin || !transfers_.receive_at_once(task.call)) add(task.call);
  }
  // Adding a call may have failed the session.
  if (!may_begin || turns_after_fault_ == 0 || !transfers_.finished()) return false;
  context_.bells.ring();
  stopwatch_.stop();
  running_.store(false, std::memory_order_release);
  return true;
}

void Lane::add_settling() noexcept {
  enter();
  settles_ = true;
}

Progress Lane::advance_collectives(bool failed) {
  if (settles_)
    return board().agreed() && transfers_.settled() ? Progress::Done : Progress::Blocked;
  bool moved = false;
  for (; next_call_ < calls_.size(); ++next_call_) {
    if (failed && !call_has_begun_) return moved_if(moved);
    const Progress progress = collectives_.advance(*calls_[next_call_]);
    call_has_begun_ = progress != Progress::Done;
    if (progress != Progress::Done) return moved ? Progress::Moved : progress;
    if (calls_[next_call_]->bias != nullptr) add_bias(*calls_[next_call_]);
    moved = true;
  }
  return Progress::Done;
}

void Lane::add_bias(const Call& call) const noexcept {
  auto* const output = static_cast<std::byte*>(call.output);
  const std::array<const std::byte*, 2> sources{output, static_cast<const std::byte*>(call.bias)};
  context_.reducer.combine(call.type, call.bias_op(),
                           {sources.data(), sources.size(), &output, 1, call.segment_bytes()});
}

Progress Lane::advance_all(bool failed) {
  const Progress collectives = advance_collectives(failed);
  const Progress transfers = transfers_.finished() ? Progress::Done : transfers_.advance();
  Progress progress = both(collectives, transfers);
  if (!one_sided_.finished()) [[unlikely]] {
    progress = both(progress, one_sided_.advance(failed));
  }
  return context_.remote ? advance_network(progress, failed) : progress;
}

Progress Lane::advance_network(Progress within_island, bool failed) noexcept {
  Progress progress = within_island;
  if (!remote_transfers_.finished()) {
    const bool may_go_on = !failed || remote_transfers_.has_messages_under_way();
    progress = both(progress, may_go_on ? remote_transfers_.advance() : Progress::Blocked);
  }
  if (progress == Progress::Done) return progress;
  context_.bells.ring();  // Not behind a system call.
  if (awaits_network() && context_.remote->network().progress()) progress = Progress::Moved;
  if (failed && progress == Progress::Moved) moved_after_fault_ = std::chrono::steady_clock::now();
  return progress;
}

bool Lane::awaits_network() const noexcept {
  return context_.remote &&
         (remote_transfers_.has_messages_under_way() || collectives_.awaits_network());
}

bool Lane::awaits_memory() noexcept {
  const bool in_collective = next_call_ < calls_.size();
  return settles_ || !transfers_.finished() || !one_sided_.finished() ||
         (in_collective && collectives_.awaits_memory());
}

bool Lane::may_yet_finish() noexcept {
  if (turns_after_fault_ <= 0 || stopped_.load()) return false;
  const auto now = std::chrono::steady_clock::now();
  if (!fault_seen_) fault_seen_ = moved_after_fault_ = now;
  const bool may_get_more = context_.remote && now - moved_after_fault_ < kSilenceAfterFault;
  return now - *fault_seen_ < kTimeAfterFault &&
         (may_get_more || collectives_.a_peer_has_finished());
}

Progress Lane::advance() noexcept {
  // Read first, so that this turn sees all that a peer published before it failed.
  const bool failed = was_stopped_ || context_.session.failed();
  const bool may_wait = !failed || may_yet_finish();
  if (may_wait || turns_after_fault_-- > 0) {
    try {
      const Progress progress = advance_all(failed);
      context_.bells.ring();
      if (may_wait || progress != Progress::Blocked) return progress;
    } catch (...) {
      raise_current_exception();
    }
  }
  give_up();
  return Progress::Done;
}

void Lane::give_up() noexcept {
  gave_up_ = true;
  peer_memory_.withdraw();
  // Otherwise it goes on delivering what earlier calls have sent.
  if (awaits_network()) context_.remote->network().stop();
  for (; next_call_ < calls_.size(); ++next_call_)
    spoil_output(*calls_[next_call_], context_.all_ranks);
  transfers_.abandon();
  remote_transfers_.abandon();
  one_sided_.abandon();
}

void Lane::raise_current_exception() noexcept {
  turns_after_fault_ = 0;
  context_.raise_current_exception();
}

void Lane::report_wait(std::chrono::steady_clock::time_point since) noexcept {
  try {
    const Call* const call = next_call_ < calls_.size() ? calls_[next_call_] : nullptr;
    if (call != nullptr || settles_) collectives_.report_wait(call, since);
    if (settles_) transfers_.report_unmatched_send(since);
    if (!transfers_.finished()) transfers_.report_wait(since);
    if (!remote_transfers_.finished()) remote_transfers_.report_wait(since);
    if (!one_sided_.finished()) one_sided_.report_wait(since);
  } catch (...) {
    raise_current_exception();
  }
}

void Lane::leave() noexcept {
  stopwatch_.stop();
  context_.bells.retract_sleep();
  peer_memory_.end_offers();
  calls_.clear();
  next_call_ = 0;
  call_has_begun_ = false;
  settles_ = false;
  running_.store(false, std::memory_order_release);
}

void Lane::wake() noexcept {
  context_.bells.wake_everyone();
  if (context_.remote) context_.remote->network().wake();
}

void Lane::stop() noexcept {
  stopped_.store(true);
  wake();
  while (running_.load()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

}  // namespace tutti::host

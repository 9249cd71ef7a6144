#include "cuda/faults/hold.h"

#include <algorithm>

#include "base/log.h"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {
namespace {

constexpr double kGraceSeconds = 5;
constexpr double kGraceOnceKnownSeconds = 300;  // A watchdog may want to write a dump first.
// Time in which the process did not run is no part of the grace.
constexpr double kLongestTickSeconds = 0.25;
// A time-sliced kernel can miss some ticks and still be there.
constexpr double kLongestSilenceSeconds = 2;

// A program that aborts its communicators one by one is dealing with the fault, so each release
// starts the others' grace anew.
std::atomic<uint64_t> releases_in_process = 0;

}  // namespace

bool Hold::waits_for_agent() const noexcept {
  return follows_agent_ && read_board(board_.mandate.given.open) != 0 &&
         read_board(board_.mandate.done.forced) == 0;
}

void Hold::release() noexcept {
  ++releases_in_process;
  write_board(board_.verdict, Verdict::Release);
}

void Hold::rearm_when_idle() noexcept {
  if (!order_.used_by_graphs()) return;
  if (order_.sees_replays() && has_ended()) return rearm();
  rearms_ = true;
}

void Hold::rearm() noexcept {
  rearms_ = false;
  is_known_ = false;
  write_board(board_.mandate.given.open, 0);
  write_board(board_.mandate.done.open, 0);
  write_board(board_.mandate.done.forced, 0);
  write_board(board_.has_failing_kernel, 0);
  write_board(board_.verdict, Verdict::Hold);
}

bool Hold::tick() noexcept {
  const Clock::time_point now = Clock::now();
  const double seconds =
      std::min(std::chrono::duration<double>(now - std::exchange(last_tick_, now)).count(),
               kLongestTickSeconds);
  const bool is_held = std::atomic_ref(board_.has_failing_kernel).exchange(0) != 0 ||
                       (read_board(board_.failed) != 0 && waits_for_agent());
  const uint64_t releases = releases_in_process;
  const bool has_news = std::exchange(releases_seen_, releases) != releases;
  quiet_seconds_ = is_held || has_news ? 0 : quiet_seconds_ + seconds;
  if (const Verdict verdict = read_board(board_.verdict); verdict != Verdict::Hold) {
    held_seconds_.reset();
    // Where no event marks the end of a replay, only a long silence shows it.
    const bool may_have_ended = order_.sees_replays() || quiet_seconds_ >= kGraceSeconds;
    if (verdict == Verdict::Release && rearms_ && may_have_ended && has_ended()) rearm();
    return false;
  }
  if (has_news || quiet_seconds_ > kLongestSilenceSeconds) held_seconds_.reset();
  if (held_seconds_) *held_seconds_ += seconds;
  if (!is_held) return false;
  if (!held_seconds_) held_seconds_ = 0;
  return *held_seconds_ >=
         grace_seconds_.value_or(is_known_ ? kGraceOnceKnownSeconds : kGraceSeconds);
}

void Hold::trap(std::string_view reason) noexcept {
  log::alert(
      "rank {}: a failed call has held its stream for {:.1f} s, so its kernel traps and this CUDA "
      "context ends with an error; to go on in the same process, wait with tuttiCommSynchronize "
      "and "
      "then abort or shrink the communicator. The call failed because {}",
      rank_, held_seconds_.value_or(0), reason);
  write_board(board_.verdict, Verdict::Trap);
  if (!waits_for_agent()) return;
  try {
    const driver::ContextScope scope(context_.handle());
    const driver::RelaxedCapture relaxed;
    EndHold end{.traps = true, .board = nullptr, .output = nullptr, .bytes = 0, .type = {}};
    context_.launch_aside(Kernel::EndHold, kWarpThreads, &end);
  } catch (const std::exception& error) {
    log::alert("rank {}: its stream stays held: {}", rank_, error.what());
  }
}

}  // namespace tutti::cuda

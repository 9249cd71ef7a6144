#include "cuda/proxy/proxy.h"

#include <sys/prctl.h>

#include <algorithm>

#include "base/thread.h"

namespace tutti::cuda {
namespace {

using std::chrono::microseconds;

// A kernel cannot wake a thread, so the proxy polls. Its naps grow with the time for which nothing
// has happened, which bounds both the delay that they add and the CPU time that a long wait takes.
constexpr microseconds kProxySpin{1000};
constexpr int kWaitsPerNap = 32;
constexpr microseconds kShortNap{200}, kLongNap{2000};
constexpr std::chrono::milliseconds kLongWait{200};
constexpr std::chrono::milliseconds kReportInterval{50};

}  // namespace

Proxy::Proxy(Island& island, Network& network, const ProxySetup& setup, const SlotSizes& sizes)
    : island_(island),
      network_(network),
      board_(*setup.board),
      crew_(setup.crew),
      post_(island, network, setup.post, sizes),
      mover_(setup.mailbox, setup.geometry, setup.scratch, island.whole().size()),
      runner_(island, post_, mover_),
      thread_(start_thread([this, enter = setup.enter_context] {
        if (enter) enter();
        serve();
      })) {}

Proxy::~Proxy() {
  abandon();
  quitting_ = true;
  wake();
  thread_.join();
  if (!is_settled() || island_.failed()) network_.stop();
}

uint32_t Proxy::file(Errand errand) {
  auto shared = std::make_shared<const Errand>(std::move(errand));
  std::unique_lock lock(mutex_);
  while (++last_ticket_ == 0 || !errands_.try_emplace(last_ticket_, shared).second) continue;
  const uint32_t ticket = last_ticket_;
  filed_ = errands_.size();
  lock.unlock();
  wake();
  return ticket;
}

void Proxy::forget_destroyed_graphs() {
  if (filed_ == 0) return;
  const std::lock_guard lock(mutex_);
  std::erase_if(errands_, [](const auto& entry) {
    return entry.second->graphs && entry.second->graphs->expired();
  });
  filed_ = errands_.size();
}

RankSet Proxy::ranks_behind() noexcept {
  const NearLinks& links = post_.near_links();
  const uint64_t own = links.collectives_of(island_.rank());
  RankSet behind = 0;
  for (int rank = 0; rank < island_.size(); ++rank) {
    if (links.collectives_of(rank) < own) behind |= only(rank);
  }
  return behind;
}

// Either this sees that the proxy is asleep, or the proxy sees `woken_` before it sleeps.
void Proxy::wake() noexcept {
  woken_ = true;
  if (asleep_) network_.wake();
}

void Proxy::serve() noexcept {
  prctl(PR_SET_TIMERSLACK, 1000UL);  // The default would add 50 microseconds to every nap.
  Clock::time_point last_moved = Clock::now();
  Clock::time_point last_needed = last_moved;
  Clock::time_point last_report = last_moved;
  while (!quitting_) {
    try {
      const bool moved = take_turn();
      const Clock::time_point now = Clock::now();
      if (moved) last_moved = last_report = now;
      if (moved || (woken_ && woken_.exchange(false))) {
        last_needed = now;
        continue;
      }
      if (now - last_report >= kReportInterval) {
        last_report = now;
        report_wait(last_moved);
      }
      rest(now - last_needed);
    } catch (const std::exception& error) {
      const auto* known = dynamic_cast<const Error*>(&error);
      const int rank = island_.whole().rank();
      island_.whole().raise(Fault{known != nullptr ? known->code() : ncclSystemError, rank,
                                  fmt::format("rank {}: {}", rank, error.what())});
    }
  }
}

bool Proxy::take_turn() {
  if (!failed_ && island_.failed()) {
    failed_ = true;
    network_.stop();
    runner_.fail();
  }
  bool moved = !failed_ && post_.advance();
  if (runner_.errand() == nullptr) moved |= take_errand();
  if (runner_.errand() != nullptr) {
    moved |= runner_.advance();
    if (runner_.is_ending() && post_.has_far_messages()) exit_delay_.hold();
    moved |= mover_.advance();
    open_gate();
  }
  if (runner_.errand() == nullptr && !settled_ && (failed_ || !post_.has_far_messages())) {
    settled_ = true;
    hurried_ = false;
  }
  if (failed_ || !post_.has_far_messages()) exit_delay_.release();
  return moved;
}

bool Proxy::take_errand() {
  const uint32_t ticket = mover_.take_ticket();
  if (ticket == 0) return false;
  std::shared_ptr<const Errand> errand;
  {
    const std::lock_guard lock(mutex_);
    errand = errands_.at(ticket);
    if (!errand->graphs) errands_.erase(ticket);
    filed_ = errands_.size();
  }
  settled_ = false;
  runner_.start(std::move(errand));
  return true;
}

void Proxy::open_gate() const noexcept {
  const Errand* errand = runner_.errand();
  if (errand == nullptr || errand->passes == 0 || !mover_.awaits_kernel()) return;
  const std::atomic_ref open(board_.ranks[errand->lead].gates[kRoundGate].open);
  if (open.load(std::memory_order_relaxed) == 0) open.store(1);
}

void Proxy::report_wait(Clock::time_point since) {
  if (failed_ || (runner_.errand() == nullptr && !hurried_)) return;
  runner_.report_wait(since, (ranks_behind() & crew_) != 0 ? kSharedGpuAdvice : nullptr);
}

void Proxy::rest(Clock::duration idle_for) {
  if (idle_for < kProxySpin) return std::this_thread::yield();
  microseconds nap = idle_for < kLongWait ? kShortNap : kLongNap;
  nap = std::min(nap, std::chrono::duration_cast<microseconds>(idle_for / kWaitsPerNap));
  if (filed_ == 0 && settled_) nap = std::chrono::seconds(1);
  asleep_ = true;
  if (!woken_) network_.sleep(nap);
  asleep_ = false;
}

}  // namespace tutti::cuda

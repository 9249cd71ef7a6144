#include "cuda/proxy/proxy.h"

#include <sys/prctl.h>

#include <algorithm>
#include <bit>

#include "base/thread.h"
#include "cuda/faults/board.h"

namespace tutti::cuda {
namespace {

using std::chrono::microseconds;
using std::chrono::milliseconds;

// A kernel cannot wake a thread, so the proxy polls: without pause for as long as a step of
// training or inference takes, and then with naps that add a thousandth to the wait.
constexpr milliseconds kProxySpin{50};
constexpr int kWaitsPerNap = 1000;
constexpr microseconds kLongestNap{2000};
// Where ranks share a GPU they mostly share few cores too, and a context switch hides a nap.
constexpr milliseconds kGatedProxySpin{1};
constexpr microseconds kShortestNap{50};
constexpr milliseconds kProxyTick{50};

}  // namespace

Proxy::Proxy(Island& island, Network& network, Statistics& statistics, ProxySetup setup)
    : island_(island),
      network_(network),
      setup_(std::move(setup)),
      collectives_(network, setup_.site, *setup_.page, setup_.collective_slots, setup_.slots,
                   setup_.salt),
      transfers_(network, island.whole().size(), *setup_.page, setup_.piece_slots,
                 *setup_.card_buffers),
      stopwatch_(statistics) {
  exit_delay_.hold();
  thread_ = start_thread([this] {
    setup_.enter_context();
    serve();
  });
}

Proxy::~Proxy() {
  if (puts_ != nullptr) island_.whole().watch_frames(nullptr);
  quitting_ = true;
  wake();
  thread_.join();
  if (!is_settled() || island_.failed()) network_.stop();
}

void Proxy::expect(size_t calls) noexcept {
  expected_ += int64_t(calls);
  wake();
}

void Proxy::serve_puts(PutTraffic& puts) noexcept {
  island_.whole().watch_frames([this, &puts] {
    puts.note_frames();
    wake();
  });
  puts_ = &puts;
  wake();
}

// Either this sees that the proxy is asleep, or the proxy sees `woken_` before it sleeps.
void Proxy::wake() noexcept {
  woken_ = true;
  if (asleep_) network_.wake();
}

// The proxy is busy before it takes an announcement, so one of the two shows.
bool Proxy::is_settled() const noexcept { return island_.failed() || (!peek() && !is_busy_); }

void Proxy::serve() noexcept {
  prctl(PR_SET_TIMERSLACK, 1000UL);  // The default would add 50 microseconds to every nap.
  Clock::time_point last_moved = Clock::now();
  Clock::time_point last_needed = last_moved;
  Clock::time_point last_tick = last_moved;
  while (!quitting_) {
    try {
      const bool moved = take_turn();
      const Clock::time_point now = Clock::now();
      if (moved) last_moved = now;
      if (now - last_tick >= kProxyTick) {
        last_tick = now;
        report_wait(last_moved);
      }
      if (moved || (woken_ && woken_.exchange(false))) {
        last_needed = now;
      } else {
        rest(now - last_needed);
        stopwatch_.note_stall(nanoseconds_of(last_moved), nanoseconds_now());
      }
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
    stopwatch_.stop();
    network_.stop();
    failed_ = true;
    exit_delay_.release();
  }
  if (failed_) return false;
  // A kernel that has only sent ends before the proxy has heard of it, and the program may exit
  // then.
  const bool is_exiting = ExitDelay::is_exiting();
  bool moved = take_announcement();
  moved |= collectives_.advance();
  moved |= transfers_.advance();
  if (network_.progress()) {
    moved = true;
    collectives_.advance();
    transfers_.advance();
  }
  PutTraffic* const puts = puts_;
  if (puts != nullptr) moved |= advance_puts(*puts);
  if (setup_.gated) open_gates();
  stop_timing_if_over();
  const bool has_unsent = collectives_.has_unsent_messages() || transfers_.has_unsent_messages() ||
                          (puts != nullptr && puts->has_unsent_messages());
  if (is_exiting && !moved && !has_unsent) exit_delay_.release();
  if (is_busy_ && !has_unsent && collectives_.has_retired() && transfers_.has_finished() &&
      (puts == nullptr || puts->has_finished())) {
    is_busy_ = false;
    hurried_ = false;
  }
  return moved;
}

std::optional<Announcement> Proxy::peek() const noexcept {
  const uint32_t taken = taken_;
  Line* const lines = setup_.page->announcements[taken % kAnnouncementRing];
  const uint32_t flag = flag_of(taken / kAnnouncementRing);
  std::array<uint64_t, kAnnouncementLines> words{};
  for (uint32_t index = 0; index < kAnnouncementLines; ++index) {
    Line& line = lines[index];
    if (read_board(line.low_flag) != flag || read_board(line.high_flag) != flag)
      return std::nullopt;
    words[index] = read_board(line.low) | uint64_t{read_board(line.high)} << 32;
  }
  return std::bit_cast<Announcement>(words);
}

// Calls are recorded as they run, so that replays count.
bool Proxy::take_announcement() {
  const std::optional<Announcement> call = peek();
  if (!call) return false;
  const Collective kind = fields_of(call->stamp).kind;
  const bool is_transfer = is_point_to_point(kind);
  if (is_transfer ? !transfers_.has_finished() : !collectives_.has_retired()) return false;
  is_busy_ = true;
  if (is_transfer) {
    const Collective direction = call->sends ? Collective::Send : Collective::Recv;
    count(direction, *call);
    transfers_.add(*call);
    Session& session = call->is_remote ? island_.whole() : island_;
    session.record_call(direction, call->stamp, call->root);
  } else {
    count(kind, *call);
    collectives_.start(*call);
    island_.whole().record_call(kind, call->stamp, call->root);
  }
  if (!call->is_captured) --expected_;
  write_board(setup_.page->taken, ++taken_);
  return true;
}

bool Proxy::advance_puts(PutTraffic& puts) {
  const RelayedCall* const call = puts.take_call();
  if (call == nullptr) return puts.advance();
  is_busy_ = true;
  if (!call->is_captured) --expected_;
  stopwatch_.statistics()
      .row(call->is_put ? Collective::Send : Collective::Recv, call->bytes)
      .count(call->bytes);
  puts.advance();
  return true;
}

void Proxy::count(Collective kind, const Announcement& call) noexcept {
  if (!awaits_rest_of_launch_) stopwatch_.stop();
  awaits_rest_of_launch_ = is_point_to_point(kind) && !call.ends_launch;
  const size_t bytes = segment_bytes_of(call.stamp);
  Statistics::Row& row = stopwatch_.statistics().row(kind, bytes);
  row.count(bytes);
  if (!is_point_to_point(kind))
    row.algorithm.store(Algorithm(call.algorithm), std::memory_order_relaxed);
  stopwatch_.start();
  stopwatch_.add(kind, bytes);
}

// A call with no network message is over here at once, which says nothing about its kernel.
void Proxy::stop_timing_if_over() noexcept {
  if (awaits_rest_of_launch_) return;
  if (!collectives_.has_retired() || !transfers_.has_finished()) {
    has_used_network_ = true;
  } else if (std::exchange(has_used_network_, false)) {
    stopwatch_.stop();
  } else {
    stopwatch_.cancel();
  }
}

// A parked kernel runs again once something has happened that it may be waiting for.
void Proxy::open_gates() noexcept {
  RankBoard* const boards = setup_.board->ranks;
  uint64_t events = collectives_.events();
  for (int rank = 0; rank < island_.size(); ++rank) {
    if (rank != island_.rank()) events += read_board(boards[rank].progress);
  }
  for (int rank = 0; rank < island_.size(); ++rank) {
    uint8_t& open = boards[rank].gates[kRoundGate].open;
    if (!contains(setup_.crew, rank) || events == events_at_opening_[size_t(rank)] ||
        read_board(open) != 0) {
      continue;
    }
    events_at_opening_[size_t(rank)] = events;
    write_board(open, 1);
    woken_ = true;
  }
  const std::optional<int> lead = transfers_.awaited_launch();
  if (!lead) return;
  const uint32_t gate = read_board(boards[*lead].parked_gate);
  if (gate != kRoundGate && transfers_.awaited_launch())
    write_board(boards[*lead].gates[gate].open, 1);
}

bool Proxy::has_closed_gate() const noexcept {
  for (int rank = 0; rank < island_.size(); ++rank) {
    if (contains(setup_.crew, rank) &&
        read_board(setup_.board->ranks[rank].gates[kRoundGate].open) == 0)
      return true;
  }
  return false;
}

void Proxy::report_wait(Clock::time_point since) {
  wait_.wait.reset();
  wait_.peers.clear();
  if (!failed_ && Clock::now() - since >= kProxyTick / 2) {
    // What an ended kernel has left to send matters once something waits for it.
    const std::optional<Announcement> next = peek();
    collectives_.describe_wait(
        wait_, hurried_ || (next && !is_point_to_point(fields_of(next->stamp).kind)));
    if (!wait_.wait) transfers_.describe_wait(wait_, hurried_);
    if (PutTraffic* const puts = puts_; !wait_.wait && puts != nullptr)
      puts->describe_wait(wait_, Clock::now() - since);
  }
  if (!wait_.wait) return setup_.tick(nullptr);
  std::vector<int>& peers = wait_.peers;
  const int first = peers.front();  // A transfer's number is that of its route.
  std::sort(peers.begin(), peers.end(),
            [&](int a, int b) { return std::pair(a != first, a) < std::pair(b != first, b); });
  peers.erase(std::unique(peers.begin(), peers.end()), peers.end());
  wait_.wait->since = since;
  wait_.wait->absent_ranks = peers;
  setup_.tick(&*wait_.wait);
}

void Proxy::rest(Clock::duration idle_for) {
  // A kernel can park for a peer on its own host after the call's last network message.
  const bool may_open_gate = setup_.gated && (idle_for < kProxyTick || has_closed_gate());
  const bool may_have_work =
      !failed_ && (is_busy_ || expected_ > 0 || may_open_gate || setup_.has_graphs());
  if (idle_for < (may_have_work && !setup_.gated ? kProxySpin : kGatedProxySpin))
    return std::this_thread::yield();
  const microseconds nap = std::clamp(
      std::chrono::duration_cast<microseconds>(idle_for / kWaitsPerNap), kShortestNap, kLongestNap);
  asleep_ = true;
  if (!woken_) network_.sleep(may_have_work ? nap : kProxyTick);
  asleep_ = false;
}

}  // namespace tutti::cuda

#include "cuda/faults/watch.h"

#include <fmt/core.h>

#include <atomic>

#include "cuda/faults/board.h"

namespace tutti::cuda {
namespace {

// A time-sliced kernel can miss some ticks and still be in the same wait.
constexpr std::chrono::seconds kLongestSilence{1};

}  // namespace

Watch::Watch(Island& island, Board& board, RankSet crew, bool plans_park)
    : session_(island),
      board_(board),
      own_(board.ranks[island.rank()]),
      crew_(crew),
      plans_park_(plans_park) {
  absent_.reserve(size_t(island.whole().size()));
}

void Watch::poll() noexcept {
  if (read_board(board_.tripped) == 0 || session_.failed()) return;
  for (int rank = 0; rank < session_.size(); ++rank) {
    MismatchNote& note = board_.ranks[rank].mismatch;
    if (read_board(note.written) == 0) continue;
    // Only receivers compare a transfer's stamps, so the peer is the sender there.
    session_.raise(Mismatch{note.call_number, int(note.peer), note.peer_stamp, rank, note.stamp});
    return;
  }
  for (int rank = 0; rank < session_.size(); ++rank) {
    if (read_board(board_.ranks[rank].failed) == 0) continue;
    // A rank that stops while it is idle has raised nothing for its peers.
    if (session_.whole().raise_if_stopped(session_.global(rank))) return;
    session_.raise(Fault{ncclInvalidUsage, rank,
                         "rank " + std::to_string(session_.global(rank)) +
                             " replayed a CUDA graph after destroying its communicator"});
    return;
  }
}

void Watch::fail_waits() noexcept {
  write_board(own_.failed, 1);
  for (Gate& gate : own_.gates) write_board(gate.forced, 1);
  if (session_.rank() != 0) return;
  for (int rank = 1; rank < session_.size(); ++rank) {
    write_board(board_.ranks[rank].mandate.given.forced, 1);
  }
}

bool Watch::agent_is_at_work() const noexcept { return read_board(board_.agent_at_work) != 0; }

void Watch::abandon_buffers() noexcept { write_board(own_.abandoned, 1); }

void Watch::release_programs_kernels() noexcept { write_board(own_.stopped, 1); }

RankSet Watch::take_marks() noexcept {
  RankSet marked = 0;
  for (int rank = 0; rank < session_.size(); ++rank) {
    uint8_t& mark = own_.absent[rank];
    if (read_board(mark) != 0 && std::atomic_ref(mark).exchange(0) != 0) marked |= only(rank);
  }
  marked_ |= marked;
  return marked;
}

WaitNote Watch::wait_note() const noexcept {
  return {read_board(own_.wait.id), read_board(own_.wait.call_number), read_board(own_.wait.stamp),
          read_board(own_.wait.kind)};
}

std::optional<WaitNote> Watch::present_wait() noexcept {
  if (session_.failed()) return std::nullopt;
  const RankSet absent = (take_marks() | find_ranks_that_close_gate()) & ~only(session_.rank());
  const bool is_parked =
      plans_park_ && read_board(own_.gates[kRoundGate].open) == 0 && read_board(own_.wait.id) != 0;
  if (absent != 0 || is_parked) return wait_note();
  if (read_board(own_.mandate.given.open) == 0 || find_missing_mandates() == 0) return std::nullopt;
  const Stamp stamp = read_board(own_.mandate.stamp);
  return WaitNote{0, 0, stamp, fields_of(stamp).kind};
}

uint64_t Watch::calls_seen_running() const noexcept {
  return read_board(own_.wait.id) + read_board(board_.delegated_calls);
}

RankSet Watch::take_absent_ranks() noexcept {
  take_marks();
  return marked_.exchange(0) | find_ranks_that_close_gate();
}

RankSet Watch::find_missing_mandates() const noexcept {
  RankSet missing = 0;
  for (int rank = 0; rank < session_.size(); ++rank) {
    if (read_board(board_.ranks[rank].mandate.given.open) == 0) missing |= only(rank);
  }
  return missing;
}

RankSet Watch::find_ranks_that_close_gate() const noexcept {
  RankSet absent = 0;
  const uint64_t rounds = read_board(own_.rounds);
  for (int rank = 0; rank < session_.size(); ++rank) {
    if (read_board(board_.ranks[rank].rounds) < rounds) absent |= only(rank);
  }
  const RankSet parked_on = read_board(own_.parked_on);
  if (parked_on != 0 && read_board(own_.gates[read_board(own_.parked_gate)].open) == 0) {
    absent |= parked_on;
  }
  return absent;
}

// The last rank to arrive does this, unless its GPU was halted just before. Nobody would then count
// as absent, and the wait would have no stall report.
void Watch::open_gate_if_all_arrived() noexcept {
  uint8_t& open = own_.gates[kRoundGate].open;
  if (read_board(open) == 0 && read_board(own_.rounds) > 0 && find_ranks_that_close_gate() == 0) {
    write_board(open, 1);
  }
}

// Empty unless this rank's stream waits in a delegated call, which `note` then describes.
RankSet Watch::find_ranks_without_mandate(WaitNote& note) noexcept {
  const uint64_t delegated = read_board(board_.delegated_calls);
  const RankSet absent = find_missing_mandates();
  int foremost = 0;
  uint64_t most_rounds = 0;
  for (int rank = 0; rank < session_.size(); ++rank) {
    if (const uint64_t rounds = read_board(board_.ranks[rank].rounds); rounds > most_rounds) {
      most_rounds = rounds;
      foremost = rank;
    }
  }
  if (read_board(own_.mandate.given.open) == 0) return 0;
  const Stamp stamp = read_board(own_.mandate.stamp);
  const uint64_t number = read_board(own_.calls) + delegated + 1;
  note = {~number, number, stamp, fields_of(stamp).kind};
  if (read_board(board_.delegated_calls) != delegated) return 0;
  if (most_rounds <= read_board(own_.rounds)) return absent;

  // A peer has staged what this rank has delegated, which only graph replays can bring about.
  if (const Stamp theirs = read_board(board_.ranks[foremost].wait.stamp);
      !stamps_agree(theirs, stamp)) {
    session_.raise(Mismatch{number, session_.rank(), stamp, foremost, theirs});
  } else {
    session_.raise(Fault{ncclInvalidUsage, foremost,
                         fmt::format("call {}: rank {} and rank {} did not capture this call "
                                     "together; with registered buffers, all ranks must replay the "
                                     "same graph",
                                     number, session_.rank(), foremost)});
  }
  return 0;
}

RankSet Watch::tick(const Wait* remote) noexcept {
  poll();
  RankSet absent = take_absent_ranks() & ~only(session_.rank());
  WaitNote note = wait_note();
  if (absent == 0 && !session_.failed()) {
    absent = find_ranks_without_mandate(note) & ~only(session_.rank());
  }
  if (session_.failed()) return 0;
  if (absent == 0) {
    open_gate_if_all_arrived();
    if (remote != nullptr) session_.whole().still_waiting(*remote);
    return 0;
  }
  const auto now = std::chrono::steady_clock::now();
  if (note.id != wait_id_ || now - last_seen_ > kLongestSilence) since_ = now;
  wait_id_ = note.id;
  last_seen_ = now;
  absent_.clear();
  for (int rank = 0; rank < session_.size(); ++rank) {
    if (contains(absent, rank)) absent_.push_back(session_.global(rank));
  }
  Wait wait{note.kind, note.call_number, note.stamp, since_, {}};
  if (remote != nullptr && is_point_to_point(remote->kind) == is_point_to_point(note.kind)) {
    absent_.insert(absent_.end(), remote->absent_ranks.begin(), remote->absent_ranks.end());
  }
  wait.absent_ranks = absent_;
  wait.advice = (absent & crew_) != 0 ? kSharedGpuAdvice : nullptr;
  if (note.kind == Collective::Recv && (note.call_number & kSignalWaitMark) != 0) {
    wait.call_number &= ~kSignalWaitMark;
    wait.advice = "this is an ncclWaitSignal, and its number is that of the signal that it needs";
  }
  session_.whole().still_waiting(wait);
  return absent;
}

void report_wait(Session& session, Wait wait, RankSet absent) noexcept {
  std::array<int, kMaxRanks> ranks{};
  size_t count = 0;
  for (int rank = 0; rank < session.size(); ++rank) {
    if (contains(absent, rank)) ranks[count++] = rank;
  }
  wait.absent_ranks = std::span(ranks).first(count);
  session.still_waiting(wait);
}

}  // namespace tutti::cuda

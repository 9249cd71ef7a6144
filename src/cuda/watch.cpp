#include "cuda/watch.h"

#include <atomic>

namespace tutti::cuda {
namespace {

// A time-sliced kernel can miss some ticks and still be in the same wait.
constexpr std::chrono::seconds kLongestSilence{1};

template <typename T>
T read_board(T& place) noexcept {
  return std::atomic_ref(place).load(std::memory_order_acquire);
}

template <typename T>
void write_board(T& place, int value) noexcept {
  std::atomic_ref(place).store(T(value));
}

}  // namespace

Watch::Watch(Session& session, Board& board, RankSet crew)
    : session_(session), board_(board), own_(board.ranks[session.rank()]), crew_(crew) {}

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
    session_.raise(Fault{ncclInvalidUsage, rank,
                         "rank " + std::to_string(rank) +
                             " replayed a CUDA graph after destroying its communicator"});
    return;
  }
}

void Watch::release() noexcept {
  write_board(own_.failed, 1);
  for (Gate& gate : own_.gates) write_board(gate.forced, 1);
}

void Watch::abandon_buffers() noexcept { write_board(own_.abandoned, 1); }

RankSet Watch::take_absent_ranks() noexcept {
  RankSet absent = 0;
  const uint64_t rounds = read_board(own_.rounds);
  for (int rank = 0; rank < session_.size(); ++rank) {
    const bool marked = std::atomic_ref(own_.absent[rank]).exchange(0) != 0;
    if (marked || read_board(board_.ranks[rank].rounds) < rounds) absent |= only(rank);
  }
  const RankSet parked_on = read_board(own_.parked_on);
  if (parked_on != 0 && read_board(own_.gates[read_board(own_.parked_gate)].open) == 0) {
    absent |= parked_on;
  }
  return absent;
}

RankSet Watch::tick() noexcept {
  poll();
  const RankSet absent = take_absent_ranks() & ~only(session_.rank());
  if (absent == 0 || session_.failed()) return 0;
  const auto now = std::chrono::steady_clock::now();
  WaitNote& note = own_.wait;
  const uint64_t id = read_board(note.id);
  if (id != wait_id_ || now - last_seen_ > kLongestSilence) since_ = now;
  wait_id_ = id;
  last_seen_ = now;
  report_wait(session_,
              {.kind = read_board(note.kind),
               .call_number = read_board(note.call_number),
               .stamp = read_board(note.stamp),
               .since = since_,
               .absent_ranks = {},
               .advice = (absent & crew_) != 0 ? kSharedGpuAdvice : nullptr},
              absent);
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

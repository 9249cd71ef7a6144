#include "cuda/submit/delegation.h"

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/poll_until.h"
#include "cuda/faults/board.h"
#include "cuda/submit/encoder.h"

namespace tutti::cuda {
namespace {

// A capture waits longer, as every replay gains from it.
constexpr std::chrono::milliseconds kPatienceForVotes{10}, kPatienceInCapture{200};

class StreamOperations {
 public:
  // Each comes after all that the stream has written before.
  template <typename T>
  void store(const T& place, uint64_t value) {
    operations_[count_++] = {
        sizeof(T) == sizeof(uint64_t) ? Operation::Write64 : Operation::Write32, &place, value};
  }
  void wait(const WideGate& gate) {
    operations_[count_++] = {Operation::WaitUntilAtLeast64, &gate, 1};
  }
  void enqueue(driver::Stream stream) {
    driver::check(driver::runtime().operate_on_words(stream, {operations_.data(), count_}),
                  "making the stream wait for peers");
  }

 private:
  using Operation = driver::WordOperation;
  static_assert(driver::kMostWordOperations >= kMaxRanks + 4);

  std::array<Operation, driver::kMostWordOperations> operations_;
  unsigned count_ = 0;
};

}  // namespace

bool Delegation::is_possible(const Call& call) const noexcept {
  const int ranks = view_.geometry.ranks;
  const auto is_reached = [&](const void* buffer, size_t bytes) {
    return buffer == nullptr || regions_.find(buffer, bytes) >= 0;
  };
  return call.count > 0 && !needs_staging(call) &&
         is_reached(call.input, input_bytes(call, ranks)) &&
         is_reached(call.output, output_bytes(call, ranks));
}

bool Delegation::launch(const Context& context, const Call& call, driver::Stream stream,
                        bool captured) {
  if (!ballot_.vote(captured ? kPatienceInCapture : kPatienceForVotes)) return false;
  enqueue_mandate(call, stream);
  if (rank_ == 0) launch_for_all(context, call, stream);
  return true;
}

void Delegation::release_stream(const Context& context, const std::function<bool()>& has_ended,
                                std::chrono::milliseconds patience) const noexcept {
  constexpr uint32_t kSpoilingBlocks = 32;
  Mandate& own = board_.ranks[rank_].mandate;
  bool is_spoiling = false;
  const auto take_turn = [&] {
    if (has_ended()) return true;
    if (read_board(own.given.open) == 0 || read_board(board_.agent_at_work) != 0) return false;
    if (!std::exchange(is_spoiling, true)) {
      const StampFields call = fields_of(own.stamp);
      const int segments = pattern_of(call.kind).output_segments(view_.geometry.ranks);
      EndHold end{false, &view_.board->ranks[rank_], regions_.own_address(own.output),
                  segment_bytes_of(own.stamp) * size_t(segments), call.type};
      context.launch_aside(Kernel::EndHold, kBlockThreads, &end, kSpoilingBlocks);
    }
    if (!context.finished()) return false;
    is_spoiling = false;
    write_board(own.given.open, 0);
    write_board(own.done.open, 1);
    return false;
  };
  try {
    const driver::ContextScope scope(context.handle());
    const driver::RelaxedCapture relaxed;
    if (rank_ != 0) poll_until(take_turn, patience);
  } catch (const std::exception& error) {
    log::alert("a failed call's output could not be filled with NaN: {}", error.what());
  }
  write_board(own.done.forced, 1);
}

void Delegation::enqueue_mandate(const Call& call, driver::Stream stream) const {
  const RankBoard* boards = view_.board->ranks;
  const Mandate& own = boards[rank_].mandate;
  StreamOperations operations;
  operations.store(own.stamp, uint64_t(stamp_of(call)));
  if (rank_ == 0) {
    operations.store(own.given.open, 1);  // Only for reports of a stall.
    for (int peer = 1; peer < view_.geometry.ranks; ++peer) {
      operations.wait(boards[peer].mandate.given);
    }
  } else {
    operations.store(own.input, regions_.address_for_first_rank(call.input));
    operations.store(own.output, regions_.address_for_first_rank(call.output));
    operations.store(own.given.open, 1);
    operations.wait(own.done);
    operations.store(own.done.open, 0);
  }
  operations.enqueue(stream);
}

void Delegation::launch_for_all(const Context& context, const Call& call,
                                driver::Stream stream) const {
  const int ranks = view_.geometry.ranks;
  Batch<kBatchCapacity> batch;
  batch.view = view_;
  batch.calls = 1;
  batch.pass = batch.last_pass = 0;
  Work work = work_of(call, 0);
  work.blocks = blocks_in_place(call, ranks, std::max(view_.geometry.blocks / ranks, 1));
  std::fill_n(batch.works, ranks, work);
  context.launch(Kernel::Bulk, {work.blocks, uint32_t(ranks), kBlockThreads, false}, &batch,
                 stream);
}

}  // namespace tutti::cuda

#include <algorithm>

#include "cuda/submit/encoder.h"
#include "cuda/submit/launch.h"

namespace tutti::cuda {
namespace {

bool conflict(const Call& a, const Call& b, int ranks) noexcept {
  const auto writes_into = [ranks](const Call& writer, const Call& other) {
    const size_t written = output_bytes(writer, ranks);
    const auto* scalar = driver::from_device(other.scalar.value);
    return overlap(writer.output, written, other.input, input_bytes(other, ranks)) ||
           overlap(writer.output, written, other.output, output_bytes(other, ranks)) ||
           (other.scalar.by_address && overlap(writer.output, written, scalar, 1));
  };
  return writes_into(a, b) || writes_into(b, a);
}

// The calls of one launch run side by side, so none may use what another writes.
bool can_join(std::span<const RankCalls> ranks, size_t first, size_t next) noexcept {
  Work work;
  const Encoder& encoder = *ranks[0].encoder;
  if (!encoder.encode(*ranks[0].calls[next], work).shares_launch) return false;
  for (const RankCalls& rank : ranks) {
    for (size_t earlier = first; earlier < next; ++earlier) {
      if (conflict(*rank.calls[earlier], *rank.calls[next], encoder.view().geometry.ranks)) {
        return false;
      }
    }
  }
  return true;
}

size_t count_sharers(std::span<const RankCalls> ranks, size_t first) noexcept {
  const size_t room = std::min<size_t>(kBatchCapacity / ranks.size(), kMaxCallsPerRound);
  size_t count = 1;
  while (count < room && first + count < ranks[0].calls.size() &&
         can_join(ranks, first, first + count)) {
    ++count;
  }
  return count;
}

Kernel lone_kernel(const Call& call, int ranks) noexcept {
  using enum DataType;
  const bool is_common_sum =
      call.kind == Collective::AllReduce && call.op == ReduceOp::Sum &&
      (call.type == Float32 || call.type == Float16 || call.type == Bfloat16);
  if (!is_common_sum || ranks == 1 || ranks > 8) return Kernel::OneShot;
  return ranks == 2 ? Kernel::Sum2 : ranks <= 4 ? Kernel::Sum4 : Kernel::Sum8;
}

void launch_batch(const Context& context, std::span<const RankCalls> ranks, size_t first,
                  size_t count, const Shape& shape, CUstream stream) {
  const Encoder& lead = *ranks[0].encoder;
  Batch<kBatchCapacity> batch;
  batch.view = lead.view();
  batch.calls = int(count);
  batch.step = 0;
  batch.rounds = shape.rounds;
  Grid grid{1, uint32_t(ranks.size()), shape.threads, !batch.view.gated};
  Work* work = batch.works;
  for (const RankCalls& rank : ranks) {
    for (const Call* call : rank.calls.subspan(first, count)) {
      grid.threads = std::max(grid.threads, rank.encoder->encode(*call, *work).threads);
      grid.blocks = std::max<uint32_t>(grid.blocks, work++->blocks);
    }
  }
  if (shape.path != Shape::Path::Rounds) {
    const bool is_small = shape.path == Shape::Path::OneShot;
    return context.launch(is_small ? Kernel::OneShotBatch : Kernel::Bulk, grid, &batch, stream);
  }
  if (count > 1) grid.blocks = std::min<uint32_t>(count, batch.view.geometry.channels);
  for (; batch.step <= batch.rounds; ++batch.step) {
    if (batch.step > 0) wait_at_gate(lead.view(), lead.rank(), kRoundGate, stream);
    context.launch(Kernel::Bulk, grid, &batch, stream);
  }
}

}  // namespace

void launch_collectives(const Context& context, std::span<const RankCalls> ranks, CUstream stream) {
  const Encoder& lead = *ranks[0].encoder;
  for (size_t first = 0, count = 0; first < ranks[0].calls.size(); first += count) {
    Batch<1> lone{lead.view(), 1, 0, 0, {}};
    const Shape shape = lead.encode(*ranks[0].calls[first], lone.works[0]);
    count = shape.shares_launch ? count_sharers(ranks, first) : 1;
    if (shape.path == Shape::Path::OneShot && count == 1 && ranks.size() == 1) {
      context.launch(lone_kernel(*ranks[0].calls[first], lone.view.geometry.ranks),
                     {lone.works[0].blocks, 1, shape.threads, true}, &lone, stream);
    } else {
      launch_batch(context, ranks, first, count, shape, stream);
    }
  }
}

void wait_at_gate(const View& view, int rank, int gate, CUstream stream) {
  const Gate* word = &view.board->ranks[rank].gates[gate];
  driver::check(driver::api().cuStreamWaitValue32(stream, driver::to_device(word), 1,
                                                  CU_STREAM_WAIT_VALUE_GEQ),
                "making the stream wait for peers");
}

}  // namespace tutti::cuda

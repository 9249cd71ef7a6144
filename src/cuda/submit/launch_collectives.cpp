#include <algorithm>

#include "cuda/submit/encoder.h"
#include "cuda/submit/launch.h"
#include "cuda/submit/one_shots.h"
#include "cuda/submit/phases.h"

namespace tutti::cuda {
namespace {

// Unused passes cost a launch each. The last pass waits in the kernel, so too few are only slower.
constexpr uint32_t kMostPlanPasses = 200;

bool conflict(const Call& a, const Call& b, int ranks) noexcept {
  const auto writes_into = [ranks](const Call& writer, const Call& other) {
    const size_t written = output_bytes(writer, ranks);
    const auto* scalar = reinterpret_cast<const void*>(other.scalar.value);
    return overlap(writer.output, written, other.input, input_bytes(other, ranks)) ||
           overlap(writer.output, written, other.output, output_bytes(other, ranks)) ||
           (other.scalar.by_address && overlap(writer.output, written, scalar, 1));
  };
  return writes_into(a, b) || writes_into(b, a);
}

// Benchmarks repeat a call within a group. Only the last of such one-shots writes its result.
bool repeats(const Call& a, const Call& b, int ranks) noexcept {
  return a.input == b.input && a.output == b.output && stamp_of(a) == stamp_of(b) &&
         a.op != ReduceOp::PreMulSum &&
         !overlap(a.input, input_bytes(a, ranks), a.output, output_bytes(a, ranks));
}

// The calls of one launch run side by side, so none may use what another writes.
bool can_join(std::span<const RankCalls> ranks, size_t first, size_t next, Shape::Path path) {
  Work work;
  const Encoder& encoder = *ranks[0].encoder;
  const Shape shape = encoder.encode(*ranks[0].calls[next], work);
  if (!shape.shares_launch || shape.path != path) return false;
  for (const RankCalls& rank : ranks) {
    for (size_t earlier = first; earlier < next; ++earlier) {
      const Call& a = *rank.calls[earlier];
      const Call& b = *rank.calls[next];
      const int whole = encoder.view().whole_ranks;
      if (!(path == Shape::Path::OneShot && repeats(a, b, whole)) && conflict(a, b, whole))
        return false;
    }
  }
  return true;
}

size_t count_sharers(std::span<const RankCalls> ranks, size_t first, Shape::Path path) {
  const size_t room = std::min<size_t>(kBatchCapacity / ranks.size(), kMaxCallsPerLaunch);
  size_t count = 1;
  while (count < room && first + count < ranks[0].calls.size() &&
         can_join(ranks, first, first + count, path)) {
    ++count;
  }
  return count;
}

// The copies and sums that models use have shorter kernels, for up to 8 ranks.
bool is_common(const Call& call, const View& view) noexcept {
  using enum DataType;
  const bool is_float_sum = call.op == ReduceOp::Sum &&
                            (call.type == Float32 || call.type == Float16 || call.type == Bfloat16);
  // An all-reduce may end within a line.
  const size_t size = call.kind == Collective::AllReduce ? 0 : call.segment_bytes();
  const bool is_aligned =
      (uintptr_t(call.input) | uintptr_t(call.output) | size) % sizeof(uint64_t) == 0;
  return (is_float_sum || !pattern_of(call.kind).reduces) && is_aligned &&
         view.geometry.ranks > 1 && view.geometry.ranks <= 8 && view.indirect_peers == 0;
}

Kernel for_ranks(Kernel for_two, const View& view) noexcept {
  return Kernel(int(for_two) + int(view.geometry.ranks > 2) + int(view.geometry.ranks > 4));
}

Kernel lone_one_shot(const Call& call, const View& view) noexcept {
  if (!is_common(call, view)) return Kernel::OneShot;
  return call.kind == Collective::AllReduce ? for_ranks(Kernel::Sum2, view) : Kernel::AmongFew;
}

Kernel kernel_for_one_shots(std::span<const RankCalls> ranks, size_t first, size_t count) noexcept {
  size_t sums = 0;
  bool are_whole = true;
  for (const RankCalls& rank : ranks) {
    for (const Call* call : rank.calls.subspan(first, count)) {
      if (!is_common(*call, rank.encoder->view())) return Kernel::OneShotBatch;
      sums += size_t(call->kind == Collective::AllReduce);
      are_whole &= call->segment_bytes() % sizeof(uint64_t) == 0;
    }
  }
  if (sums == ranks.size() * count) return Kernel::SumBatch;
  return are_whole ? Kernel::AmongFewBatch : Kernel::OneShotBatch;
}

// Two calls of a launch have one output only if the later repeats the earlier.
void drop_repeated_outputs(std::span<Work> works) noexcept {
  for (auto work = works.begin(); work != works.end(); ++work) {
    const auto is_repeat = [&](const Work& later) {
      return later.output == work->output && later.stamp == work->stamp;
    };
    if (std::any_of(work + 1, works.end(), is_repeat)) work->output = nullptr;
  }
}

size_t larger_buffer_bytes(const Call& call, const View& view) noexcept {
  return std::max(input_bytes(call, view.whole_ranks), output_bytes(call, view.whole_ranks));
}

// Calls that run in place and share a launch get blocks by their size, one after the other.
void deal_blocks(std::span<Work> works, std::span<const Call* const> calls,
                 const Geometry& geometry) {
  constexpr size_t kLeastBytesPerBlock = size_t{4} << 10;
  constexpr size_t kMostBytesPerBlock = size_t{128} << 10;
  size_t total = 0;
  for (const Call* call : calls) total += bytes_in_place(*call, geometry.ranks);
  const size_t share = std::clamp(divide_up(total, size_t(geometry.blocks)), kLeastBytesPerBlock,
                                  kMostBytesPerBlock);
  size_t next = 0;
  for (size_t index = 0; index < works.size(); ++index) {
    const size_t blocks = bytes_in_place(*calls[index], geometry.ranks) / share;
    works[index].blocks = uint16_t(std::clamp<size_t>(blocks, 1, size_t(geometry.blocks)));
    works[index].first_block = uint8_t(next);
    next = (next + works[index].blocks) % size_t(geometry.blocks);
  }
}

Grid grid_for_one_shots(std::span<Work> works, size_t ranks, const Geometry& geometry) noexcept {
  const OneShotGrid grid = deal_one_shots(works, geometry);
  return {grid.blocks, uint32_t(ranks), grid.threads, true};
}

void upload_plan(const LaunchSite& site, const Encoder& encoder, const EncodedPlan& plan,
                 int channels) {
  const View& view = encoder.view();
  auto* const area = reinterpret_cast<std::byte*>(view.state_of(encoder.rank())) +
                     view.geometry.plans_at + plan.at;
  for (size_t channel = 0; channel < size_t(channels); ++channel) {
    site.context.upload_in_stream(area + (channel << plan.shift), plan.to_upload[channel],
                                  site.stream);
  }
}

// The driver's copy uses the whole GPU, where Tutti's kernels keep to their share.
void copy_alone(const LaunchSite& site, const Call& call) {
  if (call.input == call.output || call.segment_bytes() == 0) return;
  driver::check(driver::runtime().copy(call.output, call.input, call.segment_bytes(), site.stream),
                "copying a buffer");
}

// The first call has been encoded. False if one of the calls needs the bulk kernel.
bool launch_unrolled(const LaunchSite& site, const Encoder& encoder,
                     std::span<const Call* const> calls, const Work& first_work,
                     const Shape& first_shape) {
  UnrolledBatch batch;
  batch.works[0] = first_work;
  batch.view = site.view_of(encoder);
  batch.calls = int(calls.size());
  size_t bytes = 0;
  for (size_t index = 0; index < calls.size(); ++index) {
    const Call& call = *calls[index];
    const Shape shape = index == 0 ? first_shape : encoder.encode(call, batch.works[index]);
    if (shape.phases == nullptr || batch.works[index].offers_buffers()) return false;
    batch.phases[index] =
        phases_for_call(*shape.phases, call, batch.works[index].part_units * kPartUnit);
    bytes += larger_buffer_bytes(call, batch.view);
  }
  const Geometry& geometry = batch.view.geometry;
  const Grid grid{uint32_t(geometry.blocks), 1, uint32_t(geometry.threads), true};
  batch.is_brief = encoder.is_brief(grid, bytes);
  site.context.launch(Kernel::Unrolled, grid, &batch, site.stream);
  return true;
}

void launch_batch(const LaunchSite& site, std::span<const RankCalls> ranks, size_t first,
                  size_t count, Shape::Path path) {
  const Encoder& lead = *ranks[0].encoder;
  const Geometry& geometry = lead.view().geometry;
  Batch<kBatchCapacity> batch;
  batch.view = site.view_of(lead);
  batch.calls = int(count);
  Grid grid{1, uint32_t(ranks.size()), 0, !batch.view.gated};
  uint32_t passes = 0;
  size_t bytes = 0;
  bool offers_buffers = false;
  Work* work = batch.works;
  for (const RankCalls& rank : ranks) {
    const std::span<const Call* const> calls = rank.calls.subspan(first, count);
    uint32_t waits = 0;
    for (const Call* call : calls) {
      const Shape shape = rank.encoder->encode(*call, *work);
      if (shape.plan_to_upload != nullptr)
        upload_plan(site, *rank.encoder, *shape.plan_to_upload, work->channels);
      waits = path == Shape::Path::Rounds ? shape.waits
                                          : std::min(waits + shape.waits, kMostPlanPasses);
      bytes += larger_buffer_bytes(*call, lead.view());
      offers_buffers |= work->offers_buffers();
      grid.threads = std::max(grid.threads, shape.threads);
      grid.blocks = std::max<uint32_t>(grid.blocks, work++->blocks);
    }
    passes = std::max(passes, waits);
    if (path == Shape::Path::Large && count > 1)
      deal_blocks({work - count, count}, calls, geometry);
    if (path == Shape::Path::OneShot) {
      grid = grid_for_one_shots({work - count, count}, ranks.size(), geometry);
      drop_repeated_outputs({work - count, count});
    }
  }
  if (path == Shape::Path::Large) {
    grid.blocks = uint32_t(geometry.blocks);
    grid.shared_bytes = geometry.shared_bytes(grid.threads);
  } else if (path == Shape::Path::Rounds && count > 1) {
    grid.blocks = std::min<uint32_t>(count, geometry.blocks);
  }
  batch.is_brief = path == Shape::Path::OneShot
                       ? lead.is_brief_one_shot(grid)
                       : !offers_buffers && lead.is_brief(grid, bytes / ranks.size());
  batch.last_pass = uint16_t(passes);
  const Kernel kernel =
      path == Shape::Path::OneShot ? kernel_for_one_shots(ranks, first, count) : Kernel::Bulk;
  for (uint32_t pass = 0; pass <= passes; ++pass) {
    batch.pass = uint16_t(pass);
    if (pass > 0) site.wait_at_gate(lead, kRoundGate);
    site.context.launch(kernel, grid, &batch, site.stream);
  }
}

}  // namespace

void launch_collectives(const LaunchSite& site, std::span<const RankCalls> ranks) {
  const Encoder& lead = *ranks[0].encoder;
  for (size_t first = 0, count = 0; first < ranks[0].calls.size(); first += count) {
    Batch<1> lone{site.view_of(lead), 1, 0, 0, false, {}};
    const Call& call = *ranks[0].calls[first];
    if (lone.view.whole_ranks == 1 && call.op != ReduceOp::PreMulSum) {
      copy_alone(site, call);
      count = 1;
      continue;
    }
    const Shape shape = lead.encode(call, lone.works[0]);
    count = shape.shares_launch ? count_sharers(ranks, first, shape.path) : 1;
    if (ranks.size() == 1 && shape.phases != nullptr) {
      const size_t most = std::min<size_t>(count, kUnrolledCapacity);
      if (launch_unrolled(site, lead, ranks[0].calls.subspan(first, most), lone.works[0], shape)) {
        count = most;
        continue;
      }
    }
    if (shape.path == Shape::Path::OneShot && count == 1 && ranks.size() == 1) {
      const Grid grid = grid_for_one_shots(lone.works, 1, lone.view.geometry);
      lone.is_brief = lead.is_brief_one_shot(grid);
      site.context.launch(lone_one_shot(call, lone.view), grid, &lone, site.stream);
    } else {
      launch_batch(site, ranks, first, count, shape.path);
    }
  }
}

View LaunchSite::view_of(const Encoder& lead) const noexcept {
  View view = lead.view();
  view.fellows = fellows;
  view.is_captured = is_captured;
  return view;
}

void LaunchSite::wait_at_gate(const Encoder& lead, int gate) const {
  const Gate* word = &lead.view().board->ranks[lead.rank()].gates[gate];
  driver::check(driver::runtime().wait_until_set(stream, word), "making the stream wait for peers");
}

}  // namespace tutti::cuda

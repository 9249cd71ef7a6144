#include "cuda/proxy/mover.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

namespace tutti::cuda {
namespace {

// An order costs its block two trips over the bus, in which it could have moved the smaller size.
constexpr size_t kSmallestPiece = size_t{32} << 10;
constexpr size_t kLargestPiece = size_t{512} << 10;
// A message is packed piece by piece, so its sender and its receiver must cut it alike.
constexpr size_t kFlaggedPiece = size_t{16} << 10;
// Enough to keep a block busy, and few enough that a slow one does not hold up a move.
constexpr size_t kPiecesPerBlock = 3;
constexpr uint32_t kScalingLines = kOrderLines + 3;

// Each half arrives whole, with its own flag.
void publish_line(Line& place, Line line) noexcept {
  const auto halves = std::bit_cast<std::array<uint64_t, 2>>(line);
  auto* const words = reinterpret_cast<uint64_t*>(&place);
  std::atomic_ref(words[0]).store(halves[0], std::memory_order_release);
  std::atomic_ref(words[1]).store(halves[1], std::memory_order_release);
}

}  // namespace

Mover::Mover(std::byte* mailbox, const Geometry& geometry, std::span<std::byte> scratch, int ranks)
    : mailbox_(mailbox),
      geometry_(geometry),
      scratch_(scratch.data()),
      scratch_bytes_(std::bit_floor(scratch.size() / size_t(geometry.channels))),
      ranks_(ranks),
      blocks_(size_t(geometry.channels)) {}

uint32_t Mover::take_ticket() noexcept {
  const std::atomic_ref place(desk().ticket);
  const uint32_t ticket = place.load(std::memory_order_acquire);
  if (ticket != 0) place.store(0, std::memory_order_relaxed);
  return ticket;
}

void Mover::end() { submit({OrderKind::End, nullptr, {}, {}, block_count_}); }

uint64_t Mover::submit(Move move) {
  tasks_.push_back({std::move(move)});
  return finished_ + tasks_.size();
}

void Mover::cancel() noexcept {
  for (Task& task : tasks_) task.move.bytes = task.dealt;
}

void Mover::abandon() const noexcept {
  for (Desk::Progress& block : desk().blocks) std::atomic_ref(block.abandoned).store(1);
}

bool Mover::advance() {
  bool moved = false;
  while (dealt_tasks_ < tasks_.size()) {
    Task& task = tasks_[dealt_tasks_];
    if (task.dealt == task.move.bytes) {
      ++dealt_tasks_;
    } else if (!deal(task)) {
      break;
    }
    moved = true;
  }
  return (busy() && collect()) || moved;
}

bool Mover::collect() noexcept {
  bool moved = false;
  for (size_t index = 0; index < block_count_; ++index) {
    Block& block = blocks_[index];
    if (block.pieces.empty()) continue;
    block.read = std::atomic_ref(desk().blocks[index].position).load(std::memory_order_acquire);
    while (!block.pieces.empty() && int32_t(block.read - block.pieces.front().end) >= 0) {
      --block.pieces.front().task->unfinished_pieces;
      --unfinished_pieces_;
      block.pieces.pop_front();
      moved = true;
    }
  }
  for (; dealt_tasks_ > 0 && tasks_.front().unfinished_pieces == 0; --dealt_tasks_) {
    tasks_.pop_front();
    ++finished_;
    moved = true;
  }
  return moved;
}

bool Mover::has_room(const Block& block, const Move& move) const noexcept {
  const size_t lines = kScalingLines + kOrderLines + move.sources.size() + move.targets.size() +
                       2 * move.unpacks.size() + move.packs.size();
  return block.written - block.read + lines <= geometry_.lines_per_slot &&
         (block.pieces.size() < kPiecesPerBlock || move.kind == OrderKind::End);
}

size_t Mover::piece_bytes(const Move& move) const noexcept {
  if (!move.unpacks.empty() || !move.packs.empty()) return kFlaggedPiece;
  const size_t even =
      std::clamp(part_of(move.bytes, block_count_, 0).bytes, kSmallestPiece, kLargestPiece);
  return move.scaled_source < 0 ? even : std::min(even, scratch_bytes_);
}

bool Mover::deal(Task& task) {
  const Move& move = task.move;
  const bool ends = move.kind == OrderKind::End;
  const auto is_freer = [](const Block& a, const Block& b) {
    return a.pieces.size() < b.pieces.size();
  };
  const std::span running(blocks_.data(), block_count_);
  const size_t index =
      ends ? task.dealt
           : size_t(std::min_element(running.begin(), running.end(), is_freer) - running.begin());
  Block& block = blocks_[index];
  if (!has_room(block, move)) return false;
  if (ends) {
    write_order(index, {}, {});
    ++task.dealt;
  } else {
    const ByteRange range{task.dealt, std::min(piece_bytes(move), move.bytes - task.dealt)};
    write_piece(index, move, range);
    task.dealt += range.bytes;
  }
  block.pieces.push_back({block.written, &task});
  ++task.unfinished_pieces;
  ++unfinished_pieces_;
  return true;
}

void Mover::write_piece(size_t block, const Move& move, ByteRange range) {
  const Call& call = *move.call;
  operands_.clear();
  for (std::byte* source : move.sources) operands_.push_back(uintptr_t(source + range.offset));
  for (std::byte* target : move.targets) operands_.push_back(uintptr_t(target + range.offset));
  Order order{uint32_t(range.bytes), uint16_t(ranks_), uint16_t(move.sources.size()),
              uint16_t(move.targets.size())};
  order.kind = move.kind;
  order.type = call.type;
  order.op = call.op;
  const OrderKind scale = call.scalar.by_address ? OrderKind::ScaleByAddress : OrderKind::Scale;
  if (move.scaled_source >= 0 && order.sources == 1) {
    order.kind = scale;
    operands_.push_back(call.scalar.value);
  } else if (move.scaled_source >= 0) {
    Order scaling = order;
    scaling.kind = scale;
    scaling.sources = scaling.targets = 1;
    uint64_t& source = operands_[size_t(move.scaled_source)];
    const auto scaled = uintptr_t(scratch_ + block * scratch_bytes_);
    write_order(block, scaling, std::array<uint64_t, 3>{source, scaled, call.scalar.value});
    source = scaled;
  }
  order.protocol = move.protocol;
  order.unpacks = uint8_t(move.unpacks.size());
  order.packs = uint8_t(move.packs.size());
  for (const auto& [slot, twin] : move.unpacks) {
    operands_.insert(operands_.end(),
                     {uintptr_t(slot + 2 * range.offset), uintptr_t(twin + range.offset)});
  }
  for (std::byte* slot : move.packs) operands_.push_back(uintptr_t(slot + 2 * range.offset));
  write_order(block, order, operands_);
}

void Mover::write_order(size_t block, const Order& order,
                        std::span<const uint64_t> operands) noexcept {
  const uint32_t ring_lines = geometry_.lines_per_slot;
  Line* const ring = reinterpret_cast<Line*>(mailbox_ + geometry_.lines_at) + block * ring_lines;
  const uint32_t start = blocks_[block].written;
  const auto write = [&](uint32_t index, uint64_t value) {
    const uint32_t position = start + index;
    publish_line(ring[position % ring_lines], Line::of(value, flag_at(position, ring_lines)));
  };
  for (uint32_t index = 0; index < operands.size(); ++index) {
    write(kOrderLines + index, operands[index]);
  }
  const auto head = std::bit_cast<std::array<uint64_t, kOrderLines>>(order);
  for (uint32_t index = 0; index < kOrderLines; ++index) write(index, head[index]);
  blocks_[block].written = start + kOrderLines + uint32_t(operands.size());
}

}  // namespace tutti::cuda

// Has the kernel move and combine bytes, by dealing orders to its blocks. No function waits.
#pragma once

#include <deque>
#include <span>
#include <vector>

#include "protocol/gpu_orders.h"

namespace tutti::cuda {

// Addresses are the GPU's.
struct Move {
  OrderKind kind = OrderKind::Combine;
  const Call* call = nullptr;
  std::vector<std::byte*> sources, targets;
  size_t bytes = 0;
  int scaled_source = -1;  // The one that the call's scalar multiplies first.

  // With LL and LL128, some sources must first be unpacked from flagged slots, for which the kernel
  // waits, and the last target is then packed into others.
  struct Unpacking {
    std::byte* slot;
    std::byte* twin;
  };
  Protocol protocol = Protocol::Simple;
  std::vector<Unpacking> unpacks = {};
  std::vector<std::byte*> packs = {};
};

class Mover {
 public:
  // `mailbox` is the CPU's address. `scratch` is GPU memory for scaled inputs.
  Mover(std::byte* mailbox, const Geometry& geometry, std::span<std::byte> scratch, int ranks);

  // The ticket of a kernel that has started, once, or else 0. Its blocks then need end().
  uint32_t take_ticket() noexcept;
  void begin(int blocks) noexcept { block_count_ = size_t(blocks); }
  // Follows all moves submitted so far.
  void end();

  // Gives the move's number. Moves run in any order, but count as finished in this one.
  uint64_t submit(Move move);
  uint64_t finished() const noexcept { return finished_; }
  bool busy() const noexcept { return !tasks_.empty(); }
  bool awaits_kernel() const noexcept { return unfinished_pieces_ > 0; }
  // Cuts the moves short.
  void cancel() noexcept;

  // Kernels follow no more orders. Any thread may call this.
  void abandon() const noexcept;

  // Says whether anything happened.
  bool advance();

 private:
  struct Task {
    Move move;
    size_t dealt = 0;  // Of its bytes, or of the blocks to end.
    size_t unfinished_pieces = 0;
  };
  struct Piece {
    uint32_t end;  // In the ring.
    Task* task;
  };
  struct Block {
    uint32_t written = 0, read = 0;
    std::deque<Piece> pieces;
  };

  Desk& desk() const noexcept { return *reinterpret_cast<Desk*>(mailbox_); }
  bool collect() noexcept;
  bool deal(Task& task);
  bool has_room(const Block& block, const Move& move) const noexcept;
  size_t piece_bytes(const Move& move) const noexcept;
  void write_piece(size_t block, const Move& move, ByteRange range);
  void write_order(size_t block, const Order& order, std::span<const uint64_t> operands) noexcept;

  std::byte* mailbox_;
  Geometry geometry_;
  std::byte* scratch_;
  size_t scratch_bytes_;  // Per block.
  int ranks_;

  std::vector<Block> blocks_;
  size_t block_count_ = 0;
  std::deque<Task> tasks_;
  size_t dealt_tasks_ = 0;
  size_t unfinished_pieces_ = 0;
  uint64_t finished_ = 0;
  std::vector<uint64_t> operands_;
};

}  // namespace tutti::cuda

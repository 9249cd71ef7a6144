// The pieces of puts that have come from other ranks, held in host memory until a wait lands them.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "cuda/proxy/slots.h"

namespace tutti::cuda {

// The control plane carries this as a frame, with no call needed from the target. A short piece's
// bytes follow it there, and a longer one's take the network.
struct PutPiece {
  size_t bytes() const noexcept { return std::min<size_t>(put_bytes - start, kRemotePieceBytes); }
  bool ends_put() const noexcept { return start + bytes() == put_bytes; }
  Label label() const noexcept {
    return {number, stamp_of({.kind = Collective::Send, .count = put_bytes, .scalar = {}})};
  }

  OneSided target;
  uint64_t put_bytes;
  uint64_t start;   // Within the put.
  uint64_t number;  // Of the put, among its sender's one-sided calls.
};

class HeldPieces {
 public:
  // Past the first, long pieces wait at their senders. Short ones cannot, and fail at the second.
  static constexpr size_t kPlentyOfBytes = size_t{4} << 30;
  static constexpr size_t kMostBytes = size_t{5} << 30;

  struct Held {
    PutPiece piece;
    std::vector<std::byte> frame;  // With the bytes at its end.
    uint64_t receive = 0;          // The network's number for it.

    std::span<std::byte> bytes() noexcept { return std::span(frame).subspan(sizeof piece); }
  };

  explicit HeldPieces(Network& network) noexcept : network_(network) {}

  // These two throw.
  void add(Note frame);
  // Makes room for the long pieces, and for the next few of `awaited` in any case.
  bool receive(int awaited);

  // The peer's next piece, if all of it has come.
  Held* front(int peer) noexcept;
  void pop(int peer) noexcept;
  bool has_any_from(int peer) const noexcept { return queues_.contains(peer); }
  bool has_left(int peer) const noexcept { return departed_.contains(peer); }

 private:
  struct Queue {
    std::deque<Held> pieces;
    size_t with_room = 0;  // So many at the front.
  };

  Network& network_;
  std::map<int, Queue> queues_;  // By peer. None is empty.
  std::set<int> lacking_room_, departed_;
  size_t bytes_ = 0;
};

}  // namespace tutti::cuda

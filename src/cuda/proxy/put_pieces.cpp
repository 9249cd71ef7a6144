#include "cuda/proxy/put_pieces.h"

#include "base/error.h"
#include "protocol/gpu_relay.h"

namespace tutti::cuda {

void HeldPieces::add(Note frame) {
  if (frame.body.empty()) {
    departed_.insert(frame.from);
    return;
  }
  PutPiece piece{};
  std::memcpy(&piece, frame.body.data(), std::min(sizeof piece, frame.body.size()));
  if (piece.put_bytes > kMaxSegmentBytes || piece.start > piece.put_bytes ||
      (frame.body.size() != sizeof piece && frame.body.size() != sizeof piece + piece.bytes())) {
    fail(ncclInternalError, "rank {} sent a broken frame of a put", frame.from);
  }
  bytes_ += sizeof(Held) + frame.body.size();
  if (bytes_ > kMostBytes) {
    fail(ncclInvalidUsage,
         "it holds {} GiB of puts and signals that it has not waited for, the last from rank {}; "
         "call ncclWaitSignal for them",
         kMostBytes >> 30, frame.from);
  }
  lacking_room_.insert(frame.from);
  queues_[frame.from].pieces.push_back({piece, std::move(frame.body)});
}

bool HeldPieces::receive(int awaited) {
  bool moved = false;
  std::erase_if(lacking_room_, [&](int peer) {
    Queue& queue = queues_.at(peer);
    for (; queue.with_room < queue.pieces.size(); ++queue.with_room) {
      Held& held = queue.pieces[queue.with_room];
      if (held.bytes().size() == held.piece.bytes()) continue;
      if (bytes_ > kPlentyOfBytes && (peer != awaited || queue.with_room >= kMostRelayLanes)) {
        return false;
      }
      held.frame.resize(sizeof held.piece + held.piece.bytes());
      bytes_ += held.piece.bytes();
      held.receive = network_.receive({peer, kMessageLane}, held.piece.label(),
                                      {held.bytes().data(), held.piece.bytes()});
      moved = true;
    }
    return true;
  });
  return moved;
}

HeldPieces::Held* HeldPieces::front(int peer) noexcept {
  const auto found = queues_.find(peer);
  if (found == queues_.end() || found->second.with_room == 0) return nullptr;
  Held& held = found->second.pieces.front();
  return held.receive == 0 || network_.received({peer, kMessageLane}) >= held.receive ? &held
                                                                                      : nullptr;
}

void HeldPieces::pop(int peer) noexcept {
  const auto found = queues_.find(peer);
  Queue& queue = found->second;
  bytes_ -= sizeof(Held) + queue.pieces.front().frame.size();
  queue.pieces.pop_front();
  --queue.with_room;
  if (queue.pieces.empty()) queues_.erase(found);
}

}  // namespace tutti::cuda

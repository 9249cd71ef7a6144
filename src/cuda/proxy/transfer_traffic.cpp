#include "cuda/proxy/transfer_traffic.h"

#include <algorithm>

#include "cuda/faults/board.h"

namespace tutti::cuda {

TransferTraffic::TransferTraffic(Network& network, int ranks, ProxyPage& page, SlotMemory memory,
                                 CardBuffers& buffers)
    : network_(network),
      page_(page),
      memory_(memory),
      buffers_(buffers),
      leaving_to_(size_t(ranks)) {
  for (std::vector<uint64_t>& counts : counts_) counts.resize(size_t(ranks));
  for (int slot = 2 * kRemotePieceSlots - 1; slot >= 0; --slot) {
    free_slots_[size_t(slot / kRemotePieceSlots)].push_back(uint16_t(slot));
  }
  leaving_.reserve(kRemotePieceSlots);
}

void TransferTraffic::add(const Announcement& transfer) {
  if (transfer.is_remote) {
    for (; routes_ <= transfer.route; ++routes_) {
      Flow& flow = flows_[routes_];
      flow.transfers.clear();
      flow.next_transfer = flow.offset = 0;
      flow.begun = flow.lent = flow.returned = 0;
    }
    Flow& flow = flows_[transfer.route];
    flow.peer = transfer.root;
    flow.sends = transfer.sends;
    flow.transfers.push_back(
        {{++counts_[transfer.sends][transfer.root], transfer.stamp}, transfer.buffer});
  }
  lead_ = transfer.lead;
  lanes_ = transfer.lanes;
  is_active_ = transfer.ends_launch && routes_ > 0;
}

Payload TransferTraffic::payload_of(const Piece& piece) const noexcept {
  return memory_.payload(size_t{*piece.slot} * kRemotePieceBytes, piece.bytes);
}

uint64_t TransferTraffic::post(const Flow& flow, Label label, Payload payload) noexcept {
  const Route route{flow.peer, kTransferLane};
  return flow.sends ? network_.send(route, label, payload)
                    : network_.receive(route, label, payload);
}

// Every flow of the launch is sure of one slot, and a peer that takes nothing holds only a few.
std::optional<uint16_t> TransferTraffic::take_slot(const Flow& flow) {
  std::vector<uint16_t>& free = free_slots_[flow.sends];
  const uint32_t held =
      flow.begun - flow.returned + (flow.sends ? leaving_to_[size_t(flow.peer)] : 0);
  if (held >= kRemotePieceDepth || free.empty()) return std::nullopt;
  const auto is_needier = [&](const Flow& other) {
    return &other != &flow && other.sends == flow.sends && other.lacks_slot() &&
           (!other.sends || leaving_to_[size_t(other.peer)] == 0);
  };
  if (held > 0 &&
      std::ssize(free) <= std::count_if(flows_.begin(), flows_.begin() + routes_, is_needier)) {
    return std::nullopt;
  }
  const uint16_t slot = free.back();
  free.pop_back();
  return slot;
}

bool TransferTraffic::begin_piece(Flow& flow) {
  if (!flow.has_more() || flow.begun - flow.returned == kRemotePieceDepth) return false;
  const auto [label, buffer] = flow.transfers[flow.next_transfer];
  const size_t bytes = segment_bytes_of(label.stamp);
  const size_t left = bytes - flow.offset;
  Piece piece{label, 0, uint32_t(std::min<size_t>(left, kRemotePieceBytes)),
              lanes_of_remote_piece(left, lanes_)};
  // A small Send takes a slot, so that it need not wait for its Recv.
  if (const auto hold =
          bytes > kLargestBufferedSend ? buffers_.find(buffer, bytes) : CardBuffers::Hold{}) {
    // It must not overtake a piece that the kernel has yet to copy.
    if (flow.begun != flow.returned && !flow.awaits_network(flow.piece(flow.begun - 1)))
      return false;
    piece.number = post(flow, label, {buffer + flow.offset, piece.bytes, hold.memory});
  } else {
    piece.slot = take_slot(flow);
    if (!piece.slot) return false;
    if (!flow.sends) piece.number = post(flow, label, payload_of(piece));
  }
  flow.piece(flow.begun++) = piece;
  flow.offset += piece.bytes;
  if (left == piece.bytes) {
    ++flow.next_transfer;
    flow.offset = 0;
  }
  return true;
}

bool TransferTraffic::lend(size_t route) {
  Flow& flow = flows_[route];
  if (flow.lent == flow.begun) return false;
  const Piece& piece = flow.piece(flow.lent);
  if (const Route way{flow.peer, kTransferLane};
      flow.awaits_network(piece) &&
      (flow.sends ? network_.sent(way) : network_.received(way)) < piece.number) {
    return false;
  }
  for (uint32_t lane = 0; lane < piece.lanes; ++lane) {
    write_board(page_.pieces[route][flow.lent % kRemotePieceDepth][lane],
                piece.slot ? *piece.slot + 1U : kPieceHasMoved);
  }
  ++flow.lent;
  return true;
}

bool TransferTraffic::is_with_kernel(size_t route, uint32_t piece) const noexcept {
  uint32_t* const words = page_.pieces[route][piece % kRemotePieceDepth];
  return std::any_of(words, words + flows_[route].piece(piece).lanes,
                     [](uint32_t& word) { return read_board(word) != 0; });
}

bool TransferTraffic::take_back(size_t route) {
  Flow& flow = flows_[route];
  if (flow.returned == flow.lent || is_with_kernel(route, flow.returned)) return false;
  Piece piece = flow.piece(flow.returned++);
  if (!piece.slot) return true;
  if (!flow.sends) {
    free_slots_[0].push_back(*piece.slot);
    return true;
  }
  piece.number = post(flow, piece.label, payload_of(piece));
  leaving_.push_back({flow.peer, piece});
  ++leaving_to_[size_t(flow.peer)];
  return true;
}

bool TransferTraffic::advance() {
  bool moved = 0 < std::erase_if(leaving_, [&](const Leaving& message) {
                 if (network_.sent({message.peer, kTransferLane}) < message.piece.number)
                   return false;
                 free_slots_[1].push_back(*message.piece.slot);
                 --leaving_to_[size_t(message.peer)];
                 return true;
               });
  if (!is_active_) return moved;
  bool is_done = true;
  for (size_t route = 0; route < routes_; ++route) {
    Flow& flow = flows_[route];
    while (take_back(route)) moved = true;
    while (begin_piece(flow)) moved = true;
    while (lend(route)) moved = true;
    is_done &= !flow.has_more() && flow.returned == flow.begun;
  }
  if (is_done) {
    is_active_ = false;
    routes_ = 0;
  }
  return moved;
}

std::optional<int> TransferTraffic::awaited_launch() const noexcept {
  for (size_t route = 0; is_active_ && route < routes_; ++route) {
    for (uint32_t piece = flows_[route].returned; piece != flows_[route].lent; ++piece) {
      if (is_with_kernel(route, piece)) return lead_;
    }
  }
  return std::nullopt;
}

void TransferTraffic::describe_wait(RemoteWait& wait, bool with_leftovers) const {
  for (size_t route = 0; is_active_ && route < routes_; ++route) {
    const Flow& flow = flows_[route];
    if (flow.lent != flow.begun && flow.awaits_network(flow.piece(flow.lent))) {
      wait.add(flow.sends ? Collective::Send : Collective::Recv, flow.piece(flow.lent).label,
               flow.peer);
    }
    // A small Send may wait for its Recv as long as it likes, unless it holds up another.
    with_leftovers |= flow.sends && flow.lacks_slot();
  }
  if (!with_leftovers) return;
  for (const Leaving& message : leaving_)
    wait.add(Collective::Send, message.piece.label, message.peer);
}

}  // namespace tutti::cuda

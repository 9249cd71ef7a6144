#include "cuda/proxy/put_traffic.h"

#include "base/error.h"

namespace tutti::cuda {
namespace {

constexpr size_t kMostBytesInFrame = size_t{16} << 10;

}  // namespace

void PutTraffic::add_window(uint32_t number, std::span<std::byte> memory) {
  const std::lock_guard lock(mutex_);
  ledger_.add_window(number, memory);
}

void PutTraffic::remove_window(uint32_t number, bool are_calls_running) {
  const std::lock_guard lock(mutex_);
  if (are_calls_running) removed_early_.insert(number);
  ledger_.remove_window(number);
}

const RelayedCall* PutTraffic::take_call() noexcept {
  RelayPage& page = lanes_.page();
  if (read_board(page.has_call) == 0) return nullptr;
  call_ = page.call;
  write_board(page.has_call, 0);
  ++calls_;
  is_active_ = true;
  is_complete_ = false;
  copied_ = posted_ = 0;
  return &call_;
}

bool PutTraffic::has_unsent_messages() const noexcept {
  return std::ranges::any_of(outgoing_, [&](const Outgoing& slot) { return is_leaving(slot); });
}

PutPiece PutTraffic::piece_of_put(uint64_t index) const noexcept {
  return {{{call_.offset_or_signals}, call_.window, call_.signal},
          call_.bytes,
          index * kRemotePieceBytes,
          calls_};
}

// Pieces take the lanes in turn.
bool PutTraffic::copy_out() {
  const uint32_t lane = copied_ % call_.lanes;
  if ((copied_ > 0 && piece_of_put(copied_ - 1).ends_put()) || copied_ - posted_ == call_.lanes ||
      is_leaving(outgoing_[lane])) {
    return false;
  }
  const PutPiece piece = piece_of_put(copied_++);
  outgoing_[lane] = {piece, nullptr, call_.peer, 0};
  if (piece.bytes() > 0)
    outgoing_[lane].bytes = lanes_.copy_out(lane, call_.source + piece.start, piece.bytes());
  return true;
}

bool PutTraffic::post() {
  const uint32_t lane = posted_ % call_.lanes;
  if (posted_ == copied_ || !lanes_.is_idle(lane)) return false;
  Outgoing& slot = outgoing_[lane];
  const PutPiece& piece = slot.piece;
  const auto header = std::as_bytes(std::span(&piece, 1));
  if (slot.peer == whole_.rank()) {
    Note frame{slot.peer, {header.begin(), header.end()}};
    frame.body.insert(frame.body.end(), slot.bytes, slot.bytes + piece.bytes());
    held_.add(std::move(frame));
  } else if (piece.bytes() <= kMostBytesInFrame) {
    whole_.post_frame(slot.peer, header, {slot.bytes, piece.bytes()});
  } else {
    whole_.post_frame(slot.peer, header, {});
    slot.send =
        network_.send({slot.peer, kMessageLane}, piece.label(), {slot.bytes, piece.bytes()});
  }
  ++posted_;
  is_complete_ = piece.ends_put();
  return true;
}

// Lands the peer's next piece, unless the wait has its signals already.
bool PutTraffic::land() {
  if (is_complete_) return false;
  const std::lock_guard lock(mutex_);
  is_complete_ = ledger_.take_signals(call_.peer, call_.signal, call_.offset_or_signals);
  HeldPieces::Held* const held = held_.front(call_.peer);
  if (is_complete_ || held == nullptr || !ledger_.has_had_window(held->piece.target.window)) {
    return false;
  }
  const PutPiece& piece = held->piece;
  if (piece.put_bytes > 0 && removed_early_.contains(piece.target.window)) {
    fail(ncclInvalidUsage,
         "it deregistered window {} before a put from rank {} had landed there; synchronize the "
         "stream of ncclWaitSignal first",
         piece.target.window, call_.peer);
  }
  if (std::byte* const put = ledger_.place_of(call_.peer, piece.target, piece.put_bytes)) {
    uint32_t lane = 0;
    while (lane < call_.lanes && !lanes_.is_idle(lane)) ++lane;
    // Lanes keep no order among them, and a later put must win.
    if (lane == call_.lanes || lanes_.write_to(put + piece.start, piece.bytes())) return false;
    lanes_.copy_in(lane, put + piece.start, held->bytes());
  }
  if (piece.ends_put()) ledger_.add_signal(call_.peer, piece.target.signal);
  held_.pop(call_.peer);
  return true;
}

bool PutTraffic::advance() {
  bool moved = false;
  if (has_frames_ && has_frames_.exchange(false)) {
    for (Note& frame : whole_.take_frames()) {
      held_.add(std::move(frame));
      moved = true;
    }
  }
  moved |= held_.receive(is_active_ && !call_.is_put ? call_.peer : -1);
  if (!is_active_) return moved;
  while (call_.is_put ? copy_out() || post() : land()) moved = true;
  for (uint32_t lane = 0; lane < call_.lanes; ++lane) {
    if (!is_complete_ || !lanes_.is_idle(lane)) return moved;
  }
  // Once the put has ended, its target may learn of that, and leave.
  if (has_unsent_messages()) return moved;
  for (uint32_t lane = 0; lane < call_.lanes; ++lane) lanes_.end(lane);
  is_active_ = false;
  return true;
}

void PutTraffic::describe_wait(RemoteWait& wait, std::chrono::nanoseconds silence) {
  if (is_active_ && !call_.is_put) {
    has_frames_ = true;  // That a peer has left shows only to one who looks.
    wait.add(Collective::Recv, {calls_, stamp_of({.kind = Collective::Recv, .scalar = {}})},
             call_.peer);
    const bool is_coming = held_.front(call_.peer) != nullptr ||
                           (held_.has_any_from(call_.peer) && silence < kSilenceAfterDeparture);
    wait.wait->advice = held_.front(call_.peer) != nullptr
                            ? "this is an ncclWaitSignal, and a put has come for a window that "
                              "this rank has not registered"
                            : "this is an ncclWaitSignal";
    // In a plain call's wait, a rank that has left is at fault.
    if (is_coming || !held_.has_left(call_.peer)) wait.wait->manner = WaitKind::Message;
    return;
  }
  for (const Outgoing& slot : outgoing_) {
    if (!is_leaving(slot)) continue;
    wait.add(Collective::Send, slot.piece.label(), slot.peer);
    wait.wait->advice =
        "this is a put, which needs its target to have registered a window, and to wait for its "
        "puts";
  }
}

}  // namespace tutti::cuda

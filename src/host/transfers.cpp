#include "host/transfers.h"

#include <algorithm>

#include "host/buffers.h"

namespace tutti::host {

void report_transfer_wait(Session& session, const Call& first, uint64_t number,
                          std::chrono::steady_clock::time_point since, std::vector<int>& absent) {
  std::sort(absent.begin(), absent.end());
  absent.erase(std::unique(absent.begin(), absent.end()), absent.end());
  session.still_waiting({first.kind, number, stamp_of(first), since, absent,
                         "a Send waits for its Recv, so put transfers that depend on each other "
                         "between ncclGroupStart and ncclGroupEnd"});
}

Transfers::Transfers(Context& context, PeerMemory& peer_memory)
    : context_(context),
      peer_memory_(peer_memory),
      links_(context, kTransferQueues),
      directions_(2 * size_t(context.ranks)) {
  links_.use(context.segment.transfer_slots());
  active_.reserve(directions_.size());
}

void Transfers::add(const Call& call, int peer) {
  transfers_.push_back({&call, peer, kNone, 0, false, 0, {}});
  const size_t index = transfers_.size() - 1;
  const size_t previous = std::exchange(direction_of(transfers_.back()).last, index);
  if (previous == kNone) {
    active_.push_back(index);
  } else {
    transfers_[previous].next = index;
  }
}

Notice& Transfers::notice_of(const Transfer& transfer, Collective side) const noexcept {
  const Call& call = *transfer.call;
  Handshake& pair = call.kind == Collective::Send
                        ? context_.segment.handshake(context_.rank, transfer.peer)
                        : context_.segment.handshake(transfer.peer, context_.rank);
  return (side == Collective::Send ? pair.sends : pair.receives)[transfer.number % 2];
}

void Transfers::post(Transfer& transfer) {
  const Call& call = *transfer.call;
  const size_t bytes = call.segment_bytes();
  transfer.number = ++direction_of(transfer).posted;
  Notice& notice = notice_of(transfer, call.kind);
  if (call.kind == Collective::Send && bytes <= Notice::kInlineBytes) {
    context_.reducer.copy(input_of(call), notice.payload.data(), bytes, false);
    transfer.moved_bytes = bytes;
  } else if (call.kind == Collective::Send) {
    if (is_worth_reading(Reach::Direct, bytes)) {
      transfer.offer = peer_memory_.offer(call.input, bytes, transfer.peer);
    }
    // The kernel's copy cannot bypass the cache.
    const bool floods_cache =
        transfer.offer.reach == Reach::Kernel && bytes >= context_.bypass_cache_bytes;
    if (floods_cache || !is_worth_reading(transfer.offer.reach, bytes)) transfer.offer = {};
    transfer.offer.write_to(notice.payload.data());
  }
  notice.stamp.store(stamp_of(call), std::memory_order_relaxed);
  // Pairs with match's acquire: the stamp and the payload are written.
  notice.number.store(transfer.number, std::memory_order_release);
  context_.bells.owe(transfer.peer);
}

bool Transfers::match(Transfer& transfer) noexcept {
  if (transfer.matched) return true;
  const Call& call = *transfer.call;
  const bool sends = call.kind == Collective::Send;
  const Notice& theirs = notice_of(transfer, sends ? Collective::Recv : Collective::Send);
  if (theirs.number.load(std::memory_order_acquire) != transfer.number) return false;

  const Stamp stamp = stamp_of(call);
  const Stamp other = theirs.stamp.load(std::memory_order_relaxed);
  if (stamp != other) {
    context_.session.raise(
        sends ? Mismatch{transfer.number, context_.rank, stamp, transfer.peer, other}
              : Mismatch{transfer.number, transfer.peer, other, context_.rank, stamp});
    return false;
  }
  transfer.matched = true;
  if (sends) return true;
  if (call.segment_bytes() > Notice::kInlineBytes) {
    transfer.offer = Offer::read_from(theirs.payload.data());
  } else {
    transfer.moved_bytes = call.segment_bytes();
    context_.reducer.copy(theirs.payload.data(), output_of(call), transfer.moved_bytes, false);
  }
  return true;
}

Progress Transfers::advance_send(Transfer& transfer) noexcept {
  const Call& call = *transfer.call;
  if (transfer.offer.reach != Reach::None) {
    const auto& finished =
        context_.segment.handshake(context_.rank, transfer.peer).finished_reading;
    const bool was_read = finished.load(std::memory_order_acquire) >= transfer.number;
    return match(transfer) && was_read ? Progress::Done : Progress::Blocked;
  }
  const size_t left = call.segment_bytes() - transfer.moved_bytes;
  const bool moves = left != 0 && links_.has_room(transfer.peer);
  if (moves) {
    const size_t bytes = std::min(left, context_.terms.geometry.slot_bytes);
    std::memcpy(links_.next_slot(), input_of(call) + transfer.moved_bytes, bytes);
    links_.send({&transfer.peer, 1}, bytes);
    transfer.moved_bytes += bytes;
  }
  const bool is_done = match(transfer) && transfer.moved_bytes == call.segment_bytes();
  return is_done ? Progress::Done : moved_if(moves);
}

bool Transfers::receive_slice(Transfer& transfer) {
  const Call& call = *transfer.call;
  const bool reads = transfer.offer.reach != Reach::None;
  const ByteRange slice{transfer.moved_bytes,
                        std::min(call.segment_bytes() - transfer.moved_bytes,
                                 reads ? kReadSliceBytes : context_.terms.geometry.slot_bytes)};
  std::byte* const target = output_of(call) + slice.offset;
  const auto copy_from = [&](const std::byte* source) {
    if (source == nullptr) return false;
    context_.reducer.copy(source, target, slice.bytes,
                          call.segment_bytes() >= context_.bypass_cache_bytes);
    return true;
  };
  if (reads) {
    const auto read = [&] {
      return copy_from(peer_memory_.fetch(transfer.peer, transfer.offer, slice, target));
    };
    if (!peer_memory_.guarded(read)) return false;
  } else {
    if (!copy_from(links_.peek(transfer.peer, slice.bytes))) return false;
    links_.release(transfer.peer);
  }
  transfer.moved_bytes += slice.bytes;
  return true;
}

Progress Transfers::advance_receive(Transfer& transfer) {
  const Call& call = *transfer.call;
  if (!match(transfer)) return Progress::Blocked;
  if (transfer.moved_bytes < call.segment_bytes() && !receive_slice(transfer)) {
    return Progress::Blocked;
  }
  if (transfer.moved_bytes < call.segment_bytes()) return Progress::Moved;
  if (transfer.offer.reach != Reach::None) {
    // Pairs with advance_send's acquire: the sender may hand its buffer back to its program.
    context_.segment.handshake(transfer.peer, context_.rank)
        .finished_reading.store(transfer.number, std::memory_order_release);
    context_.bells.owe(transfer.peer);
  }
  return Progress::Done;
}

Progress Transfers::advance(Transfer& transfer) {
  // Posting takes a turn of its own, so that all of a group's notices are out before any copying.
  if (transfer.number == 0) {
    post(transfer);
    return Progress::Moved;
  }
  return transfer.call->kind == Collective::Send ? advance_send(transfer)
                                                 : advance_receive(transfer);
}

Progress Transfers::advance() {
  bool moved = false;
  for (size_t i = 0; i < active_.size();) {
    Transfer& transfer = transfers_[active_[i]];
    const Progress progress = advance(transfer);
    moved = moved || progress != Progress::Blocked;
    if (progress != Progress::Done) {
      ++i;
    } else if (transfer.next != kNone) {
      active_[i] = transfer.next;
    } else {
      direction_of(transfer).last = kNone;
      active_[i] = active_.back();
      active_.pop_back();
    }
  }
  if (!active_.empty()) return moved_if(moved);
  transfers_.clear();
  return Progress::Done;
}

void Transfers::abandon() noexcept {
  for (const size_t first : active_) {
    direction_of(transfers_[first]).last = kNone;
    for (size_t i = first; i != kNone; i = transfers_[i].next) {
      spoil_output(*transfers_[i].call, context_.ranks);
    }
  }
  active_.clear();
  transfers_.clear();
}

void Transfers::report_wait(std::chrono::steady_clock::time_point since) {
  absent_.clear();
  for (const size_t index : active_) absent_.push_back(transfers_[index].peer);
  const Transfer& first = transfers_[*std::min_element(active_.begin(), active_.end())];
  report_transfer_wait(context_.session, *first.call, first.number, since, absent_);
}

}  // namespace tutti::host

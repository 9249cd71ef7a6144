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

[[gnu::flatten]] void Transfers::add(const Call& call, int peer) {
  Direction& direction = direction_of(call.kind, peer);
  Transfer transfer{&call, peer, ++direction.count};
  // All of a group's notices go out before any long copy.
  if (call.kind == Collective::Send && direction.last == kNone && post(transfer) &&
      transfer.moved_bytes == call.segment_bytes()) {
    return;
  }
  transfers_.push_back(transfer);
  const size_t index = transfers_.size() - 1;
  const size_t previous = std::exchange(direction.last, index);
  if (previous == kNone) {
    active_.push_back(index);
  } else {
    transfers_[previous].next = index;
  }
}

// Null if the message is too long to travel with its notice.
std::byte* Transfers::letter_in(Notice& notice, size_t bytes) const noexcept {
  if (bytes <= Notice::kInlineBytes) return notice.payload.data();
  return bytes <= context_.terms.geometry.letter_bytes ? payload_after(notice) : nullptr;
}

bool Transfers::was_taken(int peer, uint64_t number) noexcept {
  uint64_t& taken = direction_of(Collective::Send, peer).taken;
  if (taken >= number) return true;
  taken = context_.segment.receipt(context_.rank, peer).taken.load(std::memory_order_acquire);
  return taken >= number;
}

void Transfers::note_taken(const Transfer& transfer) noexcept {
  // Pairs with was_taken's acquire: the sender may reuse the notice, and hand its buffer back.
  context_.segment.receipt(transfer.peer, context_.rank)
      .taken.store(transfer.number, std::memory_order_release);
  context_.bells.owe(transfer.peer);
}

Offer Transfers::offer_for(const Transfer& transfer) {
  const size_t bytes = transfer.call->segment_bytes();
  if (!is_worth_reading(Reach::Direct, bytes)) return {};
  const Offer offer = peer_memory_.offer(transfer.call->input, bytes, transfer.peer);
  // The kernel's copy cannot bypass the cache.
  const bool floods_cache = offer.reach == Reach::Kernel && bytes >= context_.bypass_cache_bytes;
  return floods_cache || !is_worth_reading(offer.reach, bytes) ? Offer{} : offer;
}

bool Transfers::post(Transfer& transfer) {
  const uint64_t number = transfer.number;
  if (number > kSendDepth && !was_taken(transfer.peer, number - kSendDepth)) return false;
  const Call& call = *transfer.call;
  const size_t bytes = call.segment_bytes();
  Notice& notice = context_.segment.send_notice(context_.rank, transfer.peer, number);
  if (std::byte* const letter = letter_in(notice, bytes)) {
    context_.reducer.copy(input_of(call), letter, bytes, false);
    transfer.moved_bytes = bytes;
  } else {
    transfer.offer = offer_for(transfer);
    transfer.offer.write_to(notice.payload.data());
  }
  notice.stamp.store(stamp_of(call), std::memory_order_relaxed);
  // Pairs with match's acquire: the stamp and the payload are written.
  notice.number.store(number, std::memory_order_release);
  context_.bells.owe(transfer.peer);
  transfer.is_open = true;

  // As on the board, the next Send's lines are fetched while this rank waits for something else.
  Notice& next = context_.segment.send_notice(context_.rank, transfer.peer, number + 1);
  prefetch_to_write(&next);
  if (transfer.moved_bytes > Notice::kInlineBytes) prefetch_to_write(payload_after(next), bytes);
  return true;
}

bool Transfers::match(Transfer& transfer) noexcept {
  const Call& call = *transfer.call;
  Notice& theirs = context_.segment.send_notice(transfer.peer, context_.rank, transfer.number);
  if (theirs.number.load(std::memory_order_acquire) != transfer.number) return false;

  const Stamp stamp = stamp_of(call);
  const Stamp other = theirs.stamp.load(std::memory_order_relaxed);
  if (stamp != other) {
    context_.session.raise(Mismatch{transfer.number, transfer.peer, other, context_.rank, stamp});
    return false;
  }
  if (const std::byte* const letter = letter_in(theirs, call.segment_bytes())) {
    transfer.moved_bytes = call.segment_bytes();
    context_.reducer.copy(letter, output_of(call), transfer.moved_bytes, false);
  } else {
    transfer.offer = Offer::read_from(theirs.payload.data());
  }
  if (transfer.offer.reach == Reach::None) note_taken(transfer);
  transfer.is_open = true;
  return true;
}

Progress Transfers::advance_send(Transfer& transfer) {
  const Call& call = *transfer.call;
  const size_t bytes = call.segment_bytes();
  bool moved = !transfer.is_open;
  if (!transfer.is_open && !post(transfer)) return Progress::Blocked;
  if (transfer.offer.reach != Reach::None) {
    return was_taken(transfer.peer, transfer.number) ? Progress::Done : moved_if(moved);
  }
  if (transfer.moved_bytes < bytes && links_.has_room(transfer.peer)) {
    const size_t slice = std::min(bytes - transfer.moved_bytes, context_.terms.geometry.slot_bytes);
    links_.fill(input_of(call) + transfer.moved_bytes, slice);
    links_.send({&transfer.peer, 1}, slice);
    transfer.moved_bytes += slice;
    moved = true;
  }
  const bool is_done = transfer.moved_bytes == bytes &&
                       (bytes <= kMaxEagerSendBytes || was_taken(transfer.peer, transfer.number));
  return is_done ? Progress::Done : moved_if(moved);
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
  if (!transfer.is_open && !match(transfer)) return Progress::Blocked;
  if (transfer.moved_bytes < call.segment_bytes() && !receive_slice(transfer)) {
    return Progress::Blocked;
  }
  if (transfer.moved_bytes < call.segment_bytes()) return Progress::Moved;
  if (transfer.offer.reach != Reach::None) note_taken(transfer);
  return Progress::Done;
}

[[gnu::flatten]] Progress Transfers::advance() {
  bool moved = false;
  for (size_t i = 0; i < active_.size();) {
    Transfer& transfer = transfers_[active_[i]];
    const Progress progress = transfer.call->kind == Collective::Send ? advance_send(transfer)
                                                                      : advance_receive(transfer);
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

bool Transfers::settled() noexcept {
  for (int peer = 0; peer < context_.ranks; ++peer) {
    if (!was_taken(peer, direction_of(Collective::Send, peer).count)) return false;
  }
  return true;
}

void Transfers::report_unmatched_send(std::chrono::steady_clock::time_point since) {
  for (int peer = 0; peer < context_.ranks; ++peer) {
    const Direction& sends = direction_of(Collective::Send, peer);
    if (was_taken(peer, sends.count)) continue;
    const uint64_t number = sends.taken + 1;
    const Stamp stamp = context_.segment.send_notice(context_.rank, peer, number).stamp.load();
    return context_.session.still_waiting({Collective::Send,
                                           number,
                                           stamp,
                                           since,
                                           {&peer, 1},
                                           "the Send has returned, but no Recv has matched it"});
  }
}

void Transfers::report_wait(std::chrono::steady_clock::time_point since) {
  absent_.clear();
  for (const size_t index : active_) absent_.push_back(transfers_[index].peer);
  const Transfer& first = transfers_[*std::min_element(active_.begin(), active_.end())];
  report_transfer_wait(context_.session, *first.call, first.number, since, absent_);
}

}  // namespace tutti::host

#include "host/ops/transfers.h"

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
      letter_bytes_(std::max(Notice::kInlineBytes, context.terms.geometry.letter_bytes)),
      directions_(2 * size_t(context.ranks)) {
  links_.use(context.segment.transfer_slots());
  active_.reserve(directions_.size());
}

[[gnu::flatten]] void Transfers::add(const Call& call, int peer) {
  Direction& direction = direction_of(call.kind, peer);
  Transfer transfer{&call, peer, ++direction.count};
  const size_t bytes = call.segment_bytes();
  if (bytes >= kMinKernelReadBytes) {
    (call.kind == Collective::Send ? has_long_send_to_post_ : has_long_receive_) = true;
  } else if (call.kind == Collective::Send && direction.last == kNone && post(transfer) &&
             transfer.moved_bytes == bytes) {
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

bool Transfers::was_taken(int peer, uint64_t number) noexcept {
  uint64_t& taken = direction_of(Collective::Send, peer).taken;
  if (taken >= number) return true;
  taken = context_.segment.receipt(context_.rank, peer).taken.load(std::memory_order_acquire);
  return taken >= number;
}

void Transfers::note_taken(int peer, uint64_t number) noexcept {
  // Pairs with was_taken's acquire: the sender may reuse the notice, and hand its buffer back.
  context_.segment.receipt(peer, context_.rank).taken.store(number, std::memory_order_release);
  context_.bells.owe(peer);
}

Offer Transfers::offer_for(const Transfer& transfer) {
  const size_t bytes = transfer.call->segment_bytes();
  if (bytes < kMinDirectReadBytes) return {};
  // The kernel's copy cannot bypass the cache. It is also slower than two through slots that a
  // rank trades, unless these cost context switches.
  const bool kernel_pays = bytes >= kMinKernelReadBytes && bytes < context_.bypass_cache_bytes &&
                           (!has_long_receive_ || context_.is_crowded());
  return peer_memory_.offer(transfer.call->input, bytes, transfer.peer, kernel_pays);
}

void Transfers::publish(Notice& notice, const Call& call, int peer, uint64_t number) noexcept {
  notice.stamp.store(stamp_of(call), std::memory_order_relaxed);
  // Pairs with the receiver's acquire: the stamp and the payload are written.
  notice.number.store(number, std::memory_order_release);
  context_.bells.owe(peer);

  // As on the board, the next Send's lines are fetched while this rank waits for something else.
  Notice& next = context_.segment.send_notice(context_.rank, peer, number + 1);
  prefetch_to_write(&next);
  const size_t bytes = call.segment_bytes();
  if (bytes > Notice::kInlineBytes && is_letter(bytes)) {
    prefetch_to_write(payload_after(next), bytes);
  }
}

bool Transfers::send_at_once(const Call& call) noexcept {
  const int peer = call.root;
  const size_t bytes = call.segment_bytes();
  Direction& direction = direction_of(Collective::Send, peer);
  if (!is_letter(bytes) || direction.last != kNone || !has_free_notice(peer, direction.count + 1)) {
    return false;
  }
  Notice& notice = context_.segment.send_notice(context_.rank, peer, ++direction.count);
  if (bytes != 0) std::memcpy(letter_in(notice, bytes), call.input, bytes);
  publish(notice, call, peer, direction.count);
  return true;
}

bool Transfers::receive_at_once(const Call& call) noexcept {
  const int peer = call.root;
  const size_t bytes = call.segment_bytes();
  Direction& direction = direction_of(Collective::Recv, peer);
  // Once a transfer has been added, looking for another would only hold it up.
  if (!is_letter(bytes) || !finished()) return false;
  const uint64_t number = direction.count + 1;
  Notice& theirs = context_.segment.send_notice(peer, context_.rank, number);
  const auto has_come = [&] { return theirs.number.load(std::memory_order_acquire) == number; };
  if (!context_.shortly(has_come) ||
      !stamps_agree(theirs.stamp.load(std::memory_order_relaxed), stamp_of(call))) {
    return false;
  }
  if (bytes != 0) std::memcpy(call.output, letter_in(theirs, bytes), bytes);
  note_taken(peer, ++direction.count);
  return true;
}

bool Transfers::post(Transfer& transfer) {
  if (!has_free_notice(transfer.peer, transfer.number)) return false;
  const Call& call = *transfer.call;
  const size_t bytes = call.segment_bytes();
  Notice& notice = context_.segment.send_notice(context_.rank, transfer.peer, transfer.number);
  if (is_letter(bytes)) {
    context_.reducer.copy(input_of(call), letter_in(notice, bytes), bytes, false);
    transfer.moved_bytes = bytes;
  } else {
    transfer.offer = offer_for(transfer);
    transfer.offer.write_to(notice.payload.data());
  }
  publish(notice, call, transfer.peer, transfer.number);
  transfer.is_open = true;
  return true;
}

bool Transfers::match(Transfer& transfer) noexcept {
  const Call& call = *transfer.call;
  Notice& theirs = context_.segment.send_notice(transfer.peer, context_.rank, transfer.number);
  if (theirs.number.load(std::memory_order_acquire) != transfer.number) return false;

  const Stamp sent = theirs.stamp.load(std::memory_order_relaxed);
  if (!context_.session.agree_or_raise(
          {transfer.number, transfer.peer, sent, context_.rank, stamp_of(call)})) {
    return false;
  }
  if (const size_t bytes = call.segment_bytes(); is_letter(bytes)) {
    context_.reducer.copy(letter_in(theirs, bytes), output_of(call), bytes, false);
    transfer.moved_bytes = bytes;
  } else {
    transfer.offer = Offer::read_from(theirs.payload.data());
  }
  if (transfer.offer.reach == Reach::None) note_taken(transfer.peer, transfer.number);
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
    const size_t slice = std::min(bytes - transfer.moved_bytes, slice_bytes_of(call));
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
                                 reads ? kReadSliceBytes : slice_bytes_of(call))};
  std::byte* const target = output_of(call) + slice.offset;
  const bool bypass_cache = call.segment_bytes() >= context_.bypass_cache_bytes;
  if (reads) {
    const auto read = [&] {
      const std::byte* const source =
          peer_memory_.fetch(transfer.peer, transfer.offer, slice, target);
      if (source != nullptr) context_.reducer.copy(source, target, slice.bytes, bypass_cache);
      return source != nullptr;
    };
    if (!peer_memory_.guarded(read)) return false;
  } else {
    if (links_.peek(transfer.peer, slice.bytes) == nullptr) return false;
    links_.take(transfer.peer, {target, slice.bytes, bypass_cache});
    if (slice.offset + slice.bytes == call.segment_bytes()) links_.deliver_all();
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
  if (transfer.offer.reach != Reach::None) note_taken(transfer.peer, transfer.number);
  return Progress::Done;
}

// Their offers depend on the whole group. All of its notices go out before any long copy.
void Transfers::post_long_sends() {
  for (const size_t index : active_) {
    Transfer& transfer = transfers_[index];
    if (transfer.call->kind == Collective::Send && !transfer.is_open) post(transfer);
  }
  context_.bells.ring();
}

[[gnu::flatten]] Progress Transfers::advance() {
  if (std::exchange(has_long_send_to_post_, false)) post_long_sends();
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
  if (!moved) links_.use_idle_time();
  if (!active_.empty()) return moved_if(moved);
  transfers_.clear();
  has_long_receive_ = false;
  return Progress::Done;
}

void Transfers::abandon() noexcept {
  links_.drop_deliveries();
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
  const auto by_place_in_group = [&](size_t index) { return transfers_[index].call; };
  const Transfer& first = transfers_[std::ranges::min(active_, {}, by_place_in_group)];
  report_transfer_wait(context_.session, *first.call, first.number, since, absent_);
}

}  // namespace tutti::host

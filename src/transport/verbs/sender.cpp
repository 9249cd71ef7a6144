#include "transport/verbs/sender.h"

#include "base/types.h"

namespace tutti::verbs {
namespace {

// A smaller part would gain less than its work request costs.
constexpr uint32_t kLeastPartBytes = 64U << 10;
constexpr size_t kMostParts = 8;
constexpr uint32_t kMostChunksSending = 8;

}  // namespace

bool Sender::advance() {
  bool moved = retire_writes();
  while (next_message_ < queue.pushed() && written_ - retired_ < kMostWrites && link_.can_write()) {
    const QueuedMessage& message = queue.at(next_message_);
    const bool is_written = message.header.bytes <= commons_.eager_bytes
                                ? write_frame(message)
                                : (filling_ || take_grant(message)) && write_data(message);
    if (!is_written) break;
    moved = true;
  }
  return moved;
}

bool Sender::write_frame(const QueuedMessage& message) {
  const size_t bytes = message.header.bytes;
  const uint32_t cells = Frame::cells_for(bytes);
  if (cells_filled_ - cells_freed_ + cells > kRingCells) return false;
  std::byte* const cell = link_.mailboxes().out.cell(cells_filled_);
  const Frame frame{message.header, next_message_};
  std::memcpy(cell, &frame, sizeof frame);
  commons_.memory.copy({cell + sizeof frame}, commons_.memory.place_of(message), bytes);
  cells_filled_ += cells;
  ++next_message_;
  link_.write_record(cell, sizeof frame + bytes, Signal::Kind::Frame, note_write({}, true));
  return true;
}

bool Sender::take_grant(const QueuedMessage& message) {
  const std::optional<Grant> grant = link_.mailboxes().in.grants[grants_taken_ % kMostGrants].read(
      serial_of(link_.epoch(), grants_taken_));
  awaits_grant_ = true;
  if (!grant) return false;
  if (grant->message != uint32_t(next_message_) || !message.header.matches(grant->header) ||
      grant->bytes == 0 || grant->bytes > message.header.bytes - next_offset_) {
    ask_to_be_woken();  // That shows the receiver the mismatch.
    return false;
  }
  awaits_grant_ = has_wished_ = false;

  const size_t ways = commons_.settings.ib_split_data ? link_.paths() : link_.rails().size();
  const auto spread = uint32_t(
      std::max<size_t>(1, std::min({size_t{grant->bytes / kLeastPartBytes}, ways, kMostParts})));
  const bool is_staged = !link_.reaches(commons_.memory.place_of(message));
  size_t step = round_up((grant->bytes + spread - 1) / spread, 128);
  if (is_staged || link_.is_tcp()) step = std::min(step, kChunkBytes);
  const auto writes = uint32_t((grant->bytes + step - 1) / step);
  filling_ = {*grant, uint32_t(step), writes, std::min(spread, writes), is_staged};
  return true;
}

bool Sender::write_data(const QueuedMessage& message) {
  Memory& memory = commons_.memory;
  const Filling& filling = *filling_;
  const size_t path = (first_path_ + filling.written % filling.spread) % link_.paths();
  if (!link_.can_write(path)) return false;
  if (filling.is_staged && chunks_ > 0 && (chunks_ == kMostChunksSending || !memory.has_plenty())) {
    return false;
  }
  const uint32_t offset = filling.written * filling.step;
  const uint32_t bytes = std::min(filling.step, filling.grant.bytes - offset);
  Place from = memory.place_of(message) + (next_offset_ + offset);
  Place chunk;
  if (filling.is_staged) {
    chunk = memory.take_chunk();
    ++chunks_;
    memory.copy(chunk, std::exchange(from, chunk), bytes);
  }
  // Each path keeps its order, so its last write speaks for those before it.
  std::optional<Signal> signal;
  if (filling.written + filling.spread >= filling.writes) {
    signal = {Signal::Kind::Part, grants_taken_ % kMostGrants + kMostGrants * filling.spread};
  }
  const bool ends_message = next_offset_ + offset + bytes == message.header.bytes;
  link_.write_data(path, filling.grant,
                   {from, bytes, offset, signal, note_write(chunk, ends_message)});
  if (++filling_->written < filling.writes) return true;

  first_path_ += filling.spread;
  next_offset_ = ends_message ? 0 : next_offset_ + filling.grant.bytes;
  if (ends_message) ++next_message_;
  ++grants_taken_;
  filling_.reset();
  return true;
}

void Sender::ask_to_be_woken() {
  if (!awaits_grant_ || has_wished_ || !link_.can_write()) return;
  has_wished_ = true;
  Sealed<Wish>& wish = link_.mailboxes().out.wish;
  wish.write({queue.at(next_message_).header, next_message_, grants_taken_},
             serial_of(link_.epoch(), 0));
  link_.write_record(&wish, sizeof wish, Signal::Kind::Wish);
}

uint8_t Sender::note_write(Place chunk, bool ends_message) noexcept {
  const uint32_t ticket = written_++ % kMostWrites;
  writes_[ticket] = {chunk, ends_message};
  return uint8_t(ticket);
}

void Sender::release(PendingWrite& write) noexcept {
  if (write.chunk.data == nullptr) return;
  commons_.memory.give_back(write.chunk);
  --chunks_;
}

bool Sender::retire_writes() noexcept {
  const uint32_t before = retired_;
  for (; retired_ != written_ && writes_[retired_ % kMostWrites].is_done; ++retired_) {
    PendingWrite& write = writes_[retired_ % kMostWrites];
    release(write);
    if (write.ends_message) queue.pop();
  }
  return retired_ != before;
}

// Credit on a new link may overtake the older count that comes over TCP.
void Sender::credit(uint32_t cells_freed) noexcept {
  const uint32_t gain = (cells_freed - cells_freed_) % Signal::kValues;
  if (gain <= kRingCells) cells_freed_ += gain;
}

void Sender::pause() noexcept {
  retire_writes();
  for (; retired_ != written_; ++retired_) release(writes_[retired_ % kMostWrites]);
  filling_.reset();
  next_offset_ = 0;
  grants_taken_ = 0;
  awaits_grant_ = has_wished_ = false;
}

bool Sender::skip_to(uint64_t messages) noexcept {
  if (messages > queue.pushed()) return false;
  while (queue.finished() < messages) queue.pop();
  next_message_ = queue.finished();
  return next_message_ == messages;
}

bool Sender::resume(const ResumePoint& point) noexcept {
  cells_filled_ = point.cells_filled;
  credit(point.cells_freed);
  return skip_to(point.message);
}

}  // namespace tutti::verbs

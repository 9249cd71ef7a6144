#include "transport/verbs/receiver.h"

namespace tutti::verbs {
namespace {

constexpr size_t kLargestGrant = size_t{1} << 30;
constexpr uint32_t kMostChunksReceiving = 8;
// A sender that is short of cells then has credit coming, once the receiver has caught up.
constexpr uint32_t kCellsPerCredit = kRingCells / 2;

}  // namespace

bool Receiver::advance() {
  bool moved = deliver();
  if (refused_) return moved;
  while (grant()) moved = true;
  // A grant has crossed the wish.
  if (wish_ && uint32_t(wish_->grants_taken) != granted_ && is_wish_unanswered_ &&
      link_.can_write()) {
    is_wish_unanswered_ = false;
    link_.signal(Signal::Kind::Wake);
  }
  if (cells_freed_ - cells_credited_ >= kCellsPerCredit && link_.can_write()) {
    cells_credited_ = cells_freed_;
    link_.signal({Signal::Kind::Credit, cells_freed_});
  }
  return moved;
}

Frame Receiver::frame_at(uint32_t cell) const noexcept {
  Frame frame;
  std::memcpy(&frame, link_.mailboxes().in.cell(cell), sizeof frame);
  return frame;
}

bool Receiver::deliver() {
  bool moved = false;
  while (!queue.empty() && !refused_) {
    const QueuedMessage& message = queue.front();
    if (wish_ && wish_->message == queue.finished() && !wish_->header.matches(message.header)) {
      refused_ = wish_->header;
    } else if (frames_ > 0 && frame_at(cells_freed_).message == queue.finished()) {
      moved |= deliver_frame(message);
    } else if (message.header.bytes > commons_.eager_bytes && deliver_grant()) {
      moved = true;
    } else {
      break;
    }
  }
  return moved;
}

bool Receiver::deliver_frame(const QueuedMessage& message) {
  const MessageHeader header = frame_at(cells_freed_).header;
  if (!header.matches(message.header) || header.bytes > commons_.eager_bytes) {
    refused_ = header;
    return false;
  }
  commons_.memory.copy(commons_.memory.place_of(message),
                       {link_.mailboxes().in.cell(cells_freed_) + sizeof(Frame)}, header.bytes);
  cells_freed_ += Frame::cells_for(header.bytes);
  --frames_;
  queue.pop();
  return true;
}

bool Receiver::deliver_grant() {
  OpenGrant& open = grants_[delivered_ % kMostGrants];
  if (delivered_ == granted_ || open.arrived != open.parts || open.flushes != 0) return false;
  if (open.chunk.data != nullptr) commons_.memory.copy(open.target, open.chunk, open.bytes);
  release(open);
  ++delivered_;
  if (open.ends_message) queue.pop();
  return true;
}

// Large messages wait for the rails, so epoch 0 has no grants.
bool Receiver::grant() {
  next_message_ = std::max(next_message_, queue.finished());
  while (next_message_ < queue.pushed() &&
         queue.at(next_message_).header.bytes <= commons_.eager_bytes) {
    ++next_message_;
  }
  if (next_message_ == queue.pushed() || granted_ - delivered_ == kMostGrants ||
      link_.epoch() == 0 || !link_.can_write()) {
    return false;
  }
  Memory& memory = commons_.memory;
  const QueuedMessage& message = queue.at(next_message_);
  const Place target = memory.place_of(message) + next_offset_;
  const bool is_staged = !link_.reaches(target);
  if (is_staged && chunks_ > 0 && (chunks_ == kMostChunksReceiving || !memory.has_plenty())) {
    return false;
  }
  const size_t left = message.header.bytes - next_offset_;
  const auto bytes = uint32_t(std::min(left, is_staged ? kChunkBytes : kLargestGrant));
  const uint32_t slot = granted_ % kMostGrants;
  grants_[slot] = {target, is_staged ? memory.take_chunk() : Place{}, bytes, bytes == left};
  if (is_staged) ++chunks_;

  Grant record{message.header, 0, uint32_t(next_message_), bytes, {}};
  link_.fill_in(record, is_staged ? grants_[slot].chunk : target, slot);
  Sealed<Grant>& sealed = link_.mailboxes().out.grants[slot];
  sealed.write(record, serial_of(link_.epoch(), granted_++));
  next_offset_ = bytes == left ? 0 : next_offset_ + bytes;
  if (bytes == left) ++next_message_;
  if (link_.has_failed()) return false;  // A key is missing.
  const bool wakes = std::exchange(is_wish_unanswered_, false);
  link_.write_record(&sealed, sizeof sealed,
                     wakes ? std::optional<Signal>(Signal::Kind::Wake) : std::nullopt);
  return true;
}

void Receiver::release(OpenGrant& open) noexcept {
  if (open.chunk.data == nullptr) return;
  commons_.memory.give_back(open.chunk);
  --chunks_;
}

void Receiver::frame_arrived() noexcept {
  cells_filled_ += Frame::cells_for(frame_at(cells_filled_).header.bytes);
  ++frames_;
}

void Receiver::part_arrived(uint32_t value, size_t rail) noexcept {
  const auto slot = uint8_t(value % kMostGrants);
  OpenGrant& open = grants_[slot];
  open.parts = value / kMostGrants;
  ++open.arrived;
  if (open.chunk.data == nullptr && open.target.is_on_gpu() &&
      link_.flush(rail, open.target, slot)) {
    ++open.flushes;
  }
}

// One that cannot be read is being overwritten by the next, whose signal is yet to come.
void Receiver::wish_arrived() noexcept {
  wish_ = link_.mailboxes().in.wish.read(serial_of(link_.epoch(), 0));
  is_wish_unanswered_ = wish_.has_value();
}

Place Receiver::granted(uint64_t address, size_t bytes) noexcept {
  for (uint32_t number = delivered_; number != granted_; ++number) {
    const OpenGrant& open = grants_[number % kMostGrants];
    const uint64_t offset = address - tcp_address_of_grant(number % kMostGrants);
    if (offset <= open.bytes && bytes <= open.bytes - offset) return open.target + offset;
  }
  return {};
}

ResumePoint Receiver::restart() {
  // Halting and destroying a queue pair are round trips to its card, which flush as a read does.
  for (OpenGrant& open : grants_) open.flushes = 0;
  deliver();
  for (; delivered_ != granted_; ++delivered_) release(grants_[delivered_ % kMostGrants]);
  granted_ = delivered_ = 0;
  next_message_ = queue.finished();
  next_offset_ = 0;
  wish_.reset();
  is_wish_unanswered_ = false;
  // Frames behind a message that is not whole will come again. Otherwise they stay, as their sender
  // may have counted them as sent.
  if (!queue.empty() && !refused_) {
    frames_ = 0;
    cells_filled_ = cells_freed_;
  }
  cells_credited_ = cells_freed_;
  return {queue.finished() + frames_, cells_filled_, cells_freed_};
}

}  // namespace tutti::verbs

// The receiving end of one direction of a connection.
#pragma once

#include "transport/verbs/link.h"

namespace tutti::verbs {

class Receiver {
 public:
  Receiver(Commons& commons, Link& link) noexcept : commons_(commons), link_(link) {}

  // Says whether anything moved. Throws.
  bool advance();
  // The header that is not what the first message expects.
  const std::optional<MessageHeader>& refused() const noexcept { return refused_; }

  void frame_arrived() noexcept;
  void part_arrived(uint32_t value, size_t rail) noexcept;
  void wish_arrived() noexcept;
  void flushed(uint8_t slot) noexcept { --grants_[slot].flushes; }
  // The granted memory that a write over TCP means, or null.
  Place granted(uint64_t address, size_t bytes) noexcept;

  // Once nothing more can arrive from the old link: delivers what is whole, forgets the rest, and
  // says where the sender must go on. Throws.
  ResumePoint restart();

  MessageQueue queue;

 private:
  struct OpenGrant {
    Place target;  // In the message.
    Place chunk;   // Where the bytes go first, if anywhere.
    uint32_t bytes = 0;
    bool ends_message = false;
    uint32_t parts = UINT32_MAX;  // The first to arrive tells.
    uint32_t arrived = 0;
    uint32_t flushes = 0;
  };

  Frame frame_at(uint32_t cell) const noexcept;
  bool deliver();
  bool deliver_frame(const QueuedMessage& message);
  bool deliver_grant();
  bool grant();
  void release(OpenGrant& open) noexcept;

  Commons& commons_;
  Link& link_;
  std::optional<MessageHeader> refused_;

  uint32_t frames_ = 0;  // That wait in the ring.
  uint32_t cells_filled_ = 0;
  uint32_t cells_freed_ = 0;
  uint32_t cells_credited_ = 0;

  std::array<OpenGrant, kMostGrants> grants_;
  uint32_t granted_ = 0;
  uint32_t delivered_ = 0;
  uint32_t chunks_ = 0;
  uint64_t next_message_ = 0;  // To be granted.
  size_t next_offset_ = 0;
  std::optional<Wish> wish_;
  bool is_wish_unanswered_ = false;
};

}  // namespace tutti::verbs

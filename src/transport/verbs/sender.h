// The sending end of one direction of a connection.
#pragma once

#include "transport/verbs/link.h"

namespace tutti::verbs {

class Sender {
 public:
  Sender(Commons& commons, Link& link) noexcept : commons_(commons), link_(link) {}

  // Both throw. The first says whether anything moved.
  bool advance();
  // Before a wait, in which a grant would go unnoticed.
  void ask_to_be_woken();

  void acknowledged(uint8_t ticket) noexcept { writes_[ticket % kMostWrites].is_done = true; }
  void credit(uint32_t cells_freed) noexcept;

  // Forgets what was under way on a link that has been closed.
  void pause() noexcept;
  // Counts the first `messages` as sent. False if that is fewer than before, or more than there
  // are.
  bool skip_to(uint64_t messages) noexcept;
  bool resume(const ResumePoint& point) noexcept;

  MessageQueue queue;

 private:
  static constexpr uint32_t kMostWrites = 32;

  struct PendingWrite {
    Place chunk;
    bool ends_message = false;
    bool is_done = false;
  };

  // A grant is filled by writes of one size, which go to `spread` paths in turn.
  struct Filling {
    Grant grant;
    uint32_t step;
    uint32_t writes;
    uint32_t spread;
    bool is_staged;
    uint32_t written = 0;
  };

  bool write_frame(const QueuedMessage& message);
  bool take_grant(const QueuedMessage& message);
  bool write_data(const QueuedMessage& message);
  uint8_t note_write(Place chunk, bool ends_message) noexcept;
  bool retire_writes() noexcept;
  void release(PendingWrite& write) noexcept;

  Commons& commons_;
  Link& link_;
  uint64_t next_message_ = 0;
  size_t next_offset_ = 0;  // Where that message's present grant starts.
  std::optional<Filling> filling_;
  uint32_t grants_taken_ = 0;
  bool awaits_grant_ = false;
  bool has_wished_ = false;
  uint32_t cells_filled_ = 0;
  uint32_t cells_freed_ = 0;
  size_t first_path_ = 0;
  std::array<PendingWrite, kMostWrites> writes_;
  uint32_t written_ = 0;
  uint32_t retired_ = 0;
  uint32_t chunks_ = 0;
};

}  // namespace tutti::verbs

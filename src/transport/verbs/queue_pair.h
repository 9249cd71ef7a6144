// One end of a reliable connection on one card.
#pragma once

#include <chrono>

#include "transport/verbs/card.h"
#include "transport/verbs/wire.h"

namespace tutti::verbs {

// What the other end must know.
struct QueuePairAddress {
  uint32_t number = 0;
  uint32_t first_packet = 0;
};

struct WorkRequest {
  ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE;
  ibv_sge local{};
  uint64_t address = 0;
  uint32_t key = 0;
  std::optional<Signal> signal = {};
  std::optional<uint8_t> ticket = {};  // Asks to hear of its completion.
  bool may_inline = true;
  bool signals_apart = false;  // For adaptive routing, which only plain writes get.
};

class QueuePair {
 public:
  class Listener {
   public:
    virtual void signalled(QueuePair& pair, Signal signal) noexcept = 0;
    virtual void completed(QueuePair& pair, uint8_t ticket) noexcept = 0;
    virtual void failed(QueuePair& pair, const char* cause) noexcept = 0;

   protected:
    ~Listener() = default;
  };

  // A flushing one is connected to itself, and reads what its card has written.
  enum class Role { Data, Flush };

  // Both throw.
  QueuePair(Listener& listener, Card& own_card, size_t own_rail, Role own_role,
            const Settings& settings);
  void connect(const PortOffer& port, QueuePairAddress peer, const Settings& settings);
  QueuePair(const QueuePair&) = delete;
  ~QueuePair();

  QueuePairAddress address() const noexcept { return {handle_->qp_num, first_packet_}; }
  bool has_room() const noexcept { return uint16_t(posted_ - retired_) + 2 <= kSendDepth; }
  void post(const WorkRequest& request) noexcept;
  void complete(const ibv_wc& completion) noexcept;
  // How long a request has gone unanswered, as far as the calls of this show.
  std::chrono::duration<double> measure_silence() noexcept;
  bool has_had_answer() const noexcept { return has_answer_; }

  // After this the card no longer works on it. Once it is drained, every signal that the card has
  // acknowledged to the peer has been handed on.
  void halt() noexcept;
  bool is_drained() const noexcept { return receives_ == 0; }

  Card& card;
  const size_t rail;
  const Role role;

 private:
  static constexpr int kSendDepth = 256;
  static constexpr int kReceiveDepth = 128;

  void create();
  void modify(ibv_qp_attr attributes, int mask);
  void post_receives() noexcept;
  void break_down(const char* cause) noexcept;

  Listener& listener_;
  const Card::Seat seat_;
  Handle<ibv_qp> handle_;
  uint32_t first_packet_ = 0;
  uint32_t inline_bytes_ = 0;
  uint16_t posted_ = 0;
  uint16_t retired_ = 0;
  uint16_t last_reported_ = 0;  // The last request that will make a completion.
  int receives_ = 0;
  bool has_answer_ = false;
  bool is_broken_ = false;
  std::optional<std::chrono::steady_clock::time_point> silent_since_;
};

}  // namespace tutti::verbs

// One rank's tagged messages: matches receives with what arrives, and moves the bytes. Nothing here
// waits, and one thread at a time may use it.
#pragma once

#include <set>
#include <unordered_map>

#include "control/activity.h"
#include "host/message.h"
#include "host/messages/frame_links.h"
#include "host/messages/put_inbox.h"

namespace tutti::host {

struct Message : MessageRequest {
  uint64_t id = 0;
  uint64_t number = 0;  // For reports: from 1 for each peer and direction.
  bool has_ended = false;
  std::optional<Fault> fault;
  std::optional<std::chrono::steady_clock::time_point> awaited_since;
  std::chrono::steady_clock::time_point next_report;
  // For the statistics. It moves from when it is matched, or as a send is posted, until it ends.
  uint32_t sample_weight = 0;  // How many messages its time stands for. With 0 it is not timed.
  Nanoseconds moving_since = 0, moving = 0;

  // Once it is matched. A receive's `bytes` and `peer` are then those of the send.
  Frame offer;
  size_t moved_bytes = 0;
  uint64_t network_number = 0;
};

Stamp stamp_of(const MessageRequest& message) noexcept;

class MessageTable final : private FrameLinks::Listener {
 public:
  explicit MessageTable(Context& context);

  uint64_t add(const MessageRequest& request, uint32_t sample_weight);
  Message* find(uint64_t id) noexcept;
  // Only one that has ended.
  void erase(uint64_t id) noexcept { messages_.erase(id); }
  // Ends a receive that nothing has matched yet, and leaves any other message alone.
  void cancel(Message& message);
  // Ends every message, and all later ones. On return no buffer is in use, here or by a peer.
  void close(const Fault& fault) noexcept;

  // Says whether anything moved. An exception leaves the table fit only for close().
  bool advance();
  bool has_work() const noexcept { return unfinished_ > 0 || links_.has_queued_frames(); }
  // A message whose bytes the network is moving, or null. Only polling shows when that ends.
  Message* find_on_network() const noexcept;
  // The ranks that could end the message.
  std::vector<int> awaited_by(const Message& message) const;
  FrameLinks& links() noexcept { return links_; }

  PutInbox& puts() noexcept { return puts_; }
  // Makes the receive for a put that has arrived. With null `data` its bytes are dropped.
  uint64_t take_put(int peer, const Frame& frame, const std::byte* payload, std::byte* data);
  // The same for a short put, which lands at once and so needs no receive.
  void take_whole_put(int peer, const Frame& frame, const std::byte* payload, std::byte* data);
  bool has_departed(int peer) const noexcept { return departed_.contains(peer); }
  bool is_closed() const noexcept { return closure_.has_value(); }

 private:
  using Clock = std::chrono::steady_clock;

  // A send that came before its receive.
  struct Arrival {
    int peer;
    Frame frame;
    std::vector<std::byte> payload;
  };
  struct Peer {
    std::array<uint64_t, 2> messages{};  // Receives and sends.
    size_t credit_used = 0;
    uint32_t credit_owed = 0;
    std::deque<Message*> streams;  // The receives that have said Go, in that order.
  };

  void on_frame(int peer, const Frame& frame, const std::byte* payload) override;
  void on_departure(int peer) override;
  void on_written(const Frame& frame) override;

  void begin_send(Message& send);
  void begin_receive(Message& receive);
  void on_arrival(int peer, const Frame& frame, const std::byte* payload);
  void on_answer(int peer, const Frame& frame);
  void on_data(int peer, const Frame& frame, const std::byte* payload);
  void accept(Message& receive, int peer, const Frame& frame, const std::byte* payload);
  void answer(const Message& receive, FrameKind kind);
  void acknowledge(int peer, const Frame& frame);
  void ask_for_data(Message& receive);
  void hand_to_network(Message& message, uint64_t send_id);
  void read_slice();
  bool advance_network();
  bool end_if_hopeless(Message& message);
  void end(Message& message, std::optional<Fault> fault = std::nullopt) noexcept;
  Message* find_unfinished_send(uint64_t id) noexcept;
  uint64_t seal_of(int rank) const noexcept;

  Context& context_;
  FrameLinks links_;
  PutInbox puts_{*this, context_.whole.rank()};
  // A peer that has read an Offer's bytes trusts them only if this word is still intact.
  std::atomic<uint64_t> seal_;
  std::unordered_map<uint64_t, Message> messages_;
  std::unordered_map<int, Peer> peers_;
  uint64_t last_id_ = 0;
  size_t unfinished_ = 0;
  // Both by tag, and the oldest first.
  std::multimap<int64_t, Message*> receives_;
  std::multimap<int64_t, Arrival> arrivals_;
  std::deque<Message*> reads_;
  std::vector<Message*> on_network_;
  Clock::time_point network_moved_at_;
  std::set<int> departed_;
  std::optional<Fault> closure_;
};

}  // namespace tutti::host

// Both directions of one route, and how they outlive a rail.
//
// A connection lives in epochs, each with a link of its own. Epoch 0 uses TCP, so a small message
// need not wait for its receiver to show up. Either end starts the next epoch at any time:
//
//   Offer    It destroys its queue pairs, and lists its ports. The other end does the same.
//   Connect  From both lists each works out the rails, and makes new queue pairs.
//   Ready    Each has connected them, and says how many messages it has received whole.
//
// A receiver counts only once nothing of the old link can reach its memory any more, and a sender
// goes on from that count. So every message arrives exactly once, whatever was lost, half written
// or never acknowledged.
#pragma once

#include "transport/verbs/receiver.h"
#include "transport/verbs/sender.h"

namespace tutti::verbs {

// What the connections to one peer share.
struct Acquaintance {
  bool is_heard = false;                           // It listens to notes.
  std::array<uint32_t, kMostPorts> failed_with{};  // For each card, a bit for each of its ports.
};

class Connection final : private Link::Listener {
 public:
  // Says that a connection has left a rail, and why.
  using Warn = std::function<void(size_t card, const std::string& text)>;

  Connection(Route own_route, Commons& commons, Acquaintance& peer, const Warn& warn);

  // Only these two need no lock.
  uint64_t sent() const noexcept { return sent_.load(std::memory_order_acquire); }
  uint64_t received() const noexcept { return received_.load(std::memory_order_acquire); }

  // Throws.
  uint64_t post(Direction direction, const QueuedMessage& message);
  bool advance() noexcept;
  bool has_messages() const noexcept { return !sender_.queue.empty() || !receiver_.queue.empty(); }
  bool has_work() const noexcept { return stage_ != Stage::Broken && has_messages(); }
  void ask_to_be_woken() noexcept;
  void stop() noexcept;

  // The service thread's part. All throw.
  void hear(const Note& note, std::span<std::byte> body);
  void note_sent(const Note& note, uint8_t ticket) noexcept;
  // Starts a new epoch if one is needed.
  void tend();
  // Call it at long intervals.
  void audit();
  // Starts a new epoch, in which both ends forget which rails have failed.
  void try_rails_again();
  bool is_on_tcp() const noexcept { return link_.is_tcp(); }
  void say_goodbye();

  const Route route;
  bool listed = false;

 private:
  enum class Stage { Running, Offered, Connecting, Connected, PeerHasLeft, Broken };

  struct Offer {
    uint8_t queue_pairs;
    uint8_t most_rails;
    uint8_t may_cross_rails;
    uint8_t forgives;
    uint32_t port_count;
    std::array<PortOffer, kMostPorts> ports;

    std::span<const PortOffer> listed() const noexcept { return {ports.data(), port_count}; }
  };

  void signalled(Signal signal, size_t rail) noexcept override;
  void acknowledged(uint8_t ticket) noexcept override { sender_.acknowledged(ticket); }
  void flushed(uint8_t slot) noexcept override { receiver_.flushed(slot); }

  void begin(uint32_t epoch, bool forgives);
  void note_failures();
  void open(const Offer& theirs);
  void run(const ResumePoint& point);
  void announce();
  void take_write(const Note& note, std::span<std::byte> body);
  void wind_up();
  template <typename Body>
  void tell(Note::Kind kind, const Body& body);
  std::pair<Direction, MessageHeader> first_waiting() noexcept;

  Commons& commons_;
  Acquaintance& peer_;
  const Warn& warn_;
  Link link_;
  Sender sender_{commons_, link_};
  Receiver receiver_{commons_, link_};
  std::atomic<uint64_t> sent_ = 0;
  std::atomic<uint64_t> received_ = 0;

  Stage stage_ = Stage::Running;
  uint32_t epoch_ = 0;
  uint32_t sending_epoch_ = 0;  // The last one that ran.
  std::unique_ptr<Offer> own_offer_;
  ResumePoint resume_point_;
  std::optional<uint64_t> received_at_goodbye_;
  std::vector<std::pair<size_t, std::string>> troubles_;  // By card, until a new link runs.
  bool has_moved_since_audit_ = true;
};

}  // namespace tutti::verbs

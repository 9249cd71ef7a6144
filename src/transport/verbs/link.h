// What carries a connection's writes in one epoch: queue pairs on some rails, or else TCP.
#pragma once

#include "transport/network_control.h"
#include "transport/verbs/memory.h"
#include "transport/verbs/notes.h"
#include "transport/verbs/queue_pair.h"

namespace tutti::verbs {

// What all of a rank's connections share.
struct Commons {
  const Settings settings;
  const int rank;
  const std::function<std::string(int)> name_of_rank;
  const size_t eager_bytes;  // Equal on all ranks.
  NetworkFaults& faults;
  std::deque<Card> cards;
  Memory memory{cards, settings.ib_relaxed_ordering};
  Notes notes;
  bool needs_tending = false;

  void call_service() noexcept {
    needs_tending = true;
    notes.wake();
  }
};

struct Rail {
  Card* card;
  size_t peer_index;
  PortOffer peer;
  uint32_t mailbox_key = 0;
  std::string failure = {};
};

// What the other end needs to connect.
struct LinkAddress {
  static constexpr size_t kMostQueuePairs = kMostRails * 16;

  uint64_t mailbox = 0;
  std::array<uint32_t, kMostRails> keys{};
  std::array<QueuePairAddress, kMostQueuePairs> queue_pairs{};
};

struct DataWrite {
  Place from;
  uint32_t bytes;
  uint32_t offset;  // Within the grant.
  std::optional<Signal> signal;
  uint8_t ticket;
};

// Its paths are queue pairs, on each rail in turn. TCP counts as one path.
class Link final : private QueuePair::Listener {
 public:
  class Listener {
   public:
    virtual void signalled(Signal signal, size_t rail) noexcept = 0;
    virtual void acknowledged(uint8_t ticket) noexcept = 0;
    virtual void flushed(uint8_t slot) noexcept = 0;

   protected:
    ~Listener() = default;
  };

  Link(Commons& commons, Listener& listener, Route route);

  // An epoch's steps. What goes wrong with a rail marks it as failed.
  void open(uint32_t epoch, std::vector<Rail> rails, size_t queue_pairs_per_rail);
  LinkAddress address();
  void connect(const LinkAddress& peer);
  void start() noexcept { is_started_ = true; }
  // After both, no card touches memory for this link. Draining first hands on all that has arrived.
  void drain() noexcept;
  void close() noexcept;

  uint32_t epoch() const noexcept { return epoch_; }
  const std::vector<Rail>& rails() const noexcept { return rails_; }
  bool has_failed() const noexcept { return has_failed_; }
  void check_rails();

  bool is_tcp() const noexcept { return rails_.empty(); }
  size_t paths() const noexcept { return std::max<size_t>(1, pairs_.size()); }
  bool can_write(size_t path = 0) const noexcept {
    return is_started_ && !has_failed_ && (is_tcp() || pairs_[path]->has_room());
  }
  // Whether it can use that memory without a copy.
  bool reaches(Place place) const noexcept {
    return is_tcp() || (place.region != nullptr && (reaches_gpu_memory_ || !place.is_on_gpu()));
  }
  Mailboxes& mailboxes() const noexcept { return *reinterpret_cast<Mailboxes*>(mailboxes_.data); }

  // These throw. The first writes part of the outgoing mailbox, always on the first path.
  void write_record(void* record, size_t bytes, std::optional<Signal> signal,
                    std::optional<uint8_t> ticket = {});
  void write_data(size_t path, const Grant& grant, const DataWrite& write);
  void signal(Signal signal) { write_record(&mailboxes().out, 0, signal); }
  void fill_in(Grant& grant, Place place, uint32_t slot);

  // Makes what a rail has written to the GPU visible there. False if there is nothing to wait for.
  bool flush(size_t rail, Place written, uint8_t slot) noexcept;

 private:
  void signalled(QueuePair& pair, Signal signal) noexcept override;
  void completed(QueuePair& pair, uint8_t ticket) noexcept override;
  void failed(QueuePair& pair, const char* cause) noexcept override { fail_rail(pair.rail, cause); }
  void fail_rail(size_t rail, const char* cause) noexcept;
  // Null if the rail has failed over it.
  const ibv_mr* registration(Place place, size_t rail) noexcept;
  void post(size_t path, Place from, size_t bytes, WorkRequest request);

  Commons& commons_;
  Listener& listener_;
  const Route route_;
  const Place mailboxes_;
  uint32_t epoch_ = 0;
  uint64_t peer_mailbox_ = 0;
  std::vector<Rail> rails_;
  std::vector<std::unique_ptr<QueuePair>> pairs_;
  std::array<std::unique_ptr<QueuePair>, kMostRails> flushers_;
  bool reaches_gpu_memory_ = false;
  bool is_started_ = true;  // Epoch 0 needs no setting up.
  bool has_failed_ = false;
};

}  // namespace tutti::verbs

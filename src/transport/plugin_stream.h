// One direction of one route, on a network plugin's connection.
//
// A plugin's messages have no room for a label, so a header goes ahead wherever the label changes.
// A small payload shares its header's message. A larger one goes in pieces: in place if it is
// registered, and otherwise through buffers that are. Their receives are posted along with the
// header's, which saves a round trip; requests end in order, so none counts before that has passed.
#pragma once

#include "plugin/net_plugin.h"
#include "transport/network_control.h"
#include "transport/shared_memory.h"

namespace tutti {

struct NetRegion {
  std::byte* data;
  size_t bytes;
  MemoryPlace place;
  Fd dma_buffer;
};

// What all streams of a rank share.
struct PluginCommons {
  std::unique_ptr<NetPlugin> plugin;
  std::vector<NetRegion> regions{};  // By NetworkMemory.
  size_t piece_bytes = 0;            // Equal on all ranks.
  // Equal on all ranks. No payload can share its header's message if it may lie in GPU memory.
  bool small_payloads_ride_along = true;
  bool flushes = true;  // After a message into GPU memory.
};

class PluginStream {
 public:
  PluginStream(PluginCommons& commons, Direction direction) noexcept
      : commons_(commons), direction_(direction), pieces_{commons.piece_bytes} {}
  PluginStream(const PluginStream&) = delete;

  bool is_open() const noexcept { return connection_ != nullptr; }
  void open(void* connection) noexcept { connection_ = connection; }
  // The plugin touches no memory after this.
  void close() noexcept;

  // Says whether anything moved. Throws.
  bool advance();
  struct Refusal {
    MessageHeader expected;
    MessageHeader arrived;
  };
  const std::optional<Refusal>& refused() const noexcept { return refused_; }

  MessageQueue queue;
  // The receiver picks it, and every header holds it. A dead rank's handle may lead to a listener
  // that has taken over its port, and a plugin need not notice.
  uint64_t ticket = 0;

 private:
  static constexpr size_t kMostRequests = 8;

  struct Request {
    void* handle = nullptr;
    NetBuffer buffer{};
    std::byte* copy_to = nullptr;  // For a receive that is not in place.
    size_t payload_bytes = 0;
    bool has_header = false;
    bool ends_message = false;
    bool awaits_flush = false;
  };

  // Registered memory with a slot for each request.
  struct Slots {
    size_t slot_bytes;
    Mapping memory = nullptr;
    void* registration = nullptr;
  };

  bool sends() const noexcept { return direction_ == Direction::Send; }
  bool post();
  Request prepare(const QueuedMessage& message);
  Request prepare_header(const QueuedMessage& message, bool with_payload);
  Request prepare_piece(const QueuedMessage& message);
  NetBuffer next_slot(Slots& slots, size_t bytes);
  void* registration_of(NetworkMemory memory);
  bool complete();
  bool check_arrival(const Request& request, size_t bytes);
  bool refuses_landed_header() noexcept;

  PluginCommons& commons_;
  const Direction direction_;
  void* connection_ = nullptr;
  std::vector<std::optional<void*>> registrations_;  // By NetworkMemory; null is a valid one.
  Slots small_{size_t{8} << 10};
  Slots pieces_;

  std::array<Request, kMostRequests> requests_;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  std::optional<Request> prepared_;  // The plugin has yet to take it.
  uint64_t next_message_ = 0;
  size_t next_offset_ = 0;
  std::optional<MessageHeader> last_header_;
  std::optional<Refusal> refused_;
};

}  // namespace tutti

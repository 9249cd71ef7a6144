// The stand-in's cards, and the wires between them. One mutex guards everything.
#pragma once

#include <infiniband/verbs.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <thread>
#include <utility>
#include <vector>

#include "controls.h"

namespace fake_verbs {

using Clock = std::chrono::steady_clock;

void require(bool holds, const char* rule);

// A queue of fixed size, as a card's is.
template <typename Item>
struct Ring {
  size_t size() const { return size_t(tail - head); }
  Item& at(uint64_t count) { return items[count % items.size()]; }
  Item& push() {
    require(size() < items.size(), "a queue has overflowed");
    return at(tail++);
  }
  Item& pop() { return at(head++); }

  std::vector<Item> items;
  uint64_t head = 0, tail = 0;
};

struct Context : ibv_context {
  int card;
  std::deque<ibv_event_type> events;
};

struct Domain : ibv_pd {
  int users = 0;
};

struct Registration : ibv_mr {
  uint64_t address;
  std::byte* bytes;  // Where the card reaches it.
  unsigned access;
  enum class Kind { Host, DmaBuffer, PeerMemory } kind;
};

struct Completions;
struct Channel : ibv_comp_channel {
  std::vector<Completions*> fired;
};

struct Completions : ibv_cq {
  void add(const ibv_wc& completion);

  Ring<ibv_wc> ring;
  bool is_armed = false;
  int users = 0;
  int unacknowledged = 0;
};

struct Work {
  ibv_send_wr request;
  ibv_sge local;
  std::array<std::byte, 256> inlined;
};

struct QueuePair : ibv_qp {
  int card;
  unsigned access = 0;
  uint32_t inline_bytes;
  int peer_process = 0, peer_card = 0;
  uint32_t peer_number = 0;
  uint32_t next_packet = 0, expected_packet = 0;
  Ring<Work> sends;
  uint64_t transmitted = 0, acknowledged = 0;  // Counted like the ring's ends.
  uint32_t offset = 0;                         // Within the request that is being transmitted.
  Ring<uint64_t> receives;
  bool is_deaf = false;
  std::optional<Clock::time_point> fails_at;
};

struct Packet {
  enum class Kind : uint8_t { Data, Acknowledgement, Loss };
  static constexpr uint32_t kMostBytes = 32 << 10;

  Kind kind;
  bool is_last = false, has_immediate = false;
  int from_card = 0;
  uint32_t to, from, number = 0, key = 0, bytes = 0, immediate = 0;
  uint64_t address = 0;
};

class Fabric {
 public:
  static Fabric& get();

  void open(Context& context);
  void close(Context& context, std::unique_lock<std::mutex>& lock);
  void posted(QueuePair& pair);
  void take_a_step();
  void break_down(QueuePair& pair, ibv_wc_status first_status);
  void flush_gpu_writes(int card);

  std::mutex mutex;
  Counts counts;
  uint64_t locked_bytes = 0;
  std::array<bool, 8> is_down{}, is_dead{}, lacks_address{};
  std::vector<Context*> contexts;
  std::map<uint32_t, QueuePair*> pairs;
  std::map<uint32_t, Registration*> registrations;
  uint32_t next_number = 100;

 private:
  struct Held {
    Packet packet;
    std::vector<std::byte> bytes;
    int process;
    Clock::time_point until;
  };

  bool transmit(QueuePair& pair);
  void read(QueuePair& pair, const Work& work);
  bool carry(int process, const Packet& packet, const std::byte* bytes);
  void arrive(const Packet& packet, const std::byte* bytes, int reply_socket);
  void acknowledge(QueuePair& pair);
  void doom(QueuePair& pair) const;
  Registration& registration(const QueuePair& pair, uint32_t key, uint64_t address, size_t bytes);
  void serve(int listener, int bell);
  bool serve_timers();
  bool listen_to(int socket);
  void forget(int socket);

  const int process_ = getpid();
  std::mt19937_64 random_{controls().seed};
  std::vector<Held> late_;
  std::array<std::vector<Held>, 8> lagging_;
  std::map<int, int> socket_to_;  // By process.
  std::vector<int> sockets_;
  alignas(8) std::array<std::byte, Packet::kMostBytes> outgoing_, incoming_;
  int bell_ = -1;
  std::thread thread_;
};

}  // namespace fake_verbs

#include "network/peer.h"

#include <random>

namespace tutti::test {
namespace {

constexpr size_t kPatternBytes = size_t{1} << 20;

struct Planned {
  Route route;
  bool sends;
  Label label;
  size_t pattern_offset;
  size_t bytes;
  size_t offset = 0;
  uint64_t number = 0;
};

// Both ends of a direction draw the same messages.
void plan_direction(std::vector<Planned>& plan, Route route, bool sends, int rank, uint64_t seed) {
  const int from = sends ? rank : route.peer;
  const int to = sends ? route.peer : rank;
  std::mt19937_64 random(seed * 1'000'003 + uint64_t(from * 10'000 + to * 100 + route.lane));
  uint64_t call = seed * 100;
  for (int i = 0; i < 24; ++i) {
    call += i == 0 ? 1 : random() % 2;
    const size_t bytes = random() % (size_t{1} << random() % 20);
    plan.push_back({route, sends, label_of(call), random() % (kPatternBytes - bytes), bytes});
  }
}

}  // namespace

Bytes seeded_bytes(size_t count, uint64_t seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(count + 8);
  for (size_t i = 0; i < count; i += 8) {
    const uint64_t word = random();
    std::memcpy(bytes.data() + i, &word, 8);
  }
  bytes.resize(count);
  return bytes;
}

Peer::Peer(Actor& actor, std::string_view gpu_bus_id)
    : session(actor.join()),
      layout(islands_of(*session, actor.settings, false)),
      network(open_network(*session, layout, actor.settings, gpu_bus_id)) {}

bool Peer::drive(const std::function<bool()>& done, double seconds) const {
  for (const Moment start = ControlClock::now(); !done();) {
    if (session->failed()) network->stop();
    if (session->failed() || seconds_since(start) > seconds) return false;
    if (!network->progress()) network->sleep(kControlTick);
  }
  return true;
}

bool Peer::send(Route route, Label label, Bytes bytes) const {
  const uint64_t number = network->send(route, label, payload_of(bytes));
  return drive([&] { return network->sent(route) >= number; });
}

std::optional<Bytes> Peer::receive(Route route, Label label, size_t count) const {
  Bytes bytes(count);
  const uint64_t number = network->receive(route, label, payload_of(bytes));
  if (!drive([&] { return network->received(route) >= number; })) return std::nullopt;
  return bytes;
}

void exchange_at_random(const Peer& peer, uint64_t seed, MemoryPlace place) {
  Network& network = *peer.network;
  const int rank = peer.session->rank();
  std::vector<Planned> plan;
  for (int other = 0; other < peer.session->size(); ++other) {
    for (const int lane : {0, kCollectiveLanes - 1, kTransferLane}) {
      if (other == rank) break;
      for (const bool sends : {true, false}) plan_direction(plan, {other, lane}, sends, rank, seed);
    }
  }
  size_t total = 0;
  for (Planned& message : plan) message.offset = std::exchange(total, total + message.bytes + 1);

  // Registered memory must outlive the network.
  thread_local std::vector<Bytes> arenas;
  Bytes& arena = arenas.emplace_back(total);
  const NetworkMemory memory = network.register_memory(arena.data(), total, place, -1);
  const Bytes pattern = seeded_bytes(kPatternBytes, seed);
  Bytes expected(total);
  std::mt19937_64 random(seed + uint64_t(rank));
  for (Planned& message : plan) {
    std::memcpy(&expected[message.offset], &pattern[message.pattern_offset], message.bytes);
    const Payload payload{&arena[message.offset], message.bytes,
                          random() % 2 == 0 ? memory : NetworkMemory::Unregistered};
    if (message.sends) std::memcpy(payload.data, &expected[message.offset], message.bytes);
    message.number = message.sends ? network.send(message.route, message.label, payload)
                                   : network.receive(message.route, message.label, payload);
    if (random() % 4 == 0) network.progress();
  }
  for (const Planned& message : plan) {
    ASSERT_TRUE(peer.drive([&] {
      return (message.sends ? network.sent(message.route) : network.received(message.route)) >=
             message.number;
    })) << peer.fault();
  }
  EXPECT_EQ(std::memcmp(arena.data(), expected.data(), total), 0) << "seed " << seed;
}

}  // namespace tutti::test

// Streams on loopback, whose connections the test breaks and replaces by hand.
#include <random>

#include "network/peer.h"
#include "transport/stream/stream.h"

namespace tutti::test {
namespace {

constexpr std::array kEncryptions{Encryption::None, Encryption::ForControl, Encryption::ForData};

std::array<Socket, 2> connect_pair() {
  const Socket listener = Socket::listen_on({false, {127, 0, 0, 1}, 0});
  std::array<Socket, 2> ends{Socket::connect_to(listener.own_address().value()), Socket()};
  EXPECT_TRUE(eventually([&] { return bool(ends[1] = listener.accept()); }));
  return ends;
}

// Sends its bytes from a buffer that it spoils as soon as the stream has released them.
struct End {
  End(Socket socket, bool is_caller, Encryption encryption, Bytes own)
      : stream({std::move(socket), Key{std::byte{7}}, is_caller}, encryption),
        original(std::move(own)),
        buffer(original) {
    stream.entrust([] {});
  }

  void send_some(std::mt19937_64& random) {
    std::vector<iovec> parts;
    for (size_t offset = sent; offset < buffer.size() && parts.size() <= random() % 4;) {
      const size_t bytes = std::min(buffer.size() - offset, 1 + random() % (1 << random() % 20));
      parts.push_back({&buffer[offset], bytes});
      offset += bytes;
    }
    const Transfer step = stream.send(parts);
    ASSERT_EQ(step.error, 0);
    sent += step.bytes;
    if (random() % 8 == 0) stream.release_all();
    const size_t released = stream.released();
    std::fill(buffer.data() + std::exchange(spoiled, released), buffer.data() + released,
              std::byte{0xee});
  }

  void receive_some(std::mt19937_64& random) {
    Bytes first(1 + random() % 100);
    Bytes second(random() % (1 << random() % 20));
    const std::array<iovec, 2> parts{
        {{first.data(), first.size()}, {second.data(), second.size()}}};
    const Transfer step = stream.receive(parts);
    ASSERT_EQ(step.error, 0);
    first.insert(first.end(), second.begin(), second.end());
    received.insert(received.end(), first.data(), first.data() + step.bytes);
  }

  Stream stream;
  const Bytes original;
  Bytes buffer;
  Bytes received;
  size_t sent = 0;
  size_t spoiled = 0;
};

TEST(Streams, LoseAndDoubleNothingWhereverTheyBreak) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    std::mt19937_64 random(seed);
    auto sockets = connect_pair();
    const Encryption encryption = kEncryptions[seed % 3];
    End a(std::move(sockets[0]), true, encryption, seeded_bytes(6'000'000, seed));
    End b(std::move(sockets[1]), false, encryption, seeded_bytes(random() % 3'000'000, ~seed));
    int breaks = 0;
    for (int steps_until_repair = -1;
         a.received.size() < b.original.size() || b.received.size() < a.original.size();) {
      End& end = random() % 2 == 0 ? a : b;
      random() % 2 == 0 ? end.send_some(random) : end.receive_some(random);
      ASSERT_FALSE(testing::Test::HasFatalFailure()) << "seed " << seed;
      if (steps_until_repair < 0 && random() % 16 == 0) {
        end.stream.detach();  // The other end goes on for a while, and may or may not notice.
        steps_until_repair = int(random() % 8);
        ++breaks;
      }
      if (steps_until_repair >= 0 && steps_until_repair-- == 0) {
        sockets = connect_pair();
        const uint64_t at_a = a.stream.detach();
        a.stream.attach(std::move(sockets[0]), b.stream.detach());
        b.stream.attach(std::move(sockets[1]), at_a);
      }
    }
    EXPECT_GT(breaks, 5);
    EXPECT_TRUE(a.received == b.original && b.received == a.original) << "seed " << seed;
  }
}

TEST(Streams, FailRatherThanGoOnWithAGap) {
  auto sockets = connect_pair();
  Stream stream({std::move(sockets[0])}, Encryption::None);
  stream.send(Bytes(100));
  EXPECT_TRUE(eventually([&] { return stream.unacknowledged_bytes() == 0; }));
  stream.detach();
  stream.attach(std::move(connect_pair()[0]), 99);
  EXPECT_EQ(stream.send(Bytes(1)).error, kStreamLostBytes);
}

Bytes read_all(const Socket& socket) {
  Bytes all;
  EXPECT_TRUE(eventually([&] {
    Bytes piece(1 << 16);
    const Transfer step = socket.receive(piece);
    all.insert(all.end(), piece.data(), piece.data() + step.bytes);
    return step.error != 0;
  }));
  return all;
}

// What a stream delivers of these bytes from the wire, and its error.
std::pair<Bytes, int> deliver(const Bytes& wire, Encryption encryption, bool is_caller = false) {
  auto sockets = connect_pair();
  Stream stream({std::move(sockets[1]), Key{}, is_caller}, encryption);
  EXPECT_EQ(sockets[0].send(wire).bytes, wire.size());
  sockets[0].close();
  Bytes all;
  Transfer step;
  while (step.error == 0) {
    Bytes piece(700);
    step = stream.receive(std::span(piece));
    all.insert(all.end(), piece.data(), piece.data() + step.bytes);
  }
  return {all, step.error};
}

TEST(Streams, HideTheirBytesAndDeliverNoneThatWereAltered) {
  for (const Encryption encryption : {Encryption::ForControl, Encryption::ForData}) {
    const Bytes record(1000, std::byte{'a'});
    auto sockets = connect_pair();
    Stream sender({std::move(sockets[0]), Key{}, true}, encryption);
    for (int i = 0; i < 3; ++i) sender.send(record);
    sender.close();
    const Bytes wire = read_all(sockets[1]);
    const size_t each = wire.size() / 3;
    EXPECT_LT(std::count(wire.begin(), wire.end(), record[0]), 60);
    EXPECT_FALSE(std::equal(&wire[4], &wire[20], &wire[each + 4]));
    EXPECT_EQ(deliver(wire, encryption), std::pair(Bytes(3000, record[0]), ECONNRESET));

    const auto only_first = std::pair(record, kStreamForged);
    for (const size_t place : {size_t{0}, size_t{3}, size_t{4}, each / 2, each - 1}) {
      Bytes altered = wire;
      altered[each + place] ^= std::byte{8};
      EXPECT_EQ(deliver(altered, encryption), only_first) << place;
    }
    Bytes replayed = wire;
    std::copy_n(wire.data(), each, replayed.data() + each);
    EXPECT_EQ(deliver(replayed, encryption), only_first);
    EXPECT_EQ(deliver(wire, encryption, true), std::pair(Bytes(), kStreamForged)) << "reflected";
  }
}

}  // namespace
}  // namespace tutti::test

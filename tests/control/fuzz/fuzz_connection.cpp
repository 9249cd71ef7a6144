// What a stranger, or someone on the path, can make a connection read.
#include <fuzzer/FuzzedDataProvider.h>

#include "control/rpc/repair.h"

namespace tutti {
namespace {

constexpr Token kFuzzToken{1, 2, 3};

void insist(bool holds) {
  if (!holds) __builtin_trap();
}

void send_all(const Socket& socket, const ByteString& bytes) {
  insist(bytes.empty() || socket.send(bytes).bytes == bytes.size());
}

ByteString drain(const Socket& socket) {
  ByteString bytes(1 << 16);
  bytes.resize(socket.receive(bytes).bytes);
  return bytes;
}

// Closing them resets the connection, so a long run does not use up the ports.
std::array<Socket, 2> connect_pair() {
  static const Socket listener = Socket::listen_on({false, {127, 0, 0, 1}, 0});
  std::array<Socket, 2> ends{Socket::connect_to(listener.own_address().value()), Socket()};
  while (!ends[1]) ends[1] = listener.accept();
  const linger at_once{1, 0};
  for (const Socket& end : ends)
    setsockopt(end.fd(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  return ends;
}

void damage(ByteString& bytes, FuzzedDataProvider& input) {
  while (input.ConsumeBool()) {
    const auto place =
        bytes.begin() + input.ConsumeIntegralInRange<ptrdiff_t>(0, std::ssize(bytes));
    const auto gone = std::min<ptrdiff_t>(input.ConsumeIntegral<uint8_t>(), bytes.end() - place);
    const auto noise = input.ConsumeBytes<std::byte>(input.ConsumeIntegral<uint8_t>());
    bytes.insert(bytes.erase(place, place + gone), noise.begin(), noise.end());
  }
}

// A recorded Hello gets a stranger an answer, and nothing that follows gets it in.
void try_handshake(FuzzedDataProvider& input) {
  auto recording = connect_pair();
  Handshake honest = Handshake::as_caller(std::move(recording[0]), kFuzzToken);
  honest.advance();
  ByteString bytes = drain(recording[1]);
  damage(bytes, input);
  auto ends = connect_pair();
  Handshake victim = input.ConsumeBool() ? Handshake::as_caller(std::move(ends[1]), kFuzzToken)
                                         : Handshake::as_listener(std::move(ends[1]), {});
  send_all(ends[0], bytes);
  insist(victim.advance([](uint64_t /*name*/) { return kFuzzToken; }) !=
         Handshake::Outcome::Proved);
}

// An encrypted stream delivers only a beginning of what was sent, and all of it if nothing changed.
void try_records(FuzzedDataProvider& input) {
  const Encryption encryption = input.ConsumeBool() ? Encryption::ForControl : Encryption::ForData;
  auto out = connect_pair();
  Stream sender({std::move(out[0]), Key{}, true}, encryption);
  ByteString plain;
  for (int left = input.ConsumeIntegralInRange(1, 4); left > 0; --left) {
    const ByteString piece(input.ConsumeIntegralInRange<size_t>(1, 6000), std::byte(left));
    sender.send(piece);
    plain.insert(plain.end(), piece.begin(), piece.end());
  }
  const ByteString sealed = drain(out[1]);
  ByteString wire = sealed;
  damage(wire, input);
  auto in = connect_pair();
  Stream receiver({std::move(in[1])}, encryption);
  send_all(in[0], wire);
  ByteString delivered;
  for (ByteString piece(1); !piece.empty();
       delivered.insert(delivered.end(), piece.begin(), piece.end())) {
    piece.resize(8192 - input.ConsumeIntegralInRange<size_t>(0, 8191));
    piece.resize(receiver.receive(std::span(piece)).bytes);
  }
  insist(delivered.size() <= plain.size() &&
         std::equal(delivered.begin(), delivered.end(), plain.begin()));
  insist(wire != sealed || delivered == plain);
}

// Whatever a peer claims to have received, it gets an end of what was sent, and no other memory.
void try_resumption(FuzzedDataProvider& input) {
  auto old = connect_pair();
  const auto stream = std::make_shared<Stream>(Connection{std::move(old[0])}, Encryption::None);
  const ByteString sent(100, std::byte{7});
  stream->send(sent);
  Repair repair(stream, {Socket(), Key{}, input.ConsumeBool()});
  auto fresh = connect_pair();
  repair.offer(std::move(fresh[0]));
  send_all(fresh[1], input.ConsumeBytes<std::byte>(sizeof(Resumption)));
  repair.advance();
  const ByteString again = drain(fresh[1]);
  const auto resent = std::span(again).subspan(std::min(again.size(), sizeof(Resumption)));
  insist(resent.size() <= sent.size() && std::equal(resent.begin(), resent.end(), sent.begin()));
}

}  // namespace
}  // namespace tutti

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  input.PickValueInArray({tutti::try_handshake, tutti::try_records, tutti::try_resumption})(input);
  return 0;
}

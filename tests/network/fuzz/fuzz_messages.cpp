// Feeds a data connection arbitrary bytes in arbitrary pieces. What precedes them, the token, is
// the control plane's and has its own target.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstring>

#include "control/setup/network_switchboard.h"
#include "transport/tcp_connection.h"

namespace tutti {
namespace {

void insist(bool holds) {
  if (!holds) __builtin_trap();
}

void try_greeting(FuzzedDataProvider& input) {
  const RouteGreeting greeting{input.ConsumeIntegral<int32_t>(), input.ConsumeIntegral<int32_t>()};
  if (const auto route = greeting.route(1, 4)) {
    insist(unsigned(route->peer) < 4 && route->peer != 1 && unsigned(route->lane) < kLaneCount);
  }
}

struct Expected {
  MessageHeader header;
  std::vector<std::byte> buffer;
};

// Exactly the messages before the first wrong or missing one have arrived.
void check_outcome(const TcpConnection& connection, const std::vector<Expected>& expected,
                   std::span<const std::byte> stream) {
  bool intact = true;
  for (size_t i = 0; i < expected.size(); ++i) {
    const std::vector<std::byte>& buffer = expected[i].buffer;
    intact = intact && stream.size() >= kPaddedHeaderBytes;
    MessageHeader arrived;
    if (intact) std::memcpy(&arrived, stream.data(), sizeof arrived);
    intact = intact && arrived.matches(expected[i].header);
    std::vector<std::byte> due(buffer.size());
    if (intact) {
      stream = stream.subspan(kPaddedHeaderBytes);
      intact = stream.size() >= due.size();
      const size_t present = std::min(stream.size(), due.size());
      std::copy_n(stream.begin(), present, due.begin());
      stream = stream.subspan(present);
    }
    insist(buffer == due && intact == (connection.receives.finished() > i));
  }
}

void try_stream(FuzzedDataProvider& input) {
  static const uint64_t name = random_key();
  static const Socket listener = Socket::listen_locally(name);
  const Socket writer = Socket::connect_locally(name);
  TcpConnection connection({0, 0});
  connection.stream = std::make_shared<Stream>(Connection{listener.accept()}, Encryption::None);

  std::vector<Expected> expected(input.ConsumeIntegralInRange<size_t>(1, 12));
  std::vector<std::byte> stream;
  for (Expected& each : expected) {
    each.buffer.resize(input.ConsumeIntegral<uint16_t>() >> input.ConsumeIntegralInRange(0, 15));
    each.header = {input.ConsumeIntegral<uint8_t>(), Stamp{}, each.buffer.size()};
    const auto header = std::as_bytes(std::span(&each.header, 1));
    stream.insert(stream.end(), header.begin(), header.end());
    stream.resize(stream.size() + kPaddedHeaderBytes - header.size());
    for (size_t i = 0; i < each.buffer.size(); ++i) stream.push_back(std::byte(i % 251 + 1));
  }
  while (input.ConsumeBool()) {
    const auto place = ptrdiff_t(input.ConsumeIntegralInRange<size_t>(0, stream.size()));
    const auto noise = input.ConsumeBytes<std::byte>(input.ConsumeIntegralInRange<size_t>(0, 40));
    if (noise.empty()) stream.resize(size_t(place));
    stream.insert(stream.begin() + place, noise.begin(), noise.end());
  }

  size_t written = 0;
  for (bool moved = true; moved || connection.receives.pushed() < expected.size();) {
    if (connection.receives.pushed() < expected.size() && !input.ConsumeBool()) {
      Expected& next = expected[connection.receives.pushed()];
      connection.receives.push(
          {{next.header.call_number, Stamp{}}, {next.buffer.data(), next.buffer.size()}});
    }
    const size_t piece =
        std::min<size_t>(stream.size() - written, 65536 - input.ConsumeIntegral<uint16_t>());
    const size_t sent = piece > 0 ? writer.send({&stream[written], piece}).bytes : 0;
    written += sent;
    connection.may_read = true;
    moved = connection.deliver();
    moved = connection.read() || moved || sent > 0;
  }
  check_outcome(connection, expected, stream);
}

}  // namespace
}  // namespace tutti

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  tutti::try_greeting(input);
  tutti::try_stream(input);
  return 0;
}

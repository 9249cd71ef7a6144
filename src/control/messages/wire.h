// The control plane's formats, as pure functions. Parsers accept any bytes.
#pragma once

#include "control/messages/messages.h"
#include "control/messages/unique_id.h"

namespace tutti::wire {

inline constexpr uint32_t kVersion = 4;

struct Address {
  uint16_t ip_bytes = 0;  // 4 or 16. Any other value means that there is no address.
  uint16_t port = 0;
  std::array<uint8_t, 16> ip{};
};
using Addresses = std::array<Address, 4>;
// Those that fit.
Addresses to_addresses(std::span<const SocketAddress> addresses) noexcept;
std::vector<SocketAddress> from_addresses(const Addresses& addresses);

// Says which rank dials a unique id, so that its death is known from its first bytes on.
struct Knock {
  int32_t rank = -1;  // Other callers do not say who they are.
  int32_t pid = 0;
  std::array<char, 64> host_name{};
};

// The first two messages of a handshake. Up to their nonces, they are the same in every version.
struct Hello {
  static constexpr uint32_t kMagic = 0x48747554;
  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  uint64_t name = 0;
  std::array<uint64_t, 2> nonce{};
  Addresses listeners{};
  Knock knock{};
  Key signature{};
};

struct Welcome {
  static constexpr uint32_t kMagic = 0x57747554;
  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  std::array<uint64_t, 2> nonce{};
  Addresses listeners{};
  Key signature{};
};

// A frame is a 32-bit length and a body of that many bytes.
inline constexpr size_t kLengthBytes = 4;
inline constexpr size_t kMaxBodyBytes = size_t{64} << 20;

// Throws if the body would pass the limit.
ByteString to_frame(const Message& message);
std::optional<size_t> parse_length(std::span<const std::byte, kLengthBytes> bytes) noexcept;
std::optional<Message> parse_body(std::span<const std::byte> body);

ByteString to_bytes(const Card& card);
// Reads exactly `count` cards, laid end to end.
std::optional<std::vector<Card>> parse_cards(std::span<const std::byte> bytes, int count);

// Both parsers throw an Error that says what is wrong. Bytes may follow a notice's end.
ByteString to_notice(const Status& status);
Status parse_notice(std::span<const std::byte> bytes);

// Any change to the layout of a Dump needs a new one.
inline constexpr uint32_t kDumpVersion = 1;
ByteString to_dump(const Dump& dump);
Dump parse_dump(std::span<const std::byte> bytes);

// What comes before the content of a notice or a dump. It keeps its layout in every version.
struct Seal {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t bytes;
  uint64_t checksum;
};

}  // namespace tutti::wire

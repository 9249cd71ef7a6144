// The control plane's formats, as pure functions. Parsers accept any bytes.
#pragma once

#include "control/messages.h"

namespace tutti::wire {

inline constexpr uint32_t kVersion = 2;

// The dialler's first bytes. The listener reads nothing else, and says nothing, until it has
// found the token here. Hello and Welcome keep their layout in every version.
struct Hello {
  static constexpr uint32_t kMagic = 0x48747554;
  uint32_t magic = kMagic;
  uint32_t version = kVersion;
  Token token{};
};

struct Welcome {
  static constexpr uint32_t kMagic = 0x57747554;
  uint32_t magic = kMagic;
  uint32_t version = kVersion;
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

// What a unique id holds.
struct Invitation {
  Endpoint endpoint;
  int pid = 0;                     // Of the listener.
  bool rank_zero_listens = false;  // It was made from NCCL_COMM_ID.
};

ncclUniqueId to_unique_id(const Invitation& invitation);
// Throws ncclInvalidArgument, saying what the bytes are instead.
Invitation parse_unique_id(const ncclUniqueId& id);

}  // namespace tutti::wire

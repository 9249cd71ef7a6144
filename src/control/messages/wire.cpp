#include "control/messages/wire.h"

#include "base/error.h"
#include "control/messages/wire_codec.h"

namespace tutti::wire {
namespace {

constexpr std::array kNoticeMagic{'T', 'u', 't', 't', 'i', 'N', 'o', 't'};
constexpr std::array kDumpMagic{'T', 'u', 't', 't', 'i', 'D', 'm', 'p'};

template <size_t kType = 0>
std::optional<Message> read_message(size_t type, Reader& reader) {
  if constexpr (kType == std::variant_size_v<Message>) {
    return std::nullopt;
  } else {
    if (type != kType) return read_message<kType + 1>(type, reader);
    std::variant_alternative_t<kType, Message> message;
    if (!reader.get(message) || !reader.at_end()) return std::nullopt;
    return Message(std::move(message));
  }
}

template <typename Content>
ByteString seal(const std::array<char, 8>& magic, uint32_t version, const Content& content) {
  Writer writer;
  writer.put(Seal{});
  writer.put(content);
  const auto body = std::span(writer.bytes).subspan(sizeof(Seal));
  const Seal header{magic, version, uint32_t(body.size()), hash_bytes(body)};
  std::memcpy(writer.bytes.data(), &header, sizeof header);
  return std::move(writer.bytes);
}

template <typename Content>
Content unseal(const std::array<char, 8>& magic, uint32_t version,
               std::span<const std::byte> bytes) {
  Seal header{};
  if (!Reader(bytes).get(header) || header.magic != magic) {
    fail(ncclInvalidArgument, "it is not one of Tutti's dumps");
  }
  if (header.version != version) {
    fail(ncclInvalidArgument,
         "it has format {}, and this tutti reads format {}; use the tutti of the job's version",
         header.version, version);
  }
  bytes = bytes.subspan(sizeof header);
  if (bytes.size() < header.bytes) fail(ncclInvalidArgument, "it is cut short");
  Reader reader(bytes.first(header.bytes));
  Content content;
  if (hash_bytes(bytes.first(header.bytes)) != header.checksum || !reader.get(content) ||
      !reader.at_end()) {
    fail(ncclInvalidArgument, "it is damaged");
  }
  return content;
}

}  // namespace

Addresses to_addresses(std::span<const SocketAddress> addresses) noexcept {
  Addresses packed;
  for (size_t i = 0; i < std::min(addresses.size(), packed.size()); ++i) {
    packed[i] = {uint16_t(addresses[i].is_ipv6 ? 16 : 4), addresses[i].port, addresses[i].ip};
  }
  return packed;
}

std::vector<SocketAddress> from_addresses(const Addresses& addresses) {
  std::vector<SocketAddress> unpacked;
  for (const Address& each : addresses) {
    if (each.ip_bytes != 4 && each.ip_bytes != 16) continue;
    unpacked.push_back({each.ip_bytes == 16, each.ip, each.port});
  }
  return unpacked;
}

ByteString to_frame(const Message& message) {
  Writer writer;
  writer.put(uint32_t{0});
  writer.put(uint8_t(message.index()));
  std::visit([&](const auto& body) { writer.put(body); }, message);
  const size_t length = writer.bytes.size() - kLengthBytes;
  if (length > kMaxBodyBytes) {
    fail(ncclInternalError, "a setup message of {} bytes is over the limit of {}", length,
         kMaxBodyBytes);
  }
  std::memcpy(writer.bytes.data(), &length, kLengthBytes);
  return std::move(writer.bytes);
}

std::optional<size_t> parse_length(std::span<const std::byte, kLengthBytes> bytes) noexcept {
  size_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  return length > 0 && length <= kMaxBodyBytes ? std::optional(length) : std::nullopt;
}

std::optional<Message> parse_body(std::span<const std::byte> body) {
  Reader reader(body);
  uint8_t type = 0;
  return reader.get(type) ? read_message(type, reader) : std::nullopt;
}

ByteString to_bytes(const Card& card) {
  Writer writer;
  writer.put(card);
  return std::move(writer.bytes);
}

std::optional<std::vector<Card>> parse_cards(std::span<const std::byte> bytes, int count) {
  Reader reader(bytes);
  std::vector<Card> cards;
  while (int(cards.size()) < count) {
    if (!reader.get(cards.emplace_back())) return std::nullopt;
  }
  if (!reader.at_end()) return std::nullopt;
  return cards;
}

ByteString to_notice(const Status& status) { return seal(kNoticeMagic, kVersion, status); }

Status parse_notice(std::span<const std::byte> bytes) {
  return unseal<Status>(kNoticeMagic, kVersion, bytes);
}

ByteString to_dump(const Dump& dump) { return seal(kDumpMagic, kDumpVersion, dump); }

Dump parse_dump(std::span<const std::byte> bytes) {
  return unseal<Dump>(kDumpMagic, kDumpVersion, bytes);
}

}  // namespace tutti::wire

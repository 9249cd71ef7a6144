#include "control/messages/unique_id.h"

#include <netinet/in.h>

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "control/messages/wire.h"

namespace tutti::wire {
namespace {

constexpr uint32_t kIdMagic = 0x49747554;

// NCCL takes the first 40 bytes for its own id. So a rank of NCCL's dials the first address and
// sends `first_word`, which gives it away. That is a secret word of the token, so only a holder of
// the id can fail a job in this way. Up to `version`, this is the same in all versions.
struct IdLayout {
  uint64_t first_word;
  sockaddr_in6 first_address;  // Or a sockaddr_in.
  int32_t nccl_rank_count;
  uint32_t magic;
  uint32_t version;

  uint64_t token_name;
  uint64_t last_token_word;
  uint64_t host_key;
  uint64_t hub_key;
  int32_t pid;
  uint8_t rank_zero_listens;
  std::array<uint8_t, 39> more_addresses;  // Each is the length of its IP, that IP, and a port.
  uint32_t checksum;
};
static_assert(sizeof(IdLayout) == sizeof(ncclUniqueId));

std::optional<SocketAddress> first_address_of(const IdLayout& layout) noexcept {
  return from_sockaddr(reinterpret_cast<const sockaddr*>(&layout.first_address));
}

void pack_addresses(std::span<const SocketAddress> addresses, std::span<uint8_t> room) noexcept {
  for (const SocketAddress& address : addresses) {
    const uint8_t ip_bytes = address.is_ipv6 ? 16 : 4;
    if (room.size() < 1 + ip_bytes + sizeof address.port) continue;
    room[0] = ip_bytes;
    std::memcpy(&room[1], address.ip.data(), ip_bytes);
    std::memcpy(&room[1 + ip_bytes], &address.port, sizeof address.port);
    room = room.subspan(1 + ip_bytes + sizeof address.port);
  }
}

void unpack_addresses(std::span<const uint8_t> rest, std::vector<SocketAddress>& addresses) {
  while (!rest.empty() && (rest[0] == 4 || rest[0] == 16) && rest.size() >= rest[0] + 3U) {
    const uint8_t ip_bytes = rest[0];
    SocketAddress& address = addresses.emplace_back();
    address.is_ipv6 = ip_bytes == 16;
    std::memcpy(address.ip.data(), &rest[1], ip_bytes);
    std::memcpy(&address.port, &rest[1 + ip_bytes], sizeof address.port);
    rest = rest.subspan(1 + ip_bytes + sizeof address.port);
  }
}

[[noreturn]] void refuse_foreign_id(const ncclUniqueId& id) {
  const auto is_zero_from = [&](size_t offset) {
    return std::all_of(id.internal + offset, std::end(id.internal), [](char c) { return c == 0; });
  };
  const auto address = first_address_of(std::bit_cast<IdLayout>(id));
  if (address && address->port != 0 && is_zero_from(offsetof(IdLayout, magic))) {
    fail(ncclInvalidArgument,
         "the unique id was not made by Tutti but by NVIDIA's NCCL, listening at {}; a job cannot "
         "mix the two, so load Tutti in every process",
         to_string(*address));
  }
  fail(ncclInvalidArgument,
       "the unique id was not made by Tutti, or is {}; pass all 128 bytes from ncclGetUniqueId as "
       "binary data, and load Tutti in every process",
       is_zero_from(0) ? "unset" : "damaged");
}

}  // namespace

ncclUniqueId to_unique_id(const Invitation& invitation) {
  const Endpoint& endpoint = invitation.endpoint;
  IdLayout layout{};
  layout.first_word = endpoint.token[1];
  layout.magic = kIdMagic;
  layout.version = kVersion;
  layout.token_name = endpoint.token[0];
  layout.last_token_word = endpoint.token[2];
  layout.host_key = endpoint.host_key;
  layout.hub_key = endpoint.hub_key;
  layout.pid = invitation.pid;
  layout.rank_zero_listens = invitation.rank_zero_listens ? 1 : 0;
  if (!endpoint.addresses.empty()) {
    sockaddr_storage storage{};
    std::memcpy(&layout.first_address, &storage, to_sockaddr(endpoint.addresses.front(), storage));
    pack_addresses(std::span(endpoint.addresses).subspan(1), layout.more_addresses);
  }
  layout.checksum = uint32_t(
      hash_bytes(std::as_bytes(std::span(&layout, 1)).first(offsetof(IdLayout, checksum))));
  return std::bit_cast<ncclUniqueId>(layout);
}

Invitation parse_unique_id(const ncclUniqueId& id) {
  const auto layout = std::bit_cast<IdLayout>(id);
  if (layout.magic != kIdMagic) refuse_foreign_id(id);
  if (layout.version != kVersion) {
    fail(ncclInvalidArgument,
         "the unique id comes from an incompatible Tutti version, with protocol {} where this one "
         "has {}; use one version in every process",
         layout.version, kVersion);
  }
  Invitation invitation{{layout.host_key,
                         layout.hub_key,
                         {layout.token_name, layout.first_word, layout.last_token_word},
                         {}},
                        layout.pid,
                        layout.rank_zero_listens != 0};
  const auto first = first_address_of(layout);
  if (first) invitation.endpoint.addresses.push_back(*first);
  unpack_addresses(layout.more_addresses, invitation.endpoint.addresses);
  const ncclUniqueId rewritten = to_unique_id(invitation);
  if (!first || std::memcmp(&rewritten, &id, sizeof id) != 0) {
    fail(ncclInvalidArgument,
         "the unique id is damaged; copy all 128 bytes from ncclGetUniqueId as binary data, not as "
         "a string");
  }
  return invitation;
}

std::optional<Endpoint> endpoint_of_other_version(const ncclUniqueId& id) {
  const auto layout = std::bit_cast<IdLayout>(id);
  const auto address = first_address_of(layout);
  if (layout.magic != kIdMagic || layout.version == kVersion || !address) return std::nullopt;
  return Endpoint{0, 0, {layout.first_word, 0, 0}, {*address}};
}

}  // namespace tutti::wire

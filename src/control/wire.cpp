#include "control/wire.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "base/error.h"
#include "transport/interfaces.h"

namespace tutti::wire {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint32_t kIdMagic = 0x49747554;
constexpr size_t kIdChecksumAt = sizeof(ncclUniqueId) - sizeof(uint32_t);
constexpr size_t kMaxTextBytes = 4096;
constexpr size_t kMaxListLength = size_t{1} << 18;

// Each type's members in wire order, for both directions.
auto members(SocketAddress& v) { return std::tie(v.is_ipv6, v.ip, v.port); }
auto members(Endpoint& v) { return std::tie(v.host_key, v.hub_key, v.token, v.addresses); }
auto members(Member& v) { return std::tie(v.host_key, v.process_key, v.pid, v.host_name); }
auto members(Card& v) { return std::tie(v.member, v.pid_namespace, v.endpoint); }
auto members(Fault& v) { return std::tie(v.code, v.culprit, v.message); }
auto members(MeetingKey& v) { return std::tie(v.scope, v.occasion, v.number); }
auto members(SiteKey& v) { return std::tie(v.communicator, v.host_key); }
auto members(CallRecord& v) { return std::tie(v.number, v.kind, v.peer, v.stamp); }
auto members(Standing& v) { return std::tie(v.presence, v.wait_status); }
auto members(Tally& v) { return std::tie(v.calls, v.collectives, v.receivers, v.last_call); }
auto members(Change& v) { return std::tie(v.rank, v.standing, v.tally); }
auto members(Excerpt& v) { return std::tie(v.rank, v.first, v.links); }
auto members(Pulse& v) { return std::tie(v.purpose, v.agreed, v.tallies, v.excerpt); }
auto members(WaitReport& v) { return std::tie(v.call, v.milliseconds, v.absent_count, v.absent); }
auto members(Distraction& v) { return std::tie(v.text, v.awaited_processes); }
auto members(RankReport& v) {
  return std::tie(v.rank, v.member, v.standing, v.tally, v.first_hand, v.silent_milliseconds,
                  v.calls, v.wait, v.distraction);
}
auto members(CommunicatorReport& v) {
  return std::tie(v.id, v.size, v.counts_replays, v.fault, v.ranks);
}
auto members(Attend& v) {
  return std::tie(v.key, v.seat, v.seats, v.rank, v.member, v.purpose, v.last_round,
                  v.has_descriptor, v.contribution);
}
auto members(Gathered& v) { return std::tie(v.nonce, v.has_descriptor, v.contributions); }
auto members(AskAbsent& /*unused*/) { return std::tie(); }
auto members(Absent& v) { return std::tie(v.first_present_rank, v.host_rank, v.count, v.seats); }
auto members(Failure& v) { return std::tie(v.fault); }
auto members(Watch& v) { return std::tie(v.site, v.from); }
auto members(Verdict& v) { return std::tie(v.epoch, v.ranks); }
auto members(News& v) { return std::tie(v.fault, v.changes, v.verdicts, v.exit_code); }
auto members(AskHost& v) { return std::tie(v.site); }
auto members(AskVerdict& v) { return std::tie(v.site, v.epoch, v.changes); }
auto members(Request& v) { return std::tie(v.site, v.from, v.to, v.body); }
auto members(Answer& v) { return std::tie(v.value); }
auto members(Note& v) { return std::tie(v.site, v.from, v.to, v.body); }

template <typename T>
concept Compound = requires(T& value) {
  members(value);
};

class Writer {
 public:
  template <typename T>
  void put(const T& value) {
    if constexpr (Compound<T>) {
      std::apply([this](const auto&... each) { (this->put(each), ...); },
                 members(const_cast<T&>(value)));
    } else {
      static_assert(std::has_unique_object_representations_v<T>);
      append(&value, sizeof value);
    }
  }
  template <typename T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }
  template <typename T>
  void put(const std::vector<T>& list) {
    put(uint32_t(list.size()));
    for (const T& each : list) put(each);
  }
  void put(const ByteString& string) { put_counted(string.data(), string.size()); }
  void put(const std::string& text) {
    put_counted(text.data(), std::min(text.size(), kMaxTextBytes));
  }

  ByteString bytes;

 private:
  void put_counted(const void* data, size_t size) {
    put(uint32_t(size));
    append(data, size);
  }
  void append(const void* data, size_t size) {
    if (size == 0) return;
    bytes.resize(bytes.size() + size);
    std::memcpy(bytes.data() + bytes.size() - size, data, size);
  }
};

// Each get() is false, and leaves a valid value, if the bytes run out or are out of range.
class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}
  bool at_end() const noexcept { return rest_.empty(); }

  template <typename T>
  bool get(T& value) {
    if constexpr (Compound<T>) {
      return std::apply([this](auto&... each) { return (this->get(each) && ...); }, members(value));
    } else {
      return take(&value, sizeof value);
    }
  }
  template <typename T>
  bool get(std::optional<T>& value) {
    bool present = false;
    return get(present) && (!present || get(value.emplace()));
  }
  template <typename T>
  bool get(std::vector<T>& list) {
    uint32_t length = 0;
    if (!get(length) || length > kMaxListLength) return false;
    while (list.size() < length) {
      if (!get(list.emplace_back())) return false;
    }
    return true;
  }
  bool get(ByteString& string) { return get_counted(string, kMaxBodyBytes); }
  bool get(std::string& text) { return get_counted(text, kMaxTextBytes); }
  bool get(bool& value) { return get_between<uint8_t>(value, false, true); }
  bool get(Occasion& value) { return get_between<uint8_t>(value, Occasion::Init, Occasion::Grow); }
  bool get(Collective& value) {
    return get_between<uint8_t>(value, Collective::Broadcast, Collective::Recv);
  }
  bool get(Presence& value) {
    return get_between<uint8_t>(value, Presence::Present, Presence::Unreachable);
  }
  bool get(Pulse::Purpose& value) {
    return get_between<uint8_t>(value, Pulse::Purpose::Question, Pulse::Purpose::Farewell);
  }
  bool get(ncclResult_t& value) {
    return get_between<uint32_t>(value, ncclUnhandledCudaError, ncclTimeout) &&
           value != ncclInProgress;
  }

 private:
  template <typename Raw, typename T>
  bool get_between(T& value, T first, T last) {
    Raw raw = 0;
    if (!get(raw) || raw < Raw(first) || raw > Raw(last)) return false;
    value = T(raw);
    return true;
  }
  template <typename String>
  bool get_counted(String& string, size_t limit) {
    uint32_t size = 0;
    if (!get(size) || size > std::min(limit, rest_.size())) return false;
    string.resize(size);
    return take(string.data(), size);
  }
  bool take(void* data, size_t size) {
    if (size > rest_.size()) return false;
    if (size > 0) std::memcpy(data, rest_.data(), size);
    rest_ = rest_.subspan(size);
    return true;
  }

  std::span<const std::byte> rest_;
};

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

uint32_t checksum_of(const ncclUniqueId& id) {
  return uint32_t(hash_text({id.internal, kIdChecksumAt}));
}

// An id has room for four addresses only with single-byte counts, so it has its own layout.
auto id_members(Invitation& v) {
  return std::tie(v.endpoint.host_key, v.endpoint.hub_key, v.endpoint.token, v.pid,
                  v.rank_zero_listens);
}

}  // namespace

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

ncclUniqueId to_unique_id(const Invitation& invitation) {
  Writer writer;
  writer.put(kIdMagic);
  writer.put(uint16_t(kVersion));
  std::apply([&](const auto&... each) { (writer.put(each), ...); },
             id_members(const_cast<Invitation&>(invitation)));
  const auto& addresses = invitation.endpoint.addresses;
  const size_t count = std::min(addresses.size(), kMaxCandidateAddresses);
  writer.put(uint8_t(count));
  for (size_t i = 0; i < count; ++i) writer.put(addresses[i]);

  ncclUniqueId id{};
  std::memcpy(id.internal, writer.bytes.data(), writer.bytes.size());
  const uint32_t checksum = checksum_of(id);
  std::memcpy(id.internal + kIdChecksumAt, &checksum, sizeof checksum);
  return id;
}

Invitation parse_unique_id(const ncclUniqueId& id) {
  Reader reader(std::as_bytes(std::span(id.internal)));
  uint32_t magic = 0;
  uint16_t version = 0;
  if (!reader.get(magic) || magic != kIdMagic) {
    fail(ncclInvalidArgument,
         "the unique id was not made by Tutti: it is unset, or comes from another NCCL library; "
         "pass all 128 bytes from ncclGetUniqueId, and load Tutti in every process");
  }
  if (!reader.get(version) || version != kVersion) {
    fail(ncclInvalidArgument,
         "the unique id comes from an incompatible Tutti version, with protocol {} where this one "
         "has {}; use one version in every process",
         version, kVersion);
  }
  Invitation invitation;
  uint8_t count = 0;
  bool valid = std::apply([&](auto&... each) { return (reader.get(each) && ...); },
                          id_members(invitation)) &&
               reader.get(count) && count >= 1 && count <= kMaxCandidateAddresses;
  for (size_t i = 0; valid && i < count; ++i) {
    valid = reader.get(invitation.endpoint.addresses.emplace_back());
  }
  uint32_t checksum = 0;
  std::memcpy(&checksum, id.internal + kIdChecksumAt, sizeof checksum);
  if (!valid || checksum != checksum_of(id)) {
    fail(ncclInvalidArgument,
         "the unique id is damaged; copy all 128 bytes from ncclGetUniqueId as binary data, not as "
         "a string");
  }
  return invitation;
}

}  // namespace tutti::wire

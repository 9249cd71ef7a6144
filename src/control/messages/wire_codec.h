// How values become bytes and back, for wire.cpp alone.
#pragma once

#include <algorithm>
#include <bit>
#include <tuple>

#include "control/messages/wire.h"

namespace tutti::wire {

static_assert(std::endian::native == std::endian::little);

inline constexpr size_t kMaxTextBytes = 4096;
inline constexpr size_t kMaxListLength = size_t{1} << 18;

// Each type's members in wire order, for both directions.
inline auto members(SocketAddress& v) { return std::tie(v.is_ipv6, v.ip, v.port); }
inline auto members(Endpoint& v) { return std::tie(v.host_key, v.hub_key, v.token, v.addresses); }
inline auto members(Member& v) { return std::tie(v.host_key, v.process_key, v.pid, v.host_name); }
inline auto members(Card& v) { return std::tie(v.member, v.pid_namespace, v.endpoint); }
inline auto members(Fault& v) { return std::tie(v.code, v.culprit, v.message); }
inline auto members(MeetingKey& v) { return std::tie(v.scope, v.occasion, v.number); }
inline auto members(SiteKey& v) { return std::tie(v.communicator, v.host_key); }
inline auto members(CallRecord& v) { return std::tie(v.number, v.kind, v.peer, v.stamp); }
inline auto members(Standing& v) { return std::tie(v.presence, v.wait_status); }
inline auto members(Tally& v) { return std::tie(v.calls, v.collectives, v.receivers, v.last_call); }
inline auto members(Change& v) { return std::tie(v.rank, v.standing, v.tally); }
inline auto members(Excerpt& v) { return std::tie(v.rank, v.first, v.links); }
inline auto members(Pulse& v) { return std::tie(v.purpose, v.agreed, v.tallies, v.excerpt); }
inline auto members(WaitReport& v) {
  return std::tie(v.call, v.milliseconds, v.absent_count, v.absent);
}
inline auto members(Distraction& v) { return std::tie(v.text, v.awaited_processes); }
inline auto members(RankReport& v) {
  return std::tie(v.rank, v.member, v.standing, v.tally, v.first_hand, v.silent_milliseconds,
                  v.calls, v.wait, v.distraction);
}
inline auto members(CommunicatorReport& v) {
  return std::tie(v.id, v.size, v.counts_replays, v.fault, v.ranks);
}
inline auto members(FoundingReport& v) {
  return std::tie(v.meeting, v.parent, v.purpose, v.rank, v.size, v.milliseconds, v.absent_count,
                  v.absent, v.silent_host);
}
inline auto members(ProcessReport& v) {
  return std::tie(v.process, v.unix_milliseconds, v.communicators, v.foundings);
}
inline auto members(CallFigures& v) {
  return std::tie(v.kind, v.size, v.count, v.bytes, v.waiting, v.moving, v.algorithm);
}
inline auto members(LinkFigures& v) { return std::tie(v.peer, v.traffic, v.speed, v.round_trip); }
inline auto members(TimelineEvent& v) {
  return std::tie(v.type, v.kind, v.calls, v.bytes, v.start, v.duration);
}
inline auto members(Recording& v) { return std::tie(v.is_taken, v.dropped, v.events); }
inline auto members(RankActivity& v) {
  return std::tie(v.communicator, v.rank, v.figures, v.windows, v.links, v.recording, v.name);
}
inline auto members(AskStatus& v) { return std::tie(v.recorder, v.goes_on_recording); }
inline auto members(Status& v) { return std::tie(v.report, v.contacts, v.activity, v.clock); }
inline auto members(Dump& v) { return std::tie(v.reason, v.report); }
inline auto members(Node& v) {
  return std::tie(v.endpoint, v.key, v.seat, v.rank, v.name, v.share);
}
inline auto members(Part& v) { return std::tie(v.seat, v.bytes); }
inline auto members(RelayOffer& v) { return std::tie(v.endpoint, v.guests); }
inline auto members(Attend& v) {
  return std::tie(v.key, v.seat, v.seats, v.rank, v.member, v.purpose, v.last_round,
                  v.has_descriptor, v.parts, v.excuse, v.path, v.relay, v.offer, v.was_referred,
                  v.stranded_after_milliseconds);
}
inline auto members(Referral& v) { return std::tie(v.path); }
inline auto members(Stranded& v) { return std::tie(v.key, v.relay_seat, v.seats); }
inline auto members(NodeLost& v) { return std::tie(v.node, v.cause, v.detail); }
inline auto members(Gathered& v) { return std::tie(v.nonce, v.has_descriptor, v.contributions); }
inline auto members(AskAbsent& /*unused*/) { return std::tie(); }
inline auto members(Absent& v) {
  return std::tie(v.first_present_seat, v.host_seat, v.count, v.seats, v.silent);
}
inline auto members(Failure& v) { return std::tie(v.fault); }
inline auto members(Watch& v) { return std::tie(v.site, v.from); }
inline auto members(Verdict& v) { return std::tie(v.epoch, v.ranks); }
inline auto members(News& v) {
  return std::tie(v.fault, v.changes, v.verdicts, v.stalls, v.exit_code);
}
inline auto members(AskHost& v) { return std::tie(v.site); }
inline auto members(AskVerdict& v) { return std::tie(v.site, v.epoch, v.changes); }
inline auto members(Request& v) { return std::tie(v.site, v.from, v.to, v.body); }
inline auto members(Answer& v) { return std::tie(v.value); }
inline auto members(Note& v) { return std::tie(v.site, v.from, v.to, v.body, v.is_frame); }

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
  bool get(Algorithm& value) {
    return get_between<uint8_t>(value, kAllAlgorithms.front(), kAllAlgorithms.back());
  }
  bool get(TimelineEvent::Type& value) {
    return get_between<uint8_t>(value, TimelineEvent::Type::Call, TimelineEvent::Type::GpuWait);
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

}  // namespace tutti::wire

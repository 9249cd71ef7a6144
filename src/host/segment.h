// The memory that the ranks of an island share: one descriptor at init, and then one mapping
// per process. It starts as zeros, and a page costs nothing until it is used.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "control/session.h"
#include "host/cpu.h"
#include "host/cut.h"
#include "host/thresholds.h"
#include "schedule/schedule.h"
#include "transport/shared_memory.h"

namespace tutti::host {

// Announces a call. A release store of `number` publishes the rest, and any payload elsewhere.
struct alignas(kLineBytes) Notice {
  static constexpr size_t kInlineBytes = 48;
  std::atomic<uint64_t> number;
  std::atomic<Stamp> stamp;
  std::array<std::byte, kInlineBytes> payload;
};
static_assert(sizeof(Notice) == kLineBytes);

struct CommonState {
  struct alignas(kApartBytes) Core {
    std::atomic<int> last_to_yield;  // A rank.
  };

  alignas(kApartBytes) std::atomic<uint32_t> sleepers;
  std::atomic<bool> withdrawn;  // A rank has failed and taken its buffers back.
  std::array<Core, 64> cores;   // Larger machines wrap around.
};

// Written by its rank alone, but for `asleep`. Calls are counted from 1.
struct RankState {
  struct alignas(kApartBytes) BoardNotice : Notice {};

  alignas(kApartBytes) std::atomic<uint32_t> asleep;    // A futex.
  std::atomic<int> core;                                // Where it last yielded, counted from 1.
  alignas(kApartBytes) std::atomic<uint64_t> verified;  // All stamps agree up to this call.
  std::atomic<uint64_t> completed;
  std::atomic<int64_t> last_seen_waiting;  // On the steady clock.
  std::atomic<bool> reading;               // It is reading a peer's buffer.
  alignas(kApartBytes) std::atomic<uint64_t> finished_reading;
  std::array<BoardNotice, kBoardDepth> notices;

  // Pairs with Board::post's release: the stamp and the payload are written.
  bool has_posted(uint64_t call) const noexcept {
    return notices[call % kBoardDepth].number.load(std::memory_order_acquire) >= call;
  }
};

// The messages from one rank to another. Their data is in the sender's slots.
struct Queue {
  alignas(kApartBytes) std::atomic<uint64_t> sent;
  std::array<uint32_t, kQueueDepth> slots;
  alignas(kApartBytes) std::atomic<uint64_t> released;  // By the receiver.
  std::atomic<uint64_t> lines_released;                 // The same, for LL and LL128.
};

// Matches one rank's Sends to another's Recvs. Neither side gets two transfers ahead of the other.
struct Handshake {
  alignas(kApartBytes) std::array<Notice, 2> sends;
  alignas(kApartBytes) std::array<Notice, 2> receives;
  alignas(kApartBytes) std::atomic<uint64_t> finished_reading;
};

// Sends and each channel have queues and slots of their own, so that none can hold up another.
inline constexpr int kTransferQueues = 0;
constexpr int queues_of_channel(int channel) noexcept { return 1 + channel; }

// A row of slots, at the same place in every rank's staging memory.
struct SlotArea {
  size_t offset = 0;
  size_t slot_bytes = 0;
};

struct Geometry {
  // For a communicator of one island.
  Geometry(int rank_count, std::optional<size_t> buffer_bytes) noexcept;
  // For one of several. A collective's sizes follow from the largest, so that all cut it alike.
  static Geometry of_island(int rank_count, int most_ranks,
                            std::optional<size_t> buffer_bytes) noexcept;

  size_t ranks;
  size_t payload_bytes;
  size_t slots;  // Enough for a full queue to every rank.
  size_t slot_bytes;
  size_t collective_slot_bytes;  // A call's channels divide this and the next among them.
  size_t line_slot_bytes;
  size_t channels;  // The most.
  bool any_rank_has_company = true;
};

class Segment {
 public:
  // All ranks call this together, with equal geometries.
  Segment(Session& session, const Geometry& geometry);

  const Geometry& geometry() const noexcept { return geometry_; }

  CommonState& common() const noexcept { return *at<CommonState>(0); }
  RankState& state(int rank) const noexcept { return at<RankState>(sizeof(CommonState))[rank]; }
  Queue& queue(int queues, int from, int to) const noexcept {
    return at<Queue>(queues_)[size_t(queues) * geometry_.ranks * geometry_.ranks + pair(from, to)];
  }
  Handshake& handshake(int from, int to) const noexcept {
    return at<Handshake>(handshakes_)[pair(from, to)];
  }

  std::byte* payload(int rank, uint64_t call, bool in_step) const noexcept {
    const size_t place = in_step ? call % kInStepPayloads : kInStepPayloads + call % kBoardDepth;
    return staging(rank) + place * payload_stride_;
  }
  SlotArea transfer_slots() const noexcept { return {transfer_pool_, geometry_.slot_bytes}; }
  SlotArea channel_slots(Protocol protocol, Channel channel) const noexcept;
  std::byte* slot(SlotArea area, int rank, size_t index) const noexcept {
    return staging(rank) + area.offset + index * area.slot_bytes;
  }
  // As large as a collective's slot.
  std::byte* scratch(int rank) const noexcept { return staging(rank) + scratch_; }

  size_t control_bytes_per_rank() const noexcept { return staging_ / geometry_.ranks; }
  size_t staging_bytes_per_rank() const noexcept { return staging_stride_; }
  // Frees the pages of a rank's payloads, slots and scratch. They come back when next written.
  void release_staging(int rank) const;

 private:
  template <typename T>
  T* at(size_t offset) const noexcept {
    return reinterpret_cast<T*>(base_ + offset);
  }
  size_t pair(int from, int to) const noexcept {
    return size_t(from) * geometry_.ranks + size_t(to);
  }
  std::byte* staging(int rank) const noexcept {
    return base_ + staging_ + size_t(rank) * staging_stride_;
  }

  Geometry geometry_;
  size_t queues_ = 0;  // Offsets in the segment.
  size_t handshakes_ = 0;
  size_t staging_ = 0;
  size_t collective_pool_ = 0;  // Offsets in a rank's staging memory.
  size_t transfer_pool_ = 0;
  size_t line_pool_ = 0;
  size_t scratch_ = 0;
  size_t payload_stride_ = 0;
  size_t staging_stride_ = 0;
  std::shared_ptr<Mapping> mapping_;
  std::byte* base_ = nullptr;
};

}  // namespace tutti::host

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
    std::atomic<std::chrono::steady_clock::time_point> last_yield;
  };

  alignas(kApartBytes) std::atomic<uint32_t> sleepers;
  std::atomic<bool> withdrawn;       // A rank has failed and taken its buffers back.
  std::atomic<bool> kernel_refused;  // process_vm_readv worked at init, and has since been refused.
  std::atomic<int> suspended;  // How many ranks are, or kReleasing while the last frees pages.
  std::array<Core, 64> cores;  // Larger machines wrap around.

  static constexpr int kReleasing = -1;
};

// Written by its rank alone, but for the futexes. Calls are counted from 1.
struct RankState {
  struct alignas(kApartBytes) BoardNotice : Notice {};

  alignas(kApartBytes) std::atomic<uint32_t> asleep;    // A futex.
  std::atomic<int> core;                                // Where it last yielded, counted from 1.
  alignas(kApartBytes) std::atomic<uint64_t> verified;  // All stamps agree up to this call.
  std::atomic<uint64_t> completed;
  std::atomic<int64_t> last_seen_waiting;  // On the steady clock.
  std::atomic<bool> reading;               // It is reading a peer's buffer.
  alignas(kApartBytes) std::atomic<uint64_t> finished_reading;
  alignas(kApartBytes) std::atomic<uint32_t> doorbell;  // A futex, for tagged messages.
  std::atomic<uint32_t> frame_sleepers;
  std::array<BoardNotice, kBoardDepth> notices;

  // Pairs with Board::post's release: the stamp and the payload are written.
  bool has_posted(uint64_t call) const noexcept {
    return notices[call % kBoardDepth].number.load(std::memory_order_acquire) >= call;
  }
};

// A slot, by the rank in whose memory it lies. Trades move slots into other ranks' hands.
struct SlotId {
  uint32_t home = 0;
  uint32_t index : 31 = 0;
  uint32_t has_one_reader : 1 = 0;  // While it holds a message.
};

// The messages from one rank to another. Their data is in slots that the sender holds.
struct Queue {
  alignas(kApartBytes) std::atomic<uint64_t> sent;
  std::array<SlotId, kQueueDepth> slots;
  alignas(kApartBytes) std::atomic<uint64_t> released;  // By the receiver.
  std::array<SlotId, kQueueDepth> returned;             // The same slots, or others in trade.
  std::atomic<uint64_t> lines_released;                 // As `released`, for LL and LL128.
};

// How many of one rank's Sends another has matched, and needs neither notice nor buffer of.
struct Receipt {
  alignas(kApartBytes) std::atomic<uint64_t> taken;
};

// How far the frames of tagged messages from one rank to another have come in their ring, in bytes.
struct FrameQueue {
  alignas(kApartBytes) std::atomic<uint64_t> written;
  uint64_t read_when_seen;  // The writer's own copy of `read`.
  std::atomic<bool> wants_room;
  alignas(kApartBytes) std::atomic<uint64_t> read;
};

// A payload that follows its notice starts here, clear of the lines that its reader polls.
inline std::byte* payload_after(Notice& notice) noexcept {
  return reinterpret_cast<std::byte*>(&notice) + kApartBytes;
}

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
  size_t letter_bytes;  // The most that can follow a Send's notice.
  size_t frame_ring_bytes;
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
  Receipt& receipt(int from, int to) const noexcept {
    return at<Receipt>(receipts_)[pair(from, to)];
  }
  FrameQueue& frame_queue(int from, int to) const noexcept {
    return at<FrameQueue>(frame_queues_)[pair(from, to)];
  }
  std::byte* frame_ring(int from, int to) const noexcept {
    return base_ + frame_rings_ + pair(from, to) * geometry_.frame_ring_bytes;
  }
  Notice& send_notice(int from, int to, uint64_t number) const noexcept {
    const size_t place = size_t(to) * kSendDepth + number % kSendDepth;
    return *reinterpret_cast<Notice*>(staging(from) + letters_ +
                                      place * (kApartBytes + geometry_.letter_bytes));
  }

  std::byte* payload(int rank, uint64_t call, bool in_step) const noexcept {
    const size_t place =
        in_step ? call % kInStepPayloads : kInStepPayloads + call % kLargePayloadDepth;
    return staging(rank) + place * payload_stride_;
  }
  std::byte* small_payload(int rank, uint64_t call) const noexcept {
    return staging(rank) + small_payloads_ + call % kBoardDepth * kSmallPayloadBytes;
  }
  // Of two ranks, each writes to the tray that it read in the call before. A payload follows.
  Notice& tray(int rank, uint64_t call) const noexcept {
    return *reinterpret_cast<Notice*>(staging(int((call + uint64_t(rank)) % 2)) + tray_);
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
  // Frees the pages that only this rank writes. Slots and trays change hands, so the last rank to
  // suspend frees all of those. Pages come back when next written.
  void suspend(int rank) const;
  // False while that rank is at it.
  bool try_resume() const noexcept;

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
  size_t receipts_ = 0;
  size_t staging_ = 0;
  size_t frame_queues_ = 0;
  size_t frame_rings_ = 0;
  size_t small_payloads_ = 0;  // Offsets in a rank's staging memory.
  size_t letters_ = 0;
  size_t line_pool_ = 0;
  size_t scratch_ = 0;
  size_t tray_ = 0;  // From here on, other ranks write too.
  size_t collective_pool_ = 0;
  size_t transfer_pool_ = 0;
  size_t payload_stride_ = 0;
  size_t staging_stride_ = 0;
  std::shared_ptr<Mapping> mapping_;
  std::byte* base_ = nullptr;
};

}  // namespace tutti::host

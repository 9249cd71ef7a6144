#include "host/segment.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "transport/network.h"

namespace tutti::host {
namespace {

constexpr size_t kMinSlotBytes = 512;
// Two pools, the scratch and the board then stay under 32 MiB per rank.
constexpr size_t kMaxPoolBytes = 12 << 20;

size_t slot_bytes_within(size_t pool_bytes, size_t slots, size_t wanted) noexcept {
  return whole_lines(
      std::max(kMinSlotBytes, std::min({wanted, pool_bytes / slots, kMaxPoolBytes / 4})));
}

// Each channel gets at least a line of every slot.
size_t channels_for(size_t ranks, size_t slot_bytes) noexcept {
  return std::min(std::clamp<size_t>(kMaxChannelsTimesRanks / ranks, 2, kCollectiveLanes),
                  slot_bytes / kApartBytes);
}

}  // namespace

Geometry::Geometry(int rank_count, std::optional<size_t> buffer_bytes) noexcept
    : ranks(size_t(rank_count)),
      payload_bytes(whole_lines(std::min(kPayloadBytes, kAllPayloadsBytes / ranks))),
      letter_bytes(whole_lines(std::min(kLetterBytes, kAllLettersBytes / (kSendDepth * ranks)))),
      frame_ring_bytes(
          std::clamp(whole_lines(kFramePoolBytes / ranks), kMinFrameRingBytes, kMaxFrameRingBytes)),
      slots(kQueueDepth * ranks) {
  const size_t wanted =
      buffer_bytes ? *buffer_bytes / kQueueDepth : std::max(kSlotBytes, kRoundBytes / ranks);
  slot_bytes = slot_bytes_within(buffer_bytes ? kMaxPoolBytes : kPoolBytes, slots, wanted);
  collective_slot_bytes = slot_bytes;
  line_slot_bytes = slot_bytes_within(kLinePoolBytes, slots, slot_bytes);
  channels = channels_for(ranks, line_slot_bytes);
}

Geometry Geometry::of_island(int rank_count, int most_ranks,
                             std::optional<size_t> buffer_bytes) noexcept {
  const size_t most_slots = kQueueDepth * size_t(most_ranks);
  Geometry geometry(rank_count, buffer_bytes);
  geometry.payload_bytes = 0;
  geometry.collective_slot_bytes =
      slot_bytes_within(kMaxPoolBytes, most_slots, buffer_bytes.value_or(SIZE_MAX) / kQueueDepth);
  geometry.line_slot_bytes =
      slot_bytes_within(kIslandLinePoolBytes, most_slots, geometry.collective_slot_bytes);
  geometry.channels = channels_for(size_t(most_ranks), geometry.line_slot_bytes);
  geometry.any_rank_has_company = most_ranks > 1;
  return geometry;
}

Segment::Segment(Session& session, const Geometry& geometry) : geometry_(geometry) {
  const auto page = size_t(sysconf(_SC_PAGESIZE));
  const size_t pairs = geometry.ranks * geometry.ranks;
  queues_ = sizeof(CommonState) + geometry.ranks * sizeof(RankState);
  receipts_ = queues_ + (1 + geometry.channels) * pairs * sizeof(Queue);
  staging_ = round_up(receipts_ + pairs * sizeof(Receipt), page);

  payload_stride_ = geometry.payload_bytes + 9 * kApartBytes;  // Spreads them over the cache sets.
  small_payloads_ = (kInStepPayloads + kLargePayloadDepth) * payload_stride_;
  letters_ = small_payloads_ + kBoardDepth * kSmallPayloadBytes;
  line_pool_ = letters_ + geometry.ranks * kSendDepth * (kApartBytes + geometry.letter_bytes);
  scratch_ = line_pool_ + geometry.slots * geometry.line_slot_bytes;
  tray_ = round_up(scratch_ + geometry.collective_slot_bytes, page);
  collective_pool_ = round_up(tray_ + (geometry.ranks == 2 ? payload_stride_ : 0), page);
  transfer_pool_ = collective_pool_ + geometry.slots * geometry.collective_slot_bytes;
  staging_stride_ = round_up(transfer_pool_ + geometry.slots * geometry.slot_bytes, page);

  frame_queues_ = staging_ + geometry.ranks * staging_stride_;
  frame_rings_ = round_up(frame_queues_ + pairs * sizeof(FrameQueue), page);

  const size_t bytes = frame_rings_ + pairs * geometry.frame_ring_bytes;
  const Fd created = session.rank() == 0 ? create_shared_memory("tutti-host", bytes) : Fd();
  mapping_ =
      map_once_per_process(session.id(), session.broadcast_descriptor(0, created.get()), bytes);
  base_ = mapping_->get();
  // In a virtual machine, a page's first use can cost as much as hundreds of small calls.
  std::memset(staging(session.rank()), 0, kInStepPayloads * payload_stride_);
}

SlotArea Segment::channel_slots(Protocol protocol, Channel channel) const noexcept {
  const SlotArea all = protocol == Protocol::Simple
                           ? SlotArea{collective_pool_, geometry_.collective_slot_bytes}
                           : SlotArea{line_pool_, geometry_.line_slot_bytes};
  const size_t slot_bytes = whole_lines(all.slot_bytes / size_t(channel.count));
  return {all.offset + size_t(channel.index) * geometry_.slots * slot_bytes, slot_bytes};
}

void Segment::suspend(int rank) const {
  if (madvise(staging(rank), tray_, MADV_REMOVE) != 0) {
    fail_with_errno("giving back the staging memory");
  }
  const int ranks = int(geometry_.ranks);
  int suspended = common().suspended.fetch_add(1) + 1;
  if (suspended != ranks ||
      !common().suspended.compare_exchange_strong(suspended, CommonState::kReleasing)) {
    return;
  }
  madvise(staging(0), geometry_.ranks * staging_stride_, MADV_REMOVE);  // It has just worked.
  common().suspended.store(ranks);
}

bool Segment::try_resume() const noexcept {
  int suspended = common().suspended.load();
  return suspended != CommonState::kReleasing &&
         common().suspended.compare_exchange_strong(suspended, suspended - 1);
}

}  // namespace tutti::host

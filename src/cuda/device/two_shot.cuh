// One warp's part in the plan that most large all-reduces follow: it scatters its pieces, sums its
// own and shares that, and gathers the rest. This is what Walker does with that plan, unrolled, and
// the two send the same messages. So each rank picks between them by its own buffers and groups.
#pragma once

#include "cuda/device/collective.cuh"
#include "cuda/device/two_shot_stages.cuh"

namespace tutti::cuda {

// The slow path of a wait for flags. Each lane has a bit for each rank that it waits for.
static __device__ __noinline__ bool gives_up_on_flags(Rank rank, const Work& work, uint32_t late) {
  bool is_late = false;
  for (uint32_t peer = 0; peer < uint32_t(rank.ranks()); ++peer) {
    if (any_in_warp((late >> peer & 1) != 0) && peer == lane_index()) is_late = true;
  }
  return any_in_warp(is_late &&
                     should_give_up(rank, Collection(work).occasion(), int(lane_index())));
}

// A piece that ends within a vector goes through scratch memory.
static __device__ __noinline__ void copy_piece(std::byte* to, const std::byte* from,
                                               uint32_t bytes) {
  __syncwarp();
  const uint32_t vectors = bytes / sizeof(uint4);
  for (uint32_t i = lane_index(); i < vectors; i += kWarpThreads) {
    __stcg(reinterpret_cast<uint4*>(to) + i, __ldcg(reinterpret_cast<const uint4*>(from) + i));
  }
  if (const uint32_t at = vectors * sizeof(uint4) + lane_index(); at < bytes) to[at] = from[at];
  __syncwarp();
}

// Lane p keeps the queue to rank p.
template <int kMostRanks, Protocol kProtocol>
class TwoShot {
 public:
  using Places = TwoShotPlaces<kMostRanks>;

  __device__ TwoShot(const Rank& rank, const Work& work, Places& places, QueueCounts counts,
                     uint32_t freed)
      : rank_(rank), work_(work), places_(places), counts_(counts), freed_(freed) {}

  // False if the rank has failed.
  __device__ __forceinline__ bool run(uint64_t number, uint32_t index) {
    constexpr uint32_t kSlicesPerCheck = 16;
    const uint32_t seat = work_.channels == 1 ? index : index / work_.channels;
    const uint32_t channel = index - seat * work_.channels;
    const StampFields call = fields_of(work_.stamp);
    const Slicing slicing{call.count * (call.type == DataType::Float32 ? 4 : 2),
                          work_.part_units * kPartUnit, uint32_t(rank_.ranks()), work_.warps,
                          work_.piece_bytes};
    tag_ = tag_of(rank_.view.salt, number, work_.stamp);
    if (peer() == 0) {
      places_.rank = rank_.index;
      places_.ranks = rank_.ranks();
      places_.type = call.type;
      places_.averages = call.op == ReduceOp::Avg;
    }
    // Once is enough: each later message answers one that its receiver sent after it had read the
    // slot.
    if (!await_room()) return false;
#pragma unroll 1
    for (uint32_t slice = 0;; ++slice) {
      const size_t offset = size_t{slice} * slicing.slice_bytes() + seat * slicing.piece_bytes;
      ByteRange piece = slicing.range(channel, lane_index(), offset, slicing.piece_bytes);
      if (peer() >= rank_.ranks()) piece.bytes = 0;
      if (!any_in_warp(piece.bytes > 0)) break;
      const bool is_ragged = piece.bytes % sizeof(uint4) != 0;
      if (peer() < kMostRanks) locate(piece, is_ragged);
      __syncwarp();
      const bool has_ragged = any_in_warp(is_ragged);
      // It is the one with which the buffer ends.
      const uint32_t ragged_bytes =
          has_ragged ? bytes_of_lane(__ballot_sync(kAllLanes, int(is_ragged)), piece) : 0;
      const size_t ragged_at = slicing.segment_bytes - ragged_bytes;
      if (has_ragged) copy_piece(rank_.scratch_of_warp(), work_.input + ragged_at, ragged_bytes);
      if (!run_slice()) return false;
      if (has_ragged) copy_piece(work_.output + ragged_at, rank_.scratch_of_warp(), ragged_bytes);
      if ((slice + 1) % kSlicesPerCheck == 0 && any_in_warp(rank_.poison() != 0)) return false;
    }
    if (keeps_queue()) rank_.state().queue_counts[warp_index() * rank_.ranks() + peer()] = counts_;
    return true;
  }

 private:
  static constexpr int kOthers = kMostRanks - 1;
  static constexpr bool kIsFlagged = kProtocol != Protocol::Simple;
  using Stages = TwoShotStages<kMostRanks, kProtocol>;
  using Slot = typename Places::Slot;

  __device__ static int peer() { return int(lane_index()); }
  __device__ static uint32_t bytes_of_lane(LaneSet lanes, ByteRange piece) {
    return __shfl_sync(kAllLanes, uint32_t(piece.bytes), first_lane_of(lanes));
  }
  __device__ bool keeps_queue() const { return peer() < rank_.ranks() && peer() != rank_.index; }
  __device__ const Geometry& geometry() const { return rank_.view.geometry; }
  __device__ Queue& queue(int owner, int writer) const {
    std::byte* const mailbox = rank_.view.mailboxes + size_t(owner) * geometry().mailbox_bytes;
    return reinterpret_cast<Queue*>(mailbox +
                                    geometry().queues_at)[warp_index() * rank_.ranks() + writer];
  }

  __device__ __forceinline__ void locate(ByteRange piece, bool is_ragged) const {
    const auto slot = [&](int owner, int writer, uint32_t message) {
      return Slot{rank_.view.staging + size_t(owner) * geometry().staging_bytes +
                      rank_.slot_of_warp(owner, writer, message) * geometry().slot_bytes,
                  message_tag(kProtocol, tag_, message)};
    };
    const int own = rank_.index;
    if (peer() == 0) places_.largest = int(piece.bytes);
    const int index = peer() == own ? kOthers : peer() - int(peer() > own);
    std::byte* const input =
        is_ragged ? rank_.scratch_of_warp() : const_cast<std::byte*>(work_.input) + piece.offset;
    places_.inputs[index] = {input, int(piece.bytes)};
    places_.outputs[index] = {is_ragged ? input : work_.output + piece.offset, int(piece.bytes)};
    places_.scattered[index] = slot(peer(), own, counts_.sent);
    places_.shared[index] = slot(peer(), own, counts_.sent + 1);
    places_.terms[peer()] = peer() == own ? Slot{input, 0} : slot(own, peer(), counts_.received);
    places_.gathered[index] = slot(own, peer(), counts_.received + 1);
  }

  // False if a wait for flags failed.
  template <typename Stage>
  __device__ __forceinline__ bool complete(Stage&& stage) const {
    constexpr uint32_t kNapNanoseconds = 200;  // Loads of whole tiles are heavy for a long wait.
    constexpr uint32_t kStopsPerCheck = 8;
    if (!await_messages()) return false;
    int tile = 0;
#pragma unroll 1
    for (uint32_t stops = 1;; ++stops) {
      const StageEnd end = stage(tile);
      if (end.tile == StageEnd::kDone) return true;
      tile = end.tile;
      __nanosleep(kNapNanoseconds);
      if (stops % kStopsPerCheck == 0 && gives_up_on_flags(rank_, work_, end.late_ranks))
        return false;
    }
  }

  // Each load in here pairs with the far end's store in end_receiving or end_sending.
  template <typename IsReady>
  __device__ __forceinline__ bool await(bool ready, IsReady&& is_ready) const {
    const Outcome outcome = wait_in_warp(false, ready || !keeps_queue(), is_ready, [&](bool) {
      return should_give_up(rank_, Collection(work_).occasion(), peer());
    });
    __syncwarp();
    return outcome == Outcome::Done;
  }
  __device__ __forceinline__ bool await_room() {
    const auto has_room = [&] { return has_reached(freed_, counts_.sent - 1); };
    return await(has_room(), [&] {
      freed_ = load_acquire(queue(rank_.index, peer()).freed);
      return has_room();
    });
  }
  __device__ __forceinline__ bool await_messages() const {
    return kIsFlagged || await(false, [&] {
             return load_acquire(queue(rank_.index, peer()).filled[counts_.received % 2]) ==
                    message_tag(kProtocol, tag_, counts_.received);
           });
  }
  __device__ __forceinline__ void end_receiving() {
    __syncwarp();
    if (keeps_queue()) store_relaxed(queue(peer(), rank_.index).freed, ++counts_.received);
  }
  __device__ __forceinline__ void end_sending() {
    if (!kIsFlagged) __syncwarp();
    if (!kIsFlagged && keeps_queue()) {
      fence(rank_.view.system_scope);
      store_relaxed(queue(peer(), rank_.index).filled[counts_.sent % 2],
                    message_tag(kProtocol, tag_, counts_.sent));
    }
    ++counts_.sent;
  }

  __device__ __forceinline__ bool run_slice() {
    Stages::scatter(places_);
    end_sending();
    if (!complete([&](int tile) { return Stages::sum_and_share(places_, tile); })) return false;
    end_receiving();
    end_sending();
    if (!complete([&](int tile) { return Stages::gather(places_, tile); })) return false;
    end_receiving();
    return true;
  }

  Rank rank_;
  const Work& work_;
  Places& places_;
  QueueCounts counts_;
  uint32_t freed_;
  uint64_t tag_ = 0;
};

}  // namespace tutti::cuda

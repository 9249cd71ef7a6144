// One warp's walk through the plans of a launch, at any number of hosts.
//
// For each move the lanes take an operand each: they find its address, and wait until its slot is
// full or free. The warp then moves the data, and the same lanes tell the far ends. On a
// time-sliced GPU a warp parks where it would wait, and takes up its place again in the next pass.
#pragma once

#include "cuda/device/bounce.cuh"
#include "cuda/device/collective.cuh"
#include "cuda/device/headers.cuh"
#include "cuda/device/warp_copy.cuh"
#include "cuda/device/warp_reduce.cuh"
#include "protocol/gpu_network.h"

namespace tutti::cuda {

// What a warp keeps in shared memory. The move's operands and the queues' counts follow it.
struct Walk {
  Move move;
  WalkCursor cursor;
  uint64_t first_number;  // Of the launch's first call.
  ProxyPage* page;
  std::byte* network_slots;
  bool has_counted;  // The queues' counts have changed.

  // Of the call at hand.
  const std::byte* code;
  PlanHead head;
  Slicing slicing;
  uint64_t tag;
  uint32_t channel, seat;  // The warp's place among those of its channel.
  uint32_t operands;
};
static_assert(sizeof(Walk) <= kWarpHeadBytes);

struct QueueEntry {
  uint32_t sent, received;
  uint32_t freed;  // What Queue::freed held when it was last read.
};
static_assert(sizeof(QueueEntry) == kQueueEntryBytes);

// PreMulSum. The input has been bounced for this.
static __device__ __noinline__ void scale_input(Move& move) {
  for (const Operand* source = move.operands(); source != move.operands() + move.sources;
       ++source) {
    if (source->place != Place::Input) continue;
    auto* const vectors = reinterpret_cast<uint4*>(source->at);
    for (uint32_t i = lane_index(); i * sizeof(uint4) < source->bytes; i += kWarpThreads) {
      __stcg(vectors + i, scaled(__ldcg(vectors + i), move.arithmetic));
    }
  }
  __syncwarp();
}

class Walker {
 public:
  __device__ explicit Walker(const Batch<kBatchCapacity>& batch)
      : batch_(batch),
        works_(batch.works + blockIdx.y * batch.calls),
        rank_{batch.view, works_->rank},
        walk_(*reinterpret_cast<Walk*>(shared_memory_of_warp(batch.view.geometry))) {}

  // False if the rank has failed. Its loads are all in flight together.
  __device__ __forceinline__ bool start(uint64_t first_number) const {
    const State& state = rank_.state();
    const uint32_t poison = rank_.poison();
    if (lane_index() == 0) {
      walk_.move.view = &batch_.view;
      walk_.move.rank = rank_.index;
      walk_.move.scratch = rank_.scratch_of_warp();
      walk_.has_counted = false;
      walk_.cursor = batch_.pass > 0 ? state.walk_cursors[warp_index()] : WalkCursor{};
      if (batch_.view.spans_hosts) {
        walk_.page = state.network.page;
        walk_.network_slots = state.network.slots;
      }
    }
    for_each_peer([&](int peer) {
      const QueueCounts counts = state.queue_counts[warp_index() * rank_.ranks() + peer];
      queues()[peer] = {counts.sent, counts.received, load_relaxed(inbound_queue(peer).freed)};
    });
    if (lane_index() == 0) walk_.first_number = first_number;
    __syncwarp();
    return !any_in_warp(poison != 0);
  }

  __device__ uint64_t first_number() const { return walk_.first_number; }
  __device__ int next_call() const { return int(walk_.cursor.call); }
  __device__ void skip_to(int call) const { set_cursor({uint32_t(call), 0, 0}); }

  // Does the warp's part of the next call.
  __device__ __forceinline__ Outcome walk_call() const {
    const Work& work = works_[walk_.cursor.call];
    const uint64_t number = first_number() + walk_.cursor.call;
    const uint32_t warps = geometry().warps_for(work.protocol);
    const uint32_t used = uint32_t{work.channels} * work.warps;
    const uint32_t index = place_of_warp(geometry(), used, number, warps);
    Outcome outcome = Outcome::Done;
    if (index < used || index == warps - 1) {
      enter_call(work, number, index);
      // The last warp is idle unless the call is so large that one more trip does not matter. LL's
      // flags say nothing of the call, so what they bring must not leave the host unchecked.
      if (index == warps - 1 || (batch_.view.spans_hosts && work.protocol == Protocol::LL)) {
        outcome = await_headers(rank_, walk_.move.occasion, number, may_park(),
                                [&](int peer, bool parks) { note_parking(peer, parks); });
      }
      if (outcome == Outcome::Done && index < used) outcome = walk_slices();
    }
    if (outcome == Outcome::Done) skip_to(next_call() + 1);
    return outcome;
  }

  __device__ __forceinline__ void save() const {
    State& state = rank_.state();
    if (batch_.view.gated && lane_index() == 0) state.walk_cursors[warp_index()] = walk_.cursor;
    if (!walk_.has_counted) return;
    for_each_peer([&](int peer) {
      const QueueEntry& queue = queues()[peer];
      state.queue_counts[warp_index() * rank_.ranks() + peer] = {queue.sent, queue.received};
    });
  }

 private:
  // What a lane waits for before a move: that a word holds a value, or a count has reached it.
  struct Condition {
    const void* word = nullptr;
    uint64_t value = 0;
    SlotMirror* mirror = nullptr;  // Where the channel's first warp passes the news on.
  };

  __device__ const Geometry& geometry() const { return batch_.view.geometry; }
  __device__ const Work& work() const { return works_[walk_.cursor.call]; }
  __device__ bool may_park() const { return batch_.pass != batch_.last_pass; }
  __device__ QueueEntry* queues() const {
    return reinterpret_cast<QueueEntry*>(reinterpret_cast<std::byte*>(&walk_) +
                                         geometry().warp_shared_bytes) -
           rank_.ranks();
  }
  __device__ Queue& inbound_queue(int peer) const {
    return rank_.inbound<Queue>(peer, geometry().queues_at, warp_index());
  }
  __device__ Queue& outbound_queue(int peer) const {
    return rank_.outbound<Queue>(peer, geometry().queues_at, warp_index());
  }
  __device__ SlotTags& tags_of(uint32_t slot) const {
    return reinterpret_cast<SlotTags*>(walk_.page + 1)[slot];
  }
  __device__ SlotMirror& mirror_of(uint32_t slot) const {
    return reinterpret_cast<SlotMirror*>(rank_.own_memory() + geometry().mirrors_at)[slot];
  }
  template <typename Entry>
  __device__ Entry code_at(uint32_t index) const {
    const uint4 bits = reinterpret_cast<const uint4*>(walk_.code)[index];
    Entry entry;
    memcpy(&entry, &bits, sizeof entry);
    return entry;
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each_peer(Visit&& visit) const {
#pragma unroll 1
    for (auto peer = int(lane_index()); peer < rank_.ranks(); peer += kWarpThreads) visit(peer);
  }

  __device__ __forceinline__ void set_cursor(WalkCursor cursor) const {
    __syncwarp();
    if (lane_index() == 0) walk_.cursor = cursor;
    __syncwarp();
  }

  // Of the warp's piece within each part.
  __device__ size_t piece_offset(uint32_t slice) const {
    return size_t{slice} * walk_.slicing.slice_bytes() + walk_.seat * walk_.slicing.piece_bytes;
  }
  __device__ uint32_t number_in_call(const OperandCode& code) const {
    return walk_.cursor.slice * code.messages + code.message;
  }
  __device__ uint32_t warps_in_slice() const {
    const Slicing& slicing = walk_.slicing;
    const size_t left =
        slicing.bytes_left(walk_.channel, size_t{walk_.cursor.slice} * slicing.slice_bytes());
    if (left <= slicing.piece_bytes) return 1;
    return left >= slicing.slice_bytes() ? slicing.warps
                                         : (uint32_t(left) - 1) / slicing.piece_bytes + 1;
  }

  __device__ __forceinline__ void enter_call(const Work& work, uint64_t number,
                                             uint32_t index) const {
    const uint32_t seat = work.channels == 1 ? index : index / work.channels;
    const uint32_t channel = index - seat * work.channels;
    const std::byte* const code =
        rank_.own_memory() + geometry().plans_at + work.plan_at + (channel << work.plan_shift);
    // The other lanes bring the first moves into the cache.
    uint4 bits = reinterpret_cast<const uint4*>(code)[2 * lane_index()];
    bits.x = __shfl_sync(kAllLanes, bits.x, 0);
    if (lane_index() == 0) {
      const Collection collection(work);
      Move& move = walk_.move;
      move.occasion = collection.occasion(batch_.calls - 1 - next_call());
      move.arithmetic = collection.arithmetic(batch_.view.whole_ranks);
      move.protocol = work.protocol;
      move.tile_shift = uint8_t(tile_shift_of(work.piece_bytes, work.protocol));
      move.scales_input = collection.scales();
      walk_.code = code;
      walk_.tag = tag_of(batch_.view.salt, number, work.stamp);
      walk_.channel = channel;
      walk_.seat = seat;
      walk_.has_counted = true;
      memcpy(&walk_.head, &bits, sizeof walk_.head);
      walk_.slicing = {collection.segment_bytes, work.part_units * kPartUnit, walk_.head.parts,
                       work.warps, work.piece_bytes};
    }
    __syncwarp();
  }

  __device__ __forceinline__ void note_parking(int peer, bool parks) const {
    if (!parks || peer == kNoPeer) return;
    atomicOr(&Rank{batch_.view, batch_.works[0].rank}.state().awaited_peers, 1ULL << peer);
  }

  __device__ __forceinline__ Outcome walk_slices() const {
    // Data that keeps flowing makes no wait long enough to notice an abort.
    constexpr uint32_t kSlicesPerCheck = 8;
    if (walk_.head.end == 1) return Outcome::Done;
#pragma unroll 1
    while (walk_.slicing.has_work(walk_.channel, piece_offset(walk_.cursor.slice))) {
      bool is_bounced = false;
      if (const Outcome outcome = open_move(is_bounced); outcome != Outcome::Done) return outcome;
      if (!move_data(is_bounced)) return Outcome::Failed;
      close_move();
      WalkCursor cursor = walk_.cursor;
      cursor.move_at += 1 + walk_.operands;
      if (cursor.move_at + 1 == walk_.head.end) {
        cursor = {cursor.call, cursor.slice + 1, 0};
        if (cursor.slice % kSlicesPerCheck == 0 && any_in_warp(rank_.poison() != 0)) {
          return Outcome::Failed;
        }
      }
      set_cursor(cursor);
    }
    return Outcome::Done;
  }

  __device__ __forceinline__ Outcome open_move(bool& is_bounced) const {
    Move& move = walk_.move;
    const uint32_t at = 1 + walk_.cursor.move_at;
    const auto code = code_at<MoveCode>(at);
    auto own_code = code_at<OperandCode>(at + 1 + lane_index());
    if (lane_index() < kTilesInFlight) {
      move.bounced_sources[lane_index()] = move.bounced_targets[lane_index()] = nullptr;
    } else if (lane_index() == kTilesInFlight) {
      move.sources = code.sources;
      move.combines = code.combines;
      move.finish =
          code.completes && move.arithmetic.op == ReduceOp::Avg ? Finish::Divide : Finish::Keep;
      walk_.operands = code.operands;
    }
    __syncwarp();
#pragma unroll 1
    for (uint32_t first = 0; first < code.operands; first += kWarpThreads) {
      const uint32_t index = first + lane_index();
      if (first > 0) own_code = code_at<OperandCode>(at + 1 + index);
      Condition condition;
      if (index < code.operands) is_bounced |= locate(own_code, move.operands()[index], condition);
      if (const Outcome outcome = await(own_code, condition); outcome != Outcome::Done) {
        return outcome;
      }
    }
    is_bounced = any_in_warp(is_bounced);
    __syncwarp();
    return Outcome::Done;
  }

  // True if the operand is bounced.
  __device__ __forceinline__ bool locate(const OperandCode& code, Operand& entry,
                                         Condition& condition) const {
    const Slicing& slicing = walk_.slicing;
    const ByteRange range = slicing.range(walk_.channel, code.part,
                                          piece_offset(walk_.cursor.slice), slicing.piece_bytes);
    Operand operand{nullptr,
                    uint16_t(range.bytes),
                    Access::Plain,
                    code.first_target,
                    code.targets,
                    code.place,
                    uint8_t(code.index),
                    0,
                    0,
                    weight_of(walk_.move.arithmetic.op, code.halvings)};
    bool is_bounced = false;
    if (code.place == Place::FromPeer || code.place == Place::ToPeer) {
      condition = locate_in_queue(code, operand);
    } else if (code.place == Place::FromNetwork || code.place == Place::ToNetwork) {
      condition = locate_in_network(code, operand);
    } else {
      const bool is_input = code.place == Place::Input;
      std::byte* const buffer = is_input ? const_cast<std::byte*>(work().input) : work().output;
      is_bounced = place_user_operand(
          walk_.move, operand, buffer + code.index * slicing.segment_bytes + range.offset,
          code.step, code.targets != 0, is_input && walk_.move.scales_input);
      // A partial result is read again, so it must not pass through a cache of its own.
      if (!is_input && code.targets != 0) operand.access = Access::Plain;
    }
    entry = operand;
    return is_bounced;
  }

  __device__ __forceinline__ Condition locate_in_queue(const OperandCode& code,
                                                       Operand& operand) const {
    const int peer = operand.peer;
    const bool sends = operand.place == Place::ToPeer;
    const int owner = sends ? peer : rank_.index;
    const int writer = sends ? rank_.index : peer;
    const QueueEntry queue = queues()[peer];
    const uint32_t message = sends ? queue.sent : queue.received;
    const Protocol protocol = walk_.move.protocol;
    const uint32_t slot = rank_.slot_of_warp(owner, writer, message);
    operand.at = rank_.staging(owner, peer) + (protocol == Protocol::LL
                                                   ? geometry().low_slots_at + slot * kTileBytes
                                                   : slot * geometry().slot_bytes);
    // Only LL's tags count through all calls. The others are then the same for every peer.
    operand.tag =
        message_tag(protocol, walk_.tag, protocol == Protocol::LL ? message : number_in_call(code));
    if (protocol != Protocol::Simple) operand.access = Access::Flagged;
    if (sends) {
      if (has_reached(queue.freed, message - 1)) return {};
      return {&inbound_queue(peer).freed, message - 1};
    }
    if (protocol != Protocol::Simple) return {};
    return {&inbound_queue(peer).filled[message % 2], operand.tag};
  }

  __device__ __forceinline__ Condition locate_in_network(const OperandCode& code,
                                                         Operand& operand) const {
    const Slicing& slicing = walk_.slicing;
    const uint32_t message = number_in_call(code);
    const uint32_t slot = network_slot(walk_.channel, walk_.head.links, code.index, message);
    operand.at = walk_.network_slots + size_t{slot} * slicing.slice_bytes() +
                 walk_.seat * slicing.piece_bytes;
    operand.tag = walk_.tag + message;
    operand.network_slot = slot;
    Condition condition{&tags_of(slot).by_proxy, operand.tag};
    if (code.place == Place::ToNetwork) {
      condition.value -= 2;
      if (message < 2) condition = {&walk_.page->retired, first_number() + walk_.cursor.call};
    }
    if (warps_in_slice() > 1) condition.mirror = &mirror_of(slot);
    return condition;
  }

  // Names this pass's wait for one message, and is never 0. The message is part of the name because
  // a channel's first warp may already wait for the slot's next one.
  __device__ uint32_t wait_name(const OperandCode& code) const {
    return number_in_call(code) << 16 | uint32_t(batch_.pass + 1) << 8 | walk_.cursor.call;
  }

  // Each load pairs with the far end's store in close_move, or with the proxy's.
  __device__ __forceinline__ bool holds(const OperandCode& code, const Condition& condition,
                                        bool trusts_mirror) const {
    if (code.place == Place::ToPeer) {
      const uint32_t freed = load_acquire(*static_cast<const uint32_t*>(condition.word));
      queues()[code.index].freed = freed;
      return has_reached(freed, uint32_t(condition.value));
    }
    SlotMirror* const mirror = condition.mirror;
    const bool follows = mirror != nullptr && walk_.seat != 0;
    const void* const word = follows && trusts_mirror ? &mirror->seen : condition.word;
    const bool has_come = load_acquire(*static_cast<const uint64_t*>(word)) == condition.value;
    if (mirror == nullptr || follows) return has_come;
    if (has_come) {
      fence(false);
      store_relaxed(mirror->seen, condition.value);
    }
    if (batch_.view.gated) store_relaxed(mirror->missed_in, has_come ? 0 : wait_name(code));
    return has_come;
  }

  // A parked warp is woken only for what its proxy does after the pass has started. So before it
  // parks, either it or its channel's first warp must have missed this very message in this pass.
  __device__ __forceinline__ Outcome await(const OperandCode& code,
                                           const Condition& condition) const {
    const bool is_remote = code.place == Place::FromNetwork || code.place == Place::ToNetwork;
    const int peer = is_remote ? kNoPeer : code.index;
    bool is_ready = condition.word == nullptr;
#pragma unroll 1
    for (bool trusts_mirror = true;; trusts_mirror = false) {
      const Outcome outcome = wait_in_warp(
          may_park(), is_ready, [&] { return is_ready = holds(code, condition, trusts_mirror); },
          [&](bool parks) {
            note_parking(peer, parks);
            return should_give_up(rank_, walk_.move.occasion, peer);
          });
      if (outcome != Outcome::Parked || !trusts_mirror) return outcome;
      const bool is_unsure = !is_ready && condition.mirror != nullptr &&
                             load_relaxed(condition.mirror->missed_in) != wait_name(code);
      if (!any_in_warp(is_unsure)) return outcome;
    }
  }

  // False if a wait for flags failed.
  __device__ __forceinline__ bool move_data(bool is_bounced) const {
    Move& move = walk_.move;
    if (is_bounced) {
      bounce(move, true);
      if (move.scales_input) scale_input(move);
    }
    bool has_moved = false;
    if (move.combines) {
      has_moved = with_format(move.arithmetic.type,
                              [&]<typename Format>(Format) { return reduce_tiles<Format>(move); });
    } else {
      uint32_t tries = 0;
      do {
        has_moved = try_copy_tiles(move, is_bounced);
      } while (!has_moved && await_last_rows(move, tries += kTriesWithWholeTiles));
    }
    if (has_moved && is_bounced) bounce(move, false);
    __syncwarp();
    return has_moved;
  }

  // A slot that was read needs no fence: its data has been used by now.
  __device__ __forceinline__ void close_move() const {
#pragma unroll 1
    for (uint32_t index = lane_index(); index < walk_.operands; index += kWarpThreads) {
      const Operand& operand = walk_.move.operands()[index];
      const Place place = operand.place;
      if (place == Place::FromPeer) {
        store_relaxed(outbound_queue(operand.peer).freed, ++queues()[operand.peer].received);
      }
      const bool fills_plain_slot = place == Place::ToPeer && !operand.is_flagged();
      if (fills_plain_slot || place == Place::ToNetwork) fence(batch_.view.system_scope);
      if (place == Place::ToPeer) {
        const uint32_t message = queues()[operand.peer].sent++;
        if (fills_plain_slot) {
          store_relaxed(outbound_queue(operand.peer).filled[message % 2], operand.tag);
        }
      }
      if (place == Place::FromNetwork || place == Place::ToNetwork) hand_to_proxy(operand);
    }
    if (batch_.view.gated) note_progress(rank_);
  }

  __device__ __forceinline__ void hand_to_proxy(const Operand& operand) const {
    if (const uint32_t warps = warps_in_slice(); warps > 1) {
      if (atomicInc(&mirror_of(operand.network_slot).finished_warps, warps - 1) != warps - 1)
        return;
      fence(true);
    }
    store_relaxed(tags_of(operand.network_slot).by_kernel, operand.tag);
  }

  const Batch<kBatchCapacity>& batch_;
  const Work* works_;
  Rank rank_;
  Walk& walk_;
};

}  // namespace tutti::cuda

// A block that follows its proxy's orders. It waits for nothing else but flagged messages.
//
// On a time-sliced GPU the work takes several passes: once the whole launch has been idle for a
// moment it ends, and the stream waits at a gate until a proxy has more orders.
#pragma once

#include "cuda/device/collective.cuh"
#include "cuda/device/flagged.cuh"
#include "cuda/device/move.cuh"
#include "protocol/gpu_orders.h"

namespace tutti::cuda {

class Orders {
 public:
  struct Shared {
    uint64_t head[kOrderLines];
    uint32_t position;
    uint64_t current[kOrderLines];  // The head of the order that is being carried out.
  };

  // `operands` has room for the longest order.
  __device__ Orders(const Batch<kBatchCapacity>& batch, Shared& shared, std::byte** operands,
                    Plan& plan)
      : batch_(batch),
        work_(batch.works[blockIdx.y]),
        rank_{batch.view, work_.rank},
        shared_(shared),
        operands_(operands),
        plan_(plan) {}

  __device__ Next take_turn(uint32_t turn) {
    if (turn > 0) {
      pack(order_in(shared_.current));
      acknowledge();
    } else if (!start()) {
      return leave(true);
    }
    Line line{};
    if (const Found found = find_order(line); found != Found::Order) {
      return leave(found == Found::Abandoned);
    }
    Order order = order_in(shared_.head);
    take_order(order, line);
    if (order.kind == OrderKind::End) {
      acknowledge();
      return leave(true);
    }
    // The session has failed then, so the proxy passes nothing on.
    if (!unpack(order)) order.bytes = order.packs = 0;
    plan(order);
    return Next::Move;
  }

 private:
  enum class Found { Order, Nothing, Abandoned };

  // One read over the bus brings a whole order of up to six operands.
  static constexpr uint32_t kPolledLines = 8;
  static constexpr uint32_t kLookout = 32;  // The thread that decides when to stop polling.
  static constexpr uint32_t kPollsPerLook = 64;
  // Enough for the proxy to answer, and well under a context switch.
  static constexpr uint64_t kIdleNanoseconds = 30'000;

  __device__ static Order order_in(const uint64_t* head) {
    Order order;
    memcpy(&order, head, sizeof order);
    return order;
  }

  __device__ bool has_passes() const { return batch_.rounds > 0; }
  __device__ Rank lead() const { return {batch_.view, batch_.works[0].rank}; }
  __device__ RelayState& own_state() const { return rank_.state().relay; }
  __device__ RelayState& launch_state() const { return lead().state().relay; }
  __device__ Desk& desk() const { return *rank_.in_mailbox<Desk>(rank_.index, 0); }
  __device__ uint32_t ring_lines() const { return batch_.view.geometry.lines_per_slot; }

  __device__ Line load(uint32_t index) const {
    const Line* ring = rank_.in_mailbox<Line>(rank_.index, batch_.view.geometry.lines_at);
    return load_line(ring + blockIdx.x * ring_lines() +
                     ((shared_.position + index) & (ring_lines() - 1)));
  }
  __device__ bool is_fresh(const Line& line, uint32_t index) const {
    return line.has(flag_at(shared_.position + index, ring_lines()));
  }

  __device__ bool start() {
    const bool has_work = blockIdx.x < work_.blocks &&
                          (batch_.step == 0 || load_relaxed(own_state().ended[blockIdx.x]) == 0);
    if (threadIdx.x == 0) {
      if (batch_.step == 0 && blockIdx.x == 0) store_relaxed(desk().ticket, work_.ticket);
      shared_.position = load_relaxed(own_state().positions[blockIdx.x]);
      if (has_passes()) store_relaxed(launch_state().last_busy, nanoseconds());
    }
    __syncthreads();
    return has_work;
  }

  __device__ bool launch_is_idle() const {
    const RelayState& state = launch_state();
    return batch_.step < batch_.rounds && load_relaxed(state.busy_blocks) == 0 &&
           nanoseconds() > load_relaxed(state.last_busy) + kIdleNanoseconds;
  }

  __device__ Found find_order(Line& line) {
    for (uint32_t polls = 0;; ++polls) {
      bool missing = false;
      bool abandoned = false;
      if (threadIdx.x < kPolledLines) line = load(threadIdx.x);
      if (threadIdx.x < kOrderLines) {
        shared_.head[threadIdx.x] = line.value();
        missing = !is_fresh(line, threadIdx.x);
      }
      if (threadIdx.x == kLookout && polls % kPollsPerLook == 0) {
        abandoned = load_relaxed(desk().blocks[blockIdx.x].abandoned) != 0;
      }
      if (__syncthreads_or(int(missing || abandoned)) == 0) return Found::Order;
      if (__syncthreads_or(int(abandoned)) != 0) return Found::Abandoned;
      const bool parks = threadIdx.x == kLookout && launch_is_idle();
      if (__syncthreads_or(int(parks)) != 0) return Found::Nothing;
    }
  }

  // The proxy writes an order's head last, so no operand is long in coming.
  __device__ void take_order(const Order& order, Line line) {
    const uint32_t lines = kOrderLines + order.operands();
    for (uint32_t index = threadIdx.x; index < lines; index += kBlockThreads) {
      if (index >= kPolledLines) line = load(index);
      while (!is_fresh(line, index)) line = load(index);
      if (index < kOrderLines) continue;
      operands_[index - kOrderLines] = reinterpret_cast<std::byte*>(line.value());
    }
    if (threadIdx.x == 0) {
      if (has_passes()) atomicAdd(&launch_state().busy_blocks, 1);
      fence(true);  // Whatever the proxy saw arrive before it wrote the order is visible now.
    }
    __syncthreads();
    if (threadIdx.x == 0) shared_.position += lines;
  }

  __device__ bool unpack(const Order& order) const {
    if (order.unpacks == 0) return true;
    const auto gives_up = [&] { return load_relaxed(rank_.board().failed) != 0; };
    bool has_all = true;
    for (uint32_t at = order.unpacks_at(); at < order.packs_at(); at += 2) {
      has_all &=
          unpack_message(order.protocol, reinterpret_cast<Line*>(operands_[at]),
                         reinterpret_cast<uint64_t*>(operands_[at + 1]), order.bytes, gives_up);
    }
    return __syncthreads_and(int(has_all)) != 0;
  }

  __device__ void pack(const Order& order) const {
    if (order.packs == 0) return;
    const auto* plain = reinterpret_cast<uint64_t*>(operands_[order.factor_at() - 1]);
    for (uint32_t at = order.packs_at(); at < order.operands(); ++at) {
      pack_message(order.protocol, plain, reinterpret_cast<Line*>(operands_[at]), order.bytes);
    }
    __syncthreads();
  }

  __device__ void plan(const Order& order) const {
    if (order.kind == OrderKind::Spoil) fill_with_nan(operands_[0], order.bytes, 1, 0);
    if (threadIdx.x != 0) return;
    memcpy(shared_.current, &order, sizeof order);
    plan_.job_count = order.kind == OrderKind::Spoil ? 0 : 1;
    if (plan_.job_count == 0) return;
    Finish finish = order.kind == OrderKind::Average ? Finish::Divide : Finish::Keep;
    uint64_t factor = 0;
    if (order.scales()) {
      finish = Finish::Scale;
      factor = uintptr_t(operands_[order.factor_at()]);
      if (order.kind == OrderKind::ScaleByAddress) factor = read_element(factor, order.type);
    }
    plan_.arithmetic = {order.type, order.op, int(order.divisor), factor};
    plan_.share = {0, 1, nullptr, nullptr};
    plan_.jobs[0] = Job::of(
        {{operands_, order.sources, 0}, {operands_ + order.sources, order.targets, 0}, order.bytes},
        finish);
  }

  __device__ void acknowledge() const {
    if (threadIdx.x != 0) return;
    fence(true);
    store_relaxed(desk().blocks[blockIdx.x].position, shared_.position);
    if (!has_passes()) return;
    store_relaxed(launch_state().last_busy, nanoseconds());
    atomicAdd(&launch_state().busy_blocks, ~0U);
  }

  // The launch's last block closes the gate unless all have ended. A proxy opens it again whenever
  // it finds it closed on unfinished orders.
  __device__ Next leave(bool ended) const {
    if (threadIdx.x != 0) return Next::Leave;
    own_state().positions[blockIdx.x] = shared_.position;
    if (!has_passes()) return Next::Leave;
    own_state().ended[blockIdx.x] = uint32_t(ended);
    if (!ended) atomicOr(&launch_state().has_parked, 1);
    if (!finishes_launch(lead())) return Next::Leave;
    store_relaxed(lead().board().gates[kRoundGate].open,
                  atomicExch(&launch_state().has_parked, 0) == 0);
    return Next::Leave;
  }

  const Batch<kBatchCapacity>& batch_;
  const Work& work_;
  Rank rank_;
  Shared& shared_;
  std::byte** operands_;
  Plan& plan_;
};

}  // namespace tutti::cuda

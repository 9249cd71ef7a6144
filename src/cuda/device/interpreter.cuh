// Runs a schedule through the staging slots. Each channel takes a stripe of every part, and each
// turn is one phase of one slice of that stripe.
//
// With LL and LL128 messages travel in flagged slots, and the rank's plain slots hold them
// unpacked. No peer writes to those meanwhile, as every call opens with a meeting of all ranks.
#pragma once

#include "cuda/device/collective.cuh"
#include "cuda/device/flagged.cuh"
#include "cuda/device/move.cuh"
#include "schedule/schedule.h"

namespace tutti::cuda {

class Interpreter {
 public:
  static constexpr uint32_t kCopiedProgramWords = kBlockThreads;

  struct Shared {
    std::byte* operands[kMaxPhaseOperands];
    std::byte* unscaled[kMaxPhaseSteps];
    uint32_t counts[2][kMaxRanks];  // Messages received from each peer, and sent to it.
    size_t part_bytes, stripe_bytes;
    // A program that fits is read from here, as each wait empties L1.
    const std::byte* code;
    uint64_t code_copy[kCopiedProgramWords];
  };

  __device__ Interpreter(const Rank& rank, const Work& work, Shared& shared, Plan& plan)
      : rank_(rank), collection_(work), shared_(shared), plan_(plan) {}

  __device__ Next take_turn(uint32_t turn) {
    if (turn == 0) start();
    code_ = shared_.code;
    const uint32_t phases = program().phases;
    if (phases == 0) return Next::Leave;
    if (turn > 0) {
      const PhaseCode& previous = phase_at((turn - 1) % phases);
      slice_at_ = (turn - 1) / phases * slice_bytes();
      if (is_flagged()) pack(previous);
      signal(previous);
    }
    slice_at_ = turn / phases * slice_bytes();
    if (slice_at_ < shared_.stripe_bytes) return prepare(phase_at(turn % phases));
    if (tends_queue()) saved_count() = count();
    return Next::Leave;
  }

 private:
  // The first kMaxRanks threads each tend the queue from one peer, and the next the queue to one.
  __device__ static int peer() { return int(threadIdx.x % kMaxRanks); }
  __device__ static bool sends() { return threadIdx.x >= kMaxRanks; }
  __device__ bool tends_queue() const {
    return threadIdx.x < 2 * kMaxRanks && peer() < rank_.ranks();
  }
  __device__ bool tends_queue_in(const PhaseCode& phase) const {
    return tends_queue() && ((sends() ? phase.sends : phase.receives) >> peer() & 1) != 0;
  }
  __device__ uint32_t& count() const { return shared_.counts[int(sends())][peer()]; }
  __device__ uint32_t& saved_count() const {
    return (sends() ? rank_.state().sent : rank_.state().received)[queue_index(peer())];
  }

  __device__ const ProgramCode& program() const {
    return *reinterpret_cast<const ProgramCode*>(code_);
  }
  __device__ const PhaseCode& phase_at(uint32_t index) const {
    return reinterpret_cast<const PhaseCode*>(code_ + sizeof(ProgramCode))[index];
  }
  __device__ size_t slot_bytes() const { return rank_.view.geometry.slot_bytes; }
  __device__ int queue_index(int other) const { return int(blockIdx.x) * rank_.ranks() + other; }
  __device__ Queue& queue(int owner, int other) const {
    return rank_.in_mailbox<Queue>(owner, rank_.view.geometry.queues_at)[queue_index(other)];
  }
  __device__ std::byte* slot(int owner, int from, uint32_t message) const {
    return rank_.staging_between(owner, from) + slot_index(from, message) * slot_bytes();
  }
  __device__ Line* flagged_slot(int owner, int from, uint32_t message) const {
    const Geometry& geometry = rank_.view.geometry;
    return reinterpret_cast<Line*>(rank_.staging_between(owner, from) + geometry.flagged_at +
                                   slot_index(from, message) * geometry.flagged_slot_bytes);
  }
  __device__ uint32_t slot_index(int from, uint32_t message) const {
    return queue_index(from) * kQueueDepth + message % kQueueDepth;
  }

  __device__ Protocol protocol() const { return collection_.work.protocol; }
  __device__ bool is_flagged() const { return protocol() != Protocol::Simple; }
  __device__ size_t slice_bytes() const {
    if (!is_flagged()) return slot_bytes();
    const size_t bytes = rank_.view.geometry.flagged_slot_bytes;
    return (protocol() == Protocol::LL ? bytes / 2 : bytes / 16 * WideLines::kWords) / 128 * 128;
  }
  __device__ const OperandCode& operand_of(const PhaseCode& phase, uint32_t index) const {
    const auto* operands = reinterpret_cast<const OperandCode*>(code_ + program().operands_at);
    return operands[phase.first_operand + index];
  }

  // Where the current slice of a part lies in its segment.
  __device__ ByteRange slice_of(uint32_t part) const {
    const size_t part_at = part * shared_.part_bytes;
    const size_t stripe_at = part_at + blockIdx.x * shared_.stripe_bytes;
    const size_t start = stripe_at + slice_at_;
    const size_t end = min(min(start + slice_bytes(), stripe_at + shared_.stripe_bytes),
                           min(part_at + shared_.part_bytes, collection_.segment_bytes));
    return {start, end > start ? end - start : 0};
  }

  __device__ std::byte* locate(const OperandCode& operand) const {
    using Place = OperandCode::Place;
    const int index = operand.index;
    if (is_flagged() && (operand.place == Place::FromPeer || operand.place == Place::ToPeer)) {
      return slot(rank_.index, index, uint32_t(operand.place == Place::ToPeer));
    }
    if (operand.place == Place::FromPeer) return slot(rank_.index, index, shared_.counts[0][index]);
    if (operand.place == Place::ToPeer) return slot(index, rank_.index, shared_.counts[1][index]);
    const Work& work = collection_.work;
    return (operand.place == Place::Input ? const_cast<std::byte*>(work.input) : work.output) +
           index * collection_.segment_bytes + slice_of(operand.part).offset;
  }

  __device__ void start() {
    if (tends_queue()) count() = saved_count();
    const Work& work = collection_.work;
    code_ = rank_.state().programs + work.program_at;
    const uint32_t stride = program().stride;
    code_ += blockIdx.x % work.programs * stride;
    const bool fits = stride <= sizeof shared_.code_copy;
    if (fits && threadIdx.x * sizeof(uint64_t) < stride) {
      shared_.code_copy[threadIdx.x] = reinterpret_cast<const uint64_t*>(code_)[threadIdx.x];
    }
    if (threadIdx.x == kBlockThreads - 1) {
      shared_.code = fits ? reinterpret_cast<const std::byte*>(shared_.code_copy) : code_;
      shared_.part_bytes = part_of(collection_.segment_bytes, program().parts, 0).bytes;
      shared_.stripe_bytes = round_up(divide_up(shared_.part_bytes, gridDim.x), 128);
      plan_.arithmetic = collection_.arithmetic(rank_.ranks());
      plan_.share = {0, 1, nullptr, nullptr};
    }
    __syncthreads();
  }

  // Both follow the counting of the phase's messages.
  __device__ void pack(const PhaseCode& phase) const {
    for (uint32_t index = 0; index < phase.operands; ++index) {
      const OperandCode operand = operand_of(phase, index);
      if (operand.place != OperandCode::Place::ToPeer) continue;
      pack_message(protocol(), reinterpret_cast<uint64_t*>(locate(operand)),
                   flagged_slot(operand.index, rank_.index, shared_.counts[1][operand.index] - 1),
                   slice_of(operand.part).bytes);
    }
  }

  __device__ bool unpack(const PhaseCode& phase) const {
    __syncthreads();
    bool has_all = true;
    for (uint32_t index = 0; index < phase.operands; ++index) {
      const OperandCode operand = operand_of(phase, index);
      if (operand.place != OperandCode::Place::FromPeer) continue;
      has_all &= unpack_message(
          protocol(),
          flagged_slot(rank_.index, operand.index, shared_.counts[0][operand.index] - 1),
          reinterpret_cast<uint64_t*>(locate(operand)), slice_of(operand.part).bytes,
          [&] { return should_give_up(rank_, collection_.occasion(), operand.index); });
    }
    return __syncthreads_and(int(has_all)) != 0;
  }

  __device__ void signal(const PhaseCode& phase) const {
    if (!tends_queue_in(phase)) return;
    if (!sends() || !is_flagged()) fence(rank_.view.system_scope);
    Queue& theirs = queue(peer(), rank_.index);
    store_relaxed(sends() ? theirs.posted : theirs.freed, count());
  }

  __device__ Next prepare(const PhaseCode& phase) {
    if (threadIdx.x < phase.operands) {
      shared_.operands[threadIdx.x] = locate(operand_of(phase, threadIdx.x));
    }
    // Data that keeps flowing makes no wait long enough to notice an abort.
    bool ready = threadIdx.x != kBlockThreads - 1 || rank_.poison() == 0;
    if (tends_queue_in(phase) && (sends() || !is_flagged())) {
      const Queue& mine = queue(rank_.index, peer());
      // Pairs with the peer's signal: its message is whole, or its reads of the slot are over.
      const uint32_t& counter = sends() ? mine.freed : mine.posted;
      const uint32_t goal = count() + 1 - (sends() ? kQueueDepth : 0);
      ready = wait_for(rank_, collection_.occasion(), peer(), [&] {
        return has_reached(load_acquire(counter, rank_.view.system_scope), goal);
      });
    }
    if (__syncthreads_and(int(ready)) == 0) return Next::Fail;
    if (tends_queue_in(phase)) ++count();
    if (is_flagged() && !unpack(phase)) return Next::Fail;
    if (threadIdx.x == 0) plan_.job_count = phase.steps * jobs_per_step();
    if (threadIdx.x < phase.steps) {
      const auto* steps = reinterpret_cast<const StepCode*>(code_ + program().steps_at);
      plan_step(steps[phase.first_step + threadIdx.x]);
    }
    return Next::Move;
  }

  __device__ int jobs_per_step() const { return collection_.scales() ? 2 : 1; }

  __device__ void plan_step(const StepCode& step) const {
    std::byte** operands = shared_.operands + step.first_operand;
    const size_t bytes = slice_of(step.part).bytes;
    Job* job = plan_.jobs + threadIdx.x * jobs_per_step();
    Finish finish = step.completes ? collection_.completing() : Finish::Keep;
    if (collection_.scales()) {
      job->fan.bytes = 0;
      if (step.input_source >= 0 && step.sources == 1) {
        finish = Finish::Scale;
      } else if (step.input_source >= 0) {
        // The rank's queue to itself is otherwise idle, so the scaled input goes there.
        std::byte*& unscaled = shared_.unscaled[threadIdx.x];
        std::byte*& scaled = operands[step.input_source];
        unscaled = scaled;
        scaled = slot(rank_.index, rank_.index, 0);
        *job = Job::of({{&unscaled, 1, 0}, {&scaled, 1, 0}, bytes}, Finish::Scale);
        job->runs_alone = true;
      }
      ++job;
    }
    *job = Job::of({{operands, step.sources, 0}, {operands + step.sources, step.targets, 0}, bytes},
                   finish);
  }

  Rank rank_;
  Collection collection_;
  Shared& shared_;
  Plan& plan_;
  const std::byte* code_ = nullptr;
  size_t slice_at_ = 0;
};

}  // namespace tutti::cuda

// Each scenario takes a protocol's steps in the kernel's order. It is compiled with no access
// control, to reach the steps of a walk.
#include "virtual_gpu/device/builtins.h"
#include "virtual_gpu/model/model.h"

#define __noinline__

#include "cuda/device/channel.cuh"
#include "cuda/device/failure.cuh"
#include "cuda/device/in_place.cuh"
#include "cuda/device/unrolled_queues.cuh"
#include "cuda/device/walker.cuh"

namespace tutti::cuda {

constexpr uint32_t kSharedBytesOfWarp = 1024;
thread_local uint4 shared_memory_of_warps[2 * kSharedBytesOfWarp / sizeof(uint4)];

namespace {

using model::act_as;
using model::expect;

struct Memory {
  State states[2];
  alignas(128) std::byte mailboxes[2][32 << 10];
  alignas(128) std::byte staging[2][4 * kTileBytes];
  Board board;
  uint64_t inputs[2], outputs[2];
  uint32_t program_knows;
} memory;

const View view{.states = reinterpret_cast<std::byte*>(memory.states),
                .mailboxes = memory.mailboxes[0],
                .staging = memory.staging[0],
                .board = &memory.board,
                .geometry = {.ranks = 2,
                             .blocks = 1,
                             .warp_shared_bytes = kSharedBytesOfWarp,
                             .mailbox_bytes = sizeof memory.mailboxes[0],
                             .finished_at = kLoansAt + 8,
                             .queues_at = 256,
                             .headers_at = 8192,
                             .stamps_at = 2048,
                             .lines_at = 1024,
                             .ring_lines = 4,
                             .staging_bytes = sizeof memory.staging[0],
                             .slot_bytes = kTileBytes,
                             .low_slots_at = 2 * kTileBytes,
                             .state_bytes = sizeof(State)}};

// It differs from every other in both halves.
uint64_t value_of(int rank, uint32_t message) { return (2 * message + rank + 1) * 0x100000001U; }

// CUDA orders a kernel with the work before and after it in its stream.
void pass_kernel_boundary() { fence(true); }

// The ring has four lines, and the first calls clear theirs. Rank 0 launches two trips of two
// calls at a time, and rank 1 single calls.
void exchange_lines(int actor) {
  if (actor == model::kCpu) return;
  act_as(0, 1);
  const int peer = 1 - actor;
  const int calls = actor == 0 ? 4 : 1;
  const int per_trip = actor == 0 ? 2 : 1;
  for (uint32_t first = 0; first < 8; first += calls) {
    Work works[4]{};
    for (uint32_t call = 0; call < 4; ++call) {
      works[call] = {.stamp = Stamp{first + call}, .end_line = call + 1};
    }
    OneShotChannel<true> channel({view, actor}, works, calls);
    channel.open();
    for (Trip trip{0, per_trip}; trip.first < calls; trip = {trip.end, trip.end + per_trip}) {
      for (int call = trip.first; call < trip.end; ++call) {
        store_line(channel.line_to(peer, call, 0),
                   Line::of(value_of(actor, first + call), channel.flag(call)));
        channel.send_stamp(peer, call);
      }
      for (int call = trip.first; call < trip.end; ++call) {
        expect(channel.wait_for_stamp(peer, call));
        const Line* const place = channel.line_from(peer, call, 0);
        Line line{};
        while (!(line = load_line(place)).has(channel.flag(call))) continue;
        expect(line.value() == value_of(peer, first + call));
      }
      channel.close(trip);
    }
  }
}

// Rank 0 sends more messages than the queue has slots.
template <Protocol kProtocol>
void pass_slots(int actor) {
  if (actor == model::kCpu) return;
  // Each rank gets shared memory of its own, and with no blocks both are warp 0.
  act_as(actor * kWarpThreads, 2 * kWarpThreads, 0);
  Batch<kBatchCapacity> batch{.view = view};
  batch.works[0].rank = uint8_t(actor);
  const Walker walker(batch);
  const auto peer = uint8_t(1 - actor);
  walker.walk_.move.protocol = kProtocol;
  walker.walk_.tag = tag_of(0, 0, {});
  walker.walk_.operands = 1;
  walker.queues()[peer] = {};
  const OperandCode code{
      .index = peer, .messages = 1, .place = actor == 0 ? Place::ToPeer : Place::FromPeer};
  for (uint32_t message = 1; message <= 5; ++message) {
    Operand& slot = *walker.walk_.move.operands();
    slot = {.place = code.place, .peer = peer};
    walker.walk_.cursor.slice = message;
    expect(walker.await(code, walker.locate_in_queue(code, slot)) == Outcome::Done);
    Line* const place = reinterpret_cast<Line*>(slot.at);
    Line line = Line::of(value_of(0, message), uint32_t(slot.tag));
    if (actor == 0) {
      store_line(place, line);
    } else {
      do {
        line = load_line(place);
      } while (kProtocol != Protocol::Simple && !line.has(uint32_t(slot.tag)));
    }
    expect(line.value() == value_of(0, message));
    walker.close_move();
  }
}

// The same with the unrolled kernel's queues. A rank's thread is the lane of its peer.
void pass_unrolled_slots(int actor) {
  if (actor == model::kCpu) return;
  const uint32_t peers = 1U << (1 - actor);
  act_as(1 - actor, kWarpThreads, 0);
  const Work work{.protocol = Protocol::Simple};
  QueueCounts counts{};
  const UnrolledQueues queues({view, actor}, work, 0, counts);
  for (uint32_t message = 1; message <= 5; ++message) {
    const uint32_t slot = actor == 0 ? queues.slot_to_peer(0) : queues.slot_from_peer(0);
    Line* const place = reinterpret_cast<Line*>(view.staging + slot);
    if (actor == 0) {
      expect(queues.await_room(peers, queues.load_freed()));
      store_line(place, Line::of(value_of(0, message), 0));
      queues.end_sending(peers, message);
    } else {
      expect(queues.await_messages(peers, 0, message));
      expect(load_line(place).value() == value_of(0, message));
      queues.end_receiving(peers, 1);
    }
  }
}

// False if the rank has failed.
bool work_in_place(const Rank& rank, const Work& work) {
  const int peer = 1 - rank.index;
  // This thread both reads the stamp from the peer and takes the loan from it.
  act_as(peer * kHeaderLines, peer * kHeaderLines + 1 + peer);
  InPlace::Shared shared{.end = 1};  // As the first thread leaves it.
  const InPlace in_place(rank, &work, 1, shared);
  if (in_place.open(0, 0) != 1) return false;
  __stcg(&memory.outputs[peer], __ldcg(&memory.inputs[peer]));
  return in_place.give_back() && in_place.await_peers(1);
}

// A rank's buffers are its own before its kernel and after it, even if the kernel fails just as the
// peer borrows them.
template <bool kSecondRankFails>
void lend_buffers(int actor) {
  if (actor == model::kCpu) {
    for (const int rank : {0, 1}) store_relaxed(memory.board.ranks[rank].verdict, Verdict::Release);
    return;
  }
  const Rank rank{view, actor};
  const Work work{.input_region = kSameAddress, .output_region = kSameAddress};
  __stcg(&memory.inputs[actor], value_of(actor, 0));
  __stcg(&memory.outputs[actor], 0);
  pass_kernel_boundary();
  send_headers(rank, &work, 1, 0, kStampLine, kHeaderLines);
  const bool has_worked = !(kSecondRankFails && actor == 1) && work_in_place(rank, work);
  expect(has_worked != kSecondRankFails);
  act_as(0, 1);
  if (!has_worked && fail_block(rank)) __stcg(&memory.outputs[actor], ~uint64_t{0});
  pass_kernel_boundary();
  if (has_worked) expect(__ldcg(&memory.outputs[actor]) == value_of(actor, 0));
  __stcg(&memory.inputs[actor], 0);
  __stcg(&memory.outputs[actor], 0);
}

// The CPU's part here follows that of the executor's Watch.
void answer_a_failure() {
  int rank = 0;
  while (load_acquire(memory.board.ranks[rank].failed) == 0) rank = 1 - rank;
  const MismatchNote& note = memory.board.ranks[rank].mismatch;
  expect(load_relaxed(note.written) != 0 && load_relaxed(note.stamp) == Stamp(rank + 1) &&
         load_relaxed(note.peer_stamp) == Stamp(2 - rank));
  __stcg(&memory.program_knows, 1);
  fence(true);
  for (const int each : {0, 1}) store_relaxed(memory.board.ranks[each].verdict, Verdict::Release);
}

// The ranks make different calls. Both must give up, the CPU must find the whole reason, and
// neither stream may go on before the program knows.
void abort_on_mismatch(int actor) {
  if (actor == model::kCpu) return answer_a_failure();
  act_as(0, 1);
  const Rank rank{view, actor};
  const Work work{.stamp = Stamp(actor + 1)};
  OneShotChannel<true> channel(rank, &work, 1);
  channel.open();
  channel.send_stamp(1 - actor, 0);
  expect(!channel.wait_for_stamp(1 - actor, 0));
  fail_block(rank);
  pass_kernel_boundary();
  expect(__ldcg(&memory.program_knows) == 1);
}

}  // namespace
}  // namespace tutti::cuda

namespace model {

using namespace tutti;
using namespace tutti::cuda;

void reset_memory() {
  for (State& state : memory.states) state.exchanges[0] = {kWipePeriod - 6, 0};
  memory.program_knows = 0;
}

const std::vector<Scenario>& scenarios() {
  using enum Flaw;
  static const std::vector<Scenario> all{
      {"Flags in one-shot lines", exchange_lines, 20000, {TornWords}},
      {"Slots with a fence and a flag", pass_slots<Protocol::Simple>, 20000, {NoFences, NoAcquire}},
      {"Slots with flags in their lines", pass_slots<Protocol::LL>, 20000, {TornWords}},
      {"Slots of an unrolled plan", pass_unrolled_slots, 20000, {NoFences, NoAcquire}},
      {"Loans", lend_buffers<false>, 20000, {NoFences, NoAcquire}},
      {"Loans that are recalled", lend_buffers<true>, 10000, {NoFullFences, NoAcquire}},
      {"An abort after a mismatch", abort_on_mismatch, 3000, {NoFences, NoAcquire}}};
  return all;
}

}  // namespace model

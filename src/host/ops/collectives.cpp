#include "host/ops/collectives.h"

#include <algorithm>

#include "control/setup/survey.h"
#include "host/buffers.h"

namespace tutti::host {
namespace {

// The cost model assumes a core per rank, and knows nothing of how buffers are reached, or of what
// the interpreter costs.
Settings with_one_shot_default(Settings settings, const Context& context) {
  if (settings.one_shot_bytes || context.remote) return settings;
  if (context.ranks == 2 && !context.shares_process_with(1 - context.rank)) {
    settings.one_shot_bytes = context.terms.geometry.payload_bytes;
  } else if (context.is_crowded()) {
    settings.one_shot_bytes = kCrowdedOneShotBytes / size_t(context.ranks);
  } else if (context.ranks > 2) {
    settings.one_shot_bytes = kOneShotBytes / size_t(context.ranks);
  } else if (context.ranks == 2) {
    settings.one_shot_bytes = kThreadPairOneShotBytes;
  }
  return settings;
}

Fabric fabric_of(const Context& context) {
  const Geometry& geometry = context.terms.geometry;
  Fabric fabric{Medium::CpuMemory, context.layout, geometry.payload_bytes};
  fabric.crowding = context.terms.worst_crowding;
  fabric.keeps_lines_whole = true;  // A release store ends each line.
  fabric.most_channels = int(geometry.channels);
  fabric.most_chunk_bytes = geometry.collective_slot_bytes;
  if (!context.remote) return fabric;
  fabric.network = context.remote->costs();
  fabric.most_bytes_of_all_chunks =
      geometry.any_rank_has_company
          ? fabric.most_chunk_bytes
          : context.remote->staging().bytes.size() / kNetworkBuffersPerPeer;
  return fabric;
}

// Whether an AllReduce's conversions take too long to repeat on every rank.
bool converts_too_much(const Context& context, DataType type, size_t bytes) noexcept {
  const size_t all_bytes = bytes * size_t(context.ranks);
  if (all_bytes <= kSlowNarrowOneShotBytes || !is_float(type) || width_of(type) >= sizeof(float)) {
    return false;
  }
  if (width_of(type) == 2) return all_bytes > kNarrowOneShotBytes;
  return !context.is_crowded() || all_bytes > kCrowdedSlowNarrowOneShotBytes;
}

constexpr Choice kPlainDirect{Algorithm::Direct, Protocol::Simple, 1, SIZE_MAX};

}  // namespace

Collectives::Collectives(Context& context, PeerMemory& peer_memory, const Settings& settings)
    : context_(context),
      peer_memory_(peer_memory),
      tuner_(agree_on_tuner(context.whole, fabric_of(context),
                            with_one_shot_default(settings, context))),
      board_(context),
      one_shot_(context, board_),
      channels_(context, peer_memory),
      offers_(size_t(context.ranks)),
      chooses_freely_(!context.remote && !settings.one_shot_bytes && settings.algorithms.empty() &&
                      settings.protocols.empty()),
      roots_use_board_(chooses_freely_ && (!peer_memory.is_one_process() || context.is_crowded())) {
}

const Choice& Collectives::choose(const Call& call, size_t bytes) const noexcept {
  const bool shares_the_arithmetic = call.kind == Collective::AllReduce && chooses_freely_ &&
                                     converts_too_much(context_, call.type, bytes);
  return shares_the_arithmetic ? kPlainDirect : tuner_.plan(class_of(call), bytes);
}

std::optional<Algorithm> Collectives::algorithm_for(const Call& call) const noexcept {
  if (is_point_to_point(call.kind) || context_.all_ranks == 1) return std::nullopt;
  return ends_on_board(call, {call, call.kind, context_.ranks})
             ? Algorithm::OneShot
             : choose(call, call.segment_bytes()).algorithm;
}

void Collectives::close() noexcept {
  stage_ = Stage::Opening;
  // Pairs with finished_ranks' acquire: this rank has finished with the call's payloads.
  context_.segment.state(context_.rank).completed.store(board_.posted(), std::memory_order_release);
}

Progress Collectives::advance(const Call& call) {
  const Progress progress = take_turn(call);
  if (progress == Progress::Done) close();
  return progress;
}

Progress Collectives::take_turn(const Call& call) {
  switch (stage_) {
    case Stage::Opening:
      return open(call);
    case Stage::OneShot:
      return one_shot_.get(call, {call, call.kind, context_.ranks}) ? Progress::Done
                                                                    : Progress::Blocked;
    default:
      return take_bulk_turn(call);
  }
}

// Blocked if the call does not end on the board, or the board is full.
Progress Collectives::open_one_shot(const Call& call, Collective kind, Stamp stamp) noexcept {
  const OneShot::Shape shape(call, kind, context_.ranks);
  if (!ends_on_board(call, shape) || !board_.has_room(shape.payload_bytes))
    return Progress::Blocked;
  stage_ = Stage::OneShot;
  const bool is_done = one_shot_.give(call, shape, stamp);
  context_.bells.ring();
  return is_done || one_shot_.get(call, shape) ? Progress::Done : Progress::Moved;
}

bool Collectives::ends_on_board(const Call& call, const OneShot::Shape& shape) const noexcept {
  const Pattern pattern = shape.pattern;
  const bool runs_ahead = roots_use_board_ && (pattern.root_gives || pattern.root_gets) &&
                          (!pattern.reduces || context_.is_crowded());
  return !context_.remote && context_.ranks > 1 &&
         shape.input_bytes <= context_.terms.geometry.payload_bytes &&
         (runs_ahead || choose(call, shape.segment_bytes).algorithm == Algorithm::OneShot);
}

bool Collectives::finish_at_once(const Call& call, Stamp stamp) noexcept {
  // The commonest call gets a copy of the code in which its pattern is constant.
  const Progress progress = call.kind == Collective::AllReduce
                                ? open_one_shot(call, Collective::AllReduce, stamp)
                                : open_one_shot(call, call.kind, stamp);
  if (progress == Progress::Done) close();
  return progress == Progress::Done;
}

Progress Collectives::take_bulk_turn(const Call& call) {
  if (stage_ == Stage::Closing) return may_close() ? Progress::Done : Progress::Blocked;
  if (stage_ == Stage::Routing) {
    if (!board_.agreed()) return Progress::Blocked;
    route(call);
  }
  const Progress progress = channels_.advance(board_.agreed());
  if (progress != Progress::Done) return progress;
  finish_running();
  return may_close() ? Progress::Done : Progress::Moved;
}

Progress Collectives::open(const Call& call) {
  if (context_.all_ranks == 1) {
    copy_alone(call);
    return Progress::Done;
  }
  if (ends_on_board(call, {call, call.kind, context_.ranks})) {
    return open_one_shot(call, call.kind, stamp_of(call));
  }
  if (!board_.has_room(0)) return Progress::Blocked;
  open_bulk(call, choose(call, call.segment_bytes()));
  return Progress::Moved;
}

void Collectives::open_bulk(const Call& call, const Choice& choice) {
  // On one island, one-shot's protocol and chunk describe the board, which this call overflows.
  const bool overflows = choice.algorithm == Algorithm::OneShot && !context_.remote;
  choice_ = overflows ? Choice{Algorithm::OneShot, Protocol::Simple, 1, SIZE_MAX} : choice;
  const Offer offer = make_offer(call);
  offer.write_to(board_.next_payload(sizeof offer));
  board_.post(stamp_of(call), sizeof offer);
  stage_ = Stage::Routing;
  // One poor offer settles the route, so sending need not wait for the others.
  if (!reading_pays(call, offer.reach) &&
      channels_.keeps_its_slots(scheduled_form(call), choice_)) {
    start_schedule(call);
  }
}

Offer Collectives::make_offer(const Call& call) {
  if (!context_.terms.single_copy || !reading_pays(call, Reach::Direct)) return {};
  if (!pattern_of(call.kind).gives(context_.rank, call.root))
    return {Reach::Direct, false, 0, 0, {}};
  const bool in_place = call.input == call.output;
  if (in_place && call.kind == Collective::AlltoAll) return {};
  Offer offer = peer_memory_.offer(call.input, input_bytes(call, context_.ranks), kEveryRank,
                                   reading_pays(call, Reach::Kernel));
  offer.in_place = in_place;
  return offer;
}

bool Collectives::reading_pays(const Call& call, Reach reach) const noexcept {
  if (choice_.algorithm != Algorithm::OneShot && choice_.algorithm != Algorithm::Direct)
    return false;
  if (context_.remote || choice_.protocol != Protocol::Simple || scales_input(call)) return false;
  const size_t bytes = call.segment_bytes();
  if (reach != Reach::Kernel) return reach == Reach::Direct && bytes >= kMinDirectReadBytes;
  // The kernel pins each page, so its one copy is slower than two through slots. It pays only
  // where it spreads over the getters what one rank would otherwise stage alone.
  return call.kind == Collective::Scatter && bytes >= kMinKernelReadBytes && context_.ranks > 2;
}

void Collectives::start_schedule(const Call& call) {
  channels_.start_schedule(scheduled_form(call), choice_, {board_.posted(), stamp_of(call)});
  awaits_readers_ = false;
  stage_ = Stage::Running;
}

void Collectives::route(const Call& call) {
  Reach reach = Reach::Direct;
  bool in_place = false;
  for (int rank = 0; rank < context_.ranks; ++rank) {
    const Offer offer = Offer::read_from(board_.payload(rank, sizeof offer));
    reach = std::min(reach, offer.reach);
    in_place = in_place || offer.in_place;
    offers_[size_t(rank)] = offer;
  }
  if (!reading_pays(call, reach)) return start_schedule(call);

  // In place, an AllReduce of the whole would overwrite an input that the peer still reads.
  const bool is_many = context_.ranks > kMaxWholeReduceRanks;
  const bool is_split_all_reduce = call.kind == Collective::AllReduce && (is_many || in_place);
  const bool splits = is_split_all_reduce || (call.kind == Collective::Reduce && is_many);
  const ReadPlan shape = splits ? ReadPlan::Split : ReadPlan::Whole;
  channels_.start_reading(call, shape, offers_);
  // Whoever has received every part knows that the reading is over.
  awaits_readers_ = !is_split_all_reduce;
  stage_ = Stage::Running;
}

void Collectives::finish_running() noexcept {
  stage_ = Stage::Closing;
  if (!awaits_readers_) return;
  // Pairs with may_close's acquire: the peers may hand their inputs back to their programs.
  context_.segment.state(context_.rank)
      .finished_reading.store(board_.posted(), std::memory_order_release);
  context_.bells.owe_everyone();
}

// Even a rank whose input nobody reads waits for all readers. If it went on and aborted, it would
// fail their calls.
bool Collectives::may_close() noexcept {
  for (int rank = 0; awaits_readers_ && rank < context_.ranks; ++rank) {
    const auto& finished = context_.segment.state(rank).finished_reading;
    if (finished.load(std::memory_order_acquire) < board_.posted()) return false;
  }
  return board_.agreed();
}

void Collectives::copy_alone(const Call& call) const noexcept {
  const size_t bytes = call.segment_bytes();
  if (scales_input(call)) {
    context_.reducer.scale(call.type, factor_of(call), input_of(call), output_of(call), bytes);
  } else {
    context_.reducer.copy(input_of(call), output_of(call), bytes,
                          bytes >= context_.bypass_cache_bytes);
  }
}

// Every rank has entered the call. Those that wait themselves are not the cause, unless all do.
void Collectives::find_laggards() {
  constexpr std::chrono::steady_clock::duration kRecently = std::chrono::seconds(1);
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  context_.segment.state(context_.rank).last_seen_waiting.store(now.count());
  for (const bool even_if_waiting : {false, true}) {
    for (int peer = 0; peer < context_.ranks; ++peer) {
      const RankState& state = context_.segment.state(peer);
      if (peer == context_.rank || state.completed.load() >= board_.posted()) continue;
      const bool waits = state.last_seen_waiting.load() > (now - kRecently).count();
      if (even_if_waiting || !waits) absent_.push_back(peer);
    }
    if (!absent_.empty()) return;
  }
}

// Ranks of other islands cannot be seen, so the session follows the chain of waits from these.
void Collectives::find_awaited_peers() {
  if (stage_ == Stage::Running) channels_.find_absent(absent_);
  std::sort(absent_.begin(), absent_.end());
  absent_.erase(std::unique(absent_.begin(), absent_.end()), absent_.end());
}

void Collectives::report_wait(const Call* call, std::chrono::steady_clock::time_point since) {
  board_.look_for_mismatch();
  absent_.clear();
  if (const auto missing = board_.find_absent(absent_)) {
    context_.session.still_waiting(
        {fields_of(missing->stamp).kind, missing->call, missing->stamp, since, absent_});
  } else if (call != nullptr && stage_ != Stage::Opening) {
    context_.remote ? find_awaited_peers() : find_laggards();
    context_.whole.still_waiting({call->kind, board_.posted(), stamp_of(*call), since, absent_});
  }
}

void Collectives::report_unfinished_peers(std::chrono::steady_clock::time_point since) {
  absent_.clear();
  find_laggards();
  if (absent_.empty()) return;
  const Stamp stamp = board_.last_stamp();
  context_.session.still_waiting({fields_of(stamp).kind, board_.posted(), stamp, since, absent_});
}

int Collectives::finished_ranks() const noexcept {
  int finished = 0;
  for (int rank = 0; rank < context_.ranks; ++rank) {
    const auto& completed = context_.segment.state(rank).completed;
    if (completed.load(std::memory_order_acquire) >= board_.posted()) ++finished;
  }
  return finished;
}

}  // namespace tutti::host

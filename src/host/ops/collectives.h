// Runs one rank's collectives, one after another.
//
// A call opens on the board and then takes one of three routes. A small one ends there. A large
// one reads the peers' inputs in place if every rank's offer allows it. Any other follows the
// tuner's schedule through slots. Across islands all calls follow a schedule, and the board only
// compares the island's stamps.
#pragma once

#include <vector>

#include "host/ops/channels.h"
#include "host/ops/one_shot.h"
#include "tuning/tuner.h"

namespace tutti::host {

class Collectives {
 public:
  Collectives(Context& context, PeerMemory& peer_memory, const Settings& settings);

  // A short cut for a small call whose peers are on time. If false, go on with advance().
  bool finish_at_once(const Call& call, Stamp stamp) noexcept;
  bool is_under_way() const noexcept { return stage_ != Stage::Opening; }
  // Pass the same call until this returns Done.
  Progress advance(const Call& call);

  // Tells the session whom the call, or else the board, is waiting for.
  void report_wait(const Call* call, std::chrono::steady_clock::time_point since);

  // Tells it which peers have yet to finish the last call, if any.
  void report_unfinished_peers(std::chrono::steady_clock::time_point since);

  // Whether the call in progress is one that some peer has already returned from.
  bool a_peer_has_finished() noexcept {
    return stage_ != Stage::Opening && finished_ranks() > 0 && board_.agreed();
  }
  // Whether the peers have finished with all that this rank has staged for them.
  bool staging_is_unused() const noexcept { return finished_ranks() == context_.ranks; }

  // What the call in progress is waiting for, as of its last turn. Only across islands.
  bool awaits_memory() noexcept {
    return stage_ != Stage::Running || !board_.agreed() || channels_.awaits_memory();
  }
  bool awaits_network() const noexcept {
    return stage_ == Stage::Running && channels_.awaits_network();
  }

  std::optional<Algorithm> algorithm_for(const Call& call) const noexcept;

  Board& board() noexcept { return board_; }
  const Tuner& tuner() const noexcept { return tuner_; }

 private:
  enum class Stage : uint8_t { Opening, OneShot, Routing, Running, Closing };

  const Choice& choose(const Call& call, size_t bytes) const noexcept;
  bool ends_on_board(const Call& call, const OneShot::Shape& shape) const noexcept;
  Progress open_one_shot(const Call& call, Collective kind, Stamp stamp) noexcept;
  void close() noexcept;
  Progress take_turn(const Call& call);
  Progress open(const Call& call);
  // Kept out of Group::run(), which inlines the rest.
  [[gnu::noinline]] void open_bulk(const Call& call, const Choice& choice);
  [[gnu::noinline]] Progress take_bulk_turn(const Call& call);
  Offer make_offer(const Call& call);
  bool reading_pays(const Call& call, Reach reach) const noexcept;
  const Call& scheduled_form(const Call& call) const noexcept {
    return call.kind == Collective::Barrier ? barrier_ : call;
  }
  void start_schedule(const Call& call);
  void route(const Call& call);
  void finish_running() noexcept;
  bool may_close() noexcept;
  void copy_alone(const Call& call) const noexcept;
  void find_laggards();
  void find_awaited_peers();
  int finished_ranks() const noexcept;

  Context& context_;
  PeerMemory& peer_memory_;
  Tuner tuner_;
  Board board_;
  OneShot one_shot_;
  Channels channels_;
  std::vector<Offer> offers_;
  std::vector<int> absent_;
  bool chooses_freely_;  // No setting asks for an algorithm.
  // A copy from or to a root needs no meeting there, which the cost model does not know. Only
  // threads with a core each are better off reading in place. Where a meeting costs context
  // switches, the root of a Reduce is better off with all of the arithmetic too.
  bool roots_use_board_;

  Stage stage_ = Stage::Opening;
  Choice choice_;  // For a call that does not end on the board.
  bool awaits_readers_ = false;

  // Across islands, a barrier is an AllReduce of this byte.
  std::byte token_{};
  const Call barrier_{
      Collective::AllReduce, DataType::Uint8, ReduceOp::BitOr, 0, &token_, &token_, 1, {}, nullptr};
};

}  // namespace tutti::host

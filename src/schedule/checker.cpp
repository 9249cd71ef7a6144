// A rank only ever waits for particular queues, and nothing but its own progress takes away what it
// waited for. So every order of running the ranks ends alike, and trying one order is a proof.
#include "schedule/checker.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "schedule/check_rules.h"
#include "schedule/check_symbols.h"

namespace tutti::check {
namespace {

// Enough to fill a queue that carries one message per slice.
constexpr int kCheckedSlices = kQueueDepth + 1;

struct SymbolMessage {
  Symbol symbol;
  int slice = 0;
  int part = 0;
};

struct SymbolQueue {
  std::array<SymbolMessage, kQueueDepth> slots;
  int sent = 0;
  int received = 0;
};

// A message from a peer, or a free slot towards it.
struct Need {
  const SymbolQueue* queue;
  int peer;
  bool is_slot;

  bool is_met() const {
    return is_slot ? queue->sent - queue->received < kQueueDepth : queue->sent > queue->received;
  }
};

struct SimulatedRank {
  int rank = 0;
  const Schedule* schedule = nullptr;
  Buffers buffers;
  int slice = 0;
  size_t phase = 0;
  std::vector<Symbol> memory;  // Of the current slice.
  std::vector<Need> needs;     // Of the current phase; it waits for the last.
  bool is_waiting = false;
  std::vector<SymbolQueue> queues_from;
};

class Simulation {
 public:
  Simulation(const Claim& claim, std::span<const Schedule> schedules, bool in_place)
      : claim_(claim), parts_(schedules[0].parts), symbols_(claim), ranks_(schedules.size()) {
    for (int rank = 0; rank < int(ranks_.size()); ++rank) {
      SimulatedRank& self = ranks_[rank];
      self.rank = rank;
      self.schedule = &schedules[rank];
      self.buffers = buffers_of(claim, rank, in_place);
      self.queues_from.resize(ranks_.size());
      if (self.schedule->parts != parts_ || parts_ < 1) {
        fail(ncclInternalError, "rank {}: the ranks need one positive number of parts", rank);
      }
      check_rules(*self.schedule, self.buffers, rank, int(ranks_.size()));
      load_inputs(self);
      runnable_.push_back(rank);
    }
    first_results_.resize(size_t{kCheckedSlices} * size_t(parts_));
  }

  void run() {
    while (!runnable_.empty()) {
      SimulatedRank& self = ranks_[runnable_.back()];
      runnable_.pop_back();
      advance(self);
    }
    for (const SimulatedRank& self : ranks_) check_finished(self);
    for (const SimulatedRank& self : ranks_) check_drained(self);
  }

 private:
  static void require(bool holds, const SimulatedRank& self, const char* flaw) {
    if (!holds) fail(ncclInternalError, "rank {}: phase {} {}", self.rank, self.phase, flaw);
  }

  Symbol& cell(SimulatedRank& self, Operand operand, int part) const {
    return self.memory[cell_of(self.buffers, parts_, operand, part)];
  }

  SymbolQueue& queue(int from, int to) { return ranks_[to].queues_from[from]; }

  void load_inputs(SimulatedRank& self) const {
    const Buffers& buffers = self.buffers;
    const int segments = std::max(buffers.input_start + buffers.input_segments,
                                  buffers.output_start + buffers.output_segments);
    self.memory.assign(size_t(segments) * size_t(parts_), {});
    for (int segment = 0; segment < buffers.input_segments; ++segment) {
      for (int part = 0; part < parts_; ++part) {
        cell(self, {Operand::Place::Input, segment}, part) = {self.rank, segment};
      }
    }
  }

  void advance(SimulatedRank& self) {
    const std::vector<Phase>& phases = self.schedule->phases;
    for (; self.slice < kCheckedSlices; ++self.slice) {
      for (; self.phase < phases.size(); ++self.phase) {
        if (!can_start(self, phases[self.phase])) return;
        for (const Step& step : phases[self.phase]) run_step(self, step);
      }
      check_outputs(self);
      load_inputs(self);
      self.phase = 0;
    }
  }

  bool can_start(SimulatedRank& self, const Phase& phase) {
    if (self.needs.empty()) {
      for (const Step& step : phase) list_needs(self, step);
    }
    while (!self.needs.empty() && self.needs.back().is_met()) self.needs.pop_back();
    self.is_waiting = !self.needs.empty();
    return !self.is_waiting;
  }

  void list_needs(SimulatedRank& self, const Step& step) {
    for (const Operand& source : step.sources) {
      if (source.place != Operand::Place::Peer) continue;
      self.needs.push_back({&queue(source.index, self.rank), source.index, false});
    }
    for (const Operand& target : step.targets) {
      if (target.place != Operand::Place::Peer) continue;
      self.needs.push_back({&queue(self.rank, target.index), target.index, true});
    }
  }

  void wake_if_ready(int rank) {
    SimulatedRank& other = ranks_[rank];
    if (!other.is_waiting || !other.needs.back().is_met()) return;
    other.is_waiting = false;
    runnable_.push_back(rank);
  }

  void run_step(SimulatedRank& self, const Step& step) {
    sources_.clear();
    for (const Operand& source : step.sources) sources_.push_back(read(self, source, step.part));
    const bool combines = sources_.size() > 1;
    const Symbol result = combines ? symbols_.combine(sources_) : sources_[0];
    const size_t contributions = symbols_.contributions(result);
    require(contributions <= ranks_.size(), self, "counts a contribution twice");
    require(step.completes == (combines && contributions == ranks_.size()), self,
            "is wrong about whether a step completes a reduction");
    for (size_t i = 0; combines && i < sources_.size(); ++i) {
      require(size_t(step.sources[i].terms) == symbols_.contributions(sources_[i]), self,
              "is wrong about how many inputs a source holds");
    }
    for (const Operand& target : step.targets) write(self, target, step.part, result);
  }

  Symbol read(SimulatedRank& self, Operand source, int part) {
    if (source.place == Operand::Place::Peer) {
      SymbolQueue& from = queue(source.index, self.rank);
      const SymbolMessage message = from.slots[from.received++ % kQueueDepth];
      require(message.slice == self.slice && message.part == part, self,
              "takes a message meant for another part or slice");
      wake_if_ready(source.index);
      return message.symbol;
    }
    const Symbol symbol = cell(self, source, part);
    require(source.place != Operand::Place::Input || symbol == Symbol{self.rank, source.index},
            self, "reads an input that has been overwritten");
    require(symbol != Symbol{}, self, "reads an output before it is written");
    return symbol;
  }

  void write(SimulatedRank& self, Operand target, int part, Symbol symbol) {
    if (target.place != Operand::Place::Peer) {
      cell(self, target, part) = symbol;
      return;
    }
    SymbolQueue& to = queue(self.rank, target.index);
    to.slots[to.sent++ % kQueueDepth] = {symbol, self.slice, part};
    wake_if_ready(target.index);
  }

  void check_outputs(SimulatedRank& self) {
    for (int segment = 0; segment < self.buffers.output_segments; ++segment) {
      const Origin origin = origin_of_output(claim_, self.rank, segment);
      for (int part = 0; part < parts_; ++part) {
        const Symbol symbol = cell(self, {Operand::Place::Output, segment}, part);
        const char* flaw = symbols_.mismatch(symbol, origin);
        if (!flaw && claim_.kind == Collective::AllReduce && !agrees(self.slice, part, symbol)) {
          flaw = "is reduced in another order than on other ranks";
        }
        if (flaw) {
          fail(ncclInternalError, "rank {}: part {} of output segment {} {}", self.rank, part,
               segment, flaw);
        }
      }
    }
  }

  bool agrees(int slice, int part, Symbol symbol) {
    Symbol& first = first_results_[size_t(slice) * size_t(parts_) + size_t(part)];
    if (first == Symbol{}) first = symbol;
    return symbols_.same_expression(first, symbol);
  }

  static void check_finished(const SimulatedRank& self) {
    if (self.is_waiting) {
      const Need& need = self.needs.back();
      fail(ncclInternalError, "rank {}: deadlock in phase {} of slice {}, waiting for {} rank {}",
           self.rank, self.phase, self.slice, need.is_slot ? "a slot to" : "a message from",
           need.peer);
    }
  }

  static void check_drained(const SimulatedRank& self) {
    for (size_t sender = 0; sender < self.queues_from.size(); ++sender) {
      const SymbolQueue& from = self.queues_from[sender];
      if (from.sent == from.received) continue;
      fail(ncclInternalError, "rank {}: never takes a message from rank {}", self.rank, sender);
    }
  }

  const Claim& claim_;
  int parts_;
  Symbols symbols_;
  std::vector<SimulatedRank> ranks_;
  std::vector<int> runnable_;
  std::vector<Symbol> sources_;
  std::vector<Symbol> first_results_;  // By slice and part.
};

}  // namespace
}  // namespace tutti::check

namespace tutti {

std::optional<std::string> find_flaw(const Claim& claim, std::span<const Schedule> schedules) {
  if (schedules.size() < 2 || int(schedules.size()) != claim.layout.ranks()) {
    return "there must be two ranks or more, with one schedule each";
  }
  for (const bool in_place : {false, true}) {
    try {
      check::Simulation(claim, schedules, in_place).run();
    } catch (const Error& flaw) {
      return fmt::format("{}{}", in_place ? "in place, " : "", flaw.what());
    }
  }
  return std::nullopt;
}

}  // namespace tutti

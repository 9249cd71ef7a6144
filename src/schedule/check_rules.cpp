#include "schedule/check_rules.h"

#include <algorithm>

#include "base/error.h"

namespace tutti::check {
namespace {

class RuleChecker {
 public:
  RuleChecker(const Schedule& schedule, const Buffers& buffers, int rank, int ranks)
      : schedule_(schedule),
        buffers_(buffers),
        rank_(rank),
        last_received_(size_t(ranks)),
        last_sent_(size_t(ranks)) {}

  void run() {
    for (const Phase& phase : schedule_.phases) {
      require(!phase.empty(), "has no steps");
      accesses_.clear();
      for (const Step& step : phase) check_step(step);
      check_independence();
      ++phase_;
    }
  }

 private:
  struct Access {
    size_t cell;
    const Step* step;
    bool writes;
  };

  void require(bool holds, const char* flaw) const {
    if (!holds) fail(ncclInternalError, "rank {}: phase {} {}", rank_, phase_, flaw);
  }

  void check_step(const Step& step) {
    require(step.part >= 0 && step.part < schedule_.parts, "names a part that does not exist");
    require(!step.sources.empty() && !step.targets.empty(), "has a step with no source or target");
    const auto is_own = [](const Operand& operand) {
      return operand.place != Operand::Place::Peer;
    };
    require(std::count_if(step.sources.begin(), step.sources.end(), is_own) <= 1 &&
                std::count_if(step.targets.begin(), step.targets.end(), is_own) <= 1,
            "has a step with two sources or two targets of the rank's own");
    for (const Operand& source : step.sources) check_operand(step, source, false);
    for (const Operand& target : step.targets) check_operand(step, target, true);
  }

  void check_operand(const Step& step, Operand operand, bool writes) {
    if (operand.place == Operand::Place::Peer) {
      check_peer(operand.index, writes ? last_sent_ : last_received_);
      return;
    }
    const bool is_input = operand.place == Operand::Place::Input;
    const int segments = is_input ? buffers_.input_segments : buffers_.output_segments;
    require(operand.index >= 0 && operand.index < segments, "names a segment that the rank lacks");
    require(!(writes && is_input), "writes to the input");
    accesses_.push_back({cell_of(buffers_, schedule_.parts, operand, step.part), &step, writes});
  }

  void check_peer(int peer, std::vector<std::optional<size_t>>& last_phase) const {
    require(peer >= 0 && peer < int(last_phase.size()) && peer != rank_, "names no valid peer");
    require(last_phase[peer] != phase_, "has two messages for one queue");
    last_phase[peer] = phase_;
  }

  void check_independence() {
    std::sort(accesses_.begin(), accesses_.end(), [](const Access& a, const Access& b) {
      return a.cell != b.cell ? a.cell < b.cell : a.writes > b.writes;
    });
    const Access* first = nullptr;  // A writer of the cell, if it has any.
    for (const Access& access : accesses_) {
      if (!first || first->cell != access.cell) first = &access;
      require(!first->writes || first->step == access.step, "has steps that depend on each other");
    }
  }

  const Schedule& schedule_;
  Buffers buffers_;
  int rank_;
  size_t phase_ = 0;
  std::vector<std::optional<size_t>> last_received_;
  std::vector<std::optional<size_t>> last_sent_;
  std::vector<Access> accesses_;
};

}  // namespace

void check_rules(const Schedule& schedule, const Buffers& buffers, int rank, int ranks) {
  RuleChecker(schedule, buffers, rank, ranks).run();
}

}  // namespace tutti::check

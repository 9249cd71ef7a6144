#include "cuda/submit/phases.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace tutti::cuda {
namespace {

bool only_reads_input(const PlanStep& step) {
  return step.sources.size() == 1 && step.sources[0].from == Source::From::Input;
}

class PhaseReader {
 public:
  explicit PhaseReader(int rank) : rank_(rank) {}

  std::optional<Phases> read(const Plan& plan) {
    const std::vector<PlanStep>& steps = plan.steps;
    // A lone copy from the input is the middle step, unless another step needs that place.
    auto middle = std::find_if(steps.begin(), steps.end(), [](const PlanStep& step) {
      return !only_reads_input(step) && !step.only_empties_link();
    });
    if (middle == steps.end() && std::count_if(steps.begin(), steps.end(), only_reads_input) == 1) {
      middle = std::find_if(steps.begin(), steps.end(), only_reads_input);
    }
    for (auto step = steps.begin(); step != steps.end(); ++step) {
      if (step == middle) {
        read_middle(*step);
      } else if (only_reads_input(*step)) {
        read_scatter(*step);
      } else {
        read_gather(*step);
      }
    }
    Phases& all = phases_;
    all.is_two_shot = uint8_t((all.scatters & all.shares) != 0 || (all.terms & all.gathers) != 0);
    require(all.is_two_shot == 0 ||
            (all.scatters == all.shares && all.scatters == all.terms && all.terms == all.gathers));
    // The middle step takes the registers of what the first phase has loaded.
    require(all.middle == Phases::Middle::None || (all.stores & ~all.gathers & ~bit(rank_)) == 0);
    all.gathers_late = all.middle == Phases::Middle::None && all.gathers != 0 && plan.parts > 1;
    return fits_ ? std::optional(all) : std::nullopt;
  }

 private:
  static uint8_t bit(int column) { return uint8_t(1 << column); }
  void require(bool condition) { fits_ &= condition; }

  void add(uint8_t& columns, int column) {
    require((columns & bit(column)) == 0);
    columns |= bit(column);
  }

  // All steps of a column must be about one part.
  void use_column(int column, int part, int phase) {
    require(phase >= std::exchange(phase_, phase));
    require((used_ & bit(column)) == 0 || int(phases_.parts >> 4 * column & 15) == part);
    used_ |= bit(column);
    phases_.parts |= uint32_t(part) << 4 * column;
  }

  void load(int column, const Source& source) {
    add(phases_.loads, column);
    phases_.input_segments |= uint32_t(source.segment) << 4 * column;
  }

  void store(int column, const PlanStep& step) {
    if (!step.output_segment) return;
    add(phases_.stores, column);
    phases_.output_segments |= uint32_t(*step.output_segment) << 4 * column;
  }

  void read_scatter(const PlanStep& step) {
    require(step.receivers.size() <= 1);
    const int column = step.receivers.empty() ? rank_ : step.receivers[0];
    use_column(column, step.part, 0);
    load(column, step.sources[0]);
    if (!step.receivers.empty()) add(phases_.scatters, column);
    store(column, step);
  }

  void read_middle(const PlanStep& step) {
    using enum Phases::Middle;
    use_column(rank_, step.part, 1);
    phases_.middle = step.sources.size() > 1 ? Combine : only_reads_input(step) ? Load : Relay;
    require(phases_.middle != Combine || step.completes);
    int term = 0;
    for (const Source& source : step.sources) {
      const bool is_own = source.from == Source::From::Input;
      require(is_own || source.from == Source::From::Link);
      require(phases_.middle != Combine || (is_own ? rank_ : source.peer) == term++);
      if (is_own) {
        load(rank_, source);
      } else {
        add(phases_.terms, source.peer);
      }
    }
    for (const int receiver : step.receivers) add(phases_.shares, receiver);
    store(rank_, step);
  }

  void read_gather(const PlanStep& step) {
    require(step.only_empties_link());
    if (!fits_) return;
    const int column = step.sources[0].peer;
    use_column(column, step.part, 2);
    add(phases_.gathers, column);
    store(column, step);
  }

  int rank_;
  Phases phases_{};
  uint8_t used_ = 0;
  int phase_ = 0;
  bool fits_ = true;
};

}  // namespace

std::optional<Phases> phases_of(const Plan& plan, int rank, int ranks) {
  if (ranks > kMostUnrolledRanks || plan.parts > ranks) return std::nullopt;
  return PhaseReader(rank).read(plan);
}

Phases phases_for_call(Phases phases, const Call& call, size_t part_bytes) noexcept {
  phases.segment_bytes = call.segment_bytes();
  phases.first_part_bytes = std::min(part_bytes, phases.segment_bytes);
  if (phases.middle == Phases::Middle::Combine) return phases;
  const auto address = [&](const void* buffer, uint32_t segments, int column) {
    return uintptr_t(buffer) + (segments >> 4 * column & 15) * phases.segment_bytes;
  };
  for (unsigned copies = phases.loads & phases.stores & ~phases.gathers; copies != 0;
       copies &= copies - 1) {
    const int column = std::countr_zero(copies);
    if (address(call.input, phases.input_segments, column) ==
        address(call.output, phases.output_segments, column)) {
      phases.stores &= uint8_t(~(1U << column));
    }
  }
  return phases;
}

}  // namespace tutti::cuda

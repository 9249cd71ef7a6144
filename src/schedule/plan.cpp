#include "schedule/plan.h"

#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "schedule/pattern.h"

namespace tutti {
namespace {

Source source_of(const LocalRankOf& local_rank_of, Operand operand) {
  const auto [place, index, terms] = operand;
  if (place == Operand::Place::Input) return {Source::From::Input, 0, index, terms};
  if (place == Operand::Place::Output) return {Source::From::Output, 0, index, terms};
  const int local = local_rank_of(index);
  return local >= 0 ? Source{Source::From::Link, local, 0, terms}
                    : Source{Source::From::Network, index, 0, terms};
}

PlanStep plan_step_of(const LocalRankOf& local_rank_of, const Step& step) {
  PlanStep planned{step.part, step.completes, {}, {}, {}};
  int inputs = 0;
  for (const Operand& operand : step.sources) {
    const Source& source = planned.sources.emplace_back(source_of(local_rank_of, operand));
    if (source.from == Source::From::Network) ++planned.arrivals;
    if (source.from == Source::From::Input && ++inputs > 1) {
      fail(ncclInternalError, "a step reads two inputs; report this as a bug");
    }
  }
  for (const Operand& target : step.targets) {
    if (target.place == Operand::Place::Output && !planned.output_segment) {
      planned.output_segment = target.index;
    } else if (target.place != Operand::Place::Peer) {
      fail(ncclInternalError, "a step writes its input, or two outputs; report this as a bug");
    } else if (const int local = local_rank_of(target.index); local >= 0) {
      planned.receivers.push_back(local);
    } else {
      planned.remote_receivers.push_back(target.index);
    }
  }
  return planned;
}

// A reduction's result exists only once this rank's contribution has got there. If that left by a
// single way, then nothing reads the input any more when the result arrives to replace it.
bool each_input_leaves_by_one_way(const Plan& plan) {
  std::set<std::pair<int, int>> read;
  for (const PlanStep& step : plan.steps) {
    for (const Source& source : step.sources) {
      if (source.from != Source::From::Input) continue;
      const size_t peers = step.receivers.size() + step.remote_receivers.size();
      if (!read.emplace(source.segment, step.part).second) return false;
      if (step.sources.size() == 1 && peers > 1) return false;
    }
  }
  return true;
}

// Whether each partial sum that rests in the output goes nowhere else, and is read by one step that
// combines it. The result then depends on that step, and so cannot arrive while the sum is needed.
bool each_partial_sum_leaves_by_one_way(const Plan& plan) {
  std::map<std::pair<int, int>, const PlanStep*> writers;  // Of what no step has read yet.
  for (const PlanStep& step : plan.steps) {
    for (const Source& source : step.sources) {
      if (source.from != Source::From::Output) continue;
      const PlanStep* const writer = std::exchange(writers[{source.segment, step.part}], nullptr);
      if (writer == nullptr || writer->sources.size() == 1 || step.sources.size() == 1)
        return false;
      if (!writer->receivers.empty() || !writer->remote_receivers.empty()) return false;
    }
    if (!step.output_segment) continue;
    if (std::exchange(writers[{*step.output_segment, step.part}], &step) != nullptr) return false;
  }
  return true;
}

void describe_network_use(Plan& plan, Collective kind) {
  std::set<int> senders;
  std::set<int> receivers;
  for (const PlanStep& step : plan.steps) {
    receivers.insert(step.remote_receivers.begin(), step.remote_receivers.end());
    for (const Source& source : step.sources) {
      if (source.from != Source::From::Network) continue;
      senders.insert(source.peer);
      plan.arrivals.push_back(
          {source.peer, step.part, step.sources.size() == 1 ? step.output_segment : std::nullopt});
    }
  }
  plan.remote_senders = senders.size();
  plan.remote_receivers = receivers.size();
  plan.lends_output = !plan.reads_output || each_partial_sum_leaves_by_one_way(plan);
  // Of the copies, only AlltoAll puts other bytes where its input was.
  plan.lends_in_place = pattern_of(kind).reduces
                            ? plan.lends_output && each_input_leaves_by_one_way(plan)
                            : kind != Collective::AlltoAll;
}

}  // namespace

Plan lower(const Schedule& schedule, Collective kind, const LocalRankOf& local_rank_of) {
  Plan plan{schedule.parts, {}};
  for (const Phase& phase : schedule.phases) {
    for (const Step& step : phase) {
      plan.steps.push_back(plan_step_of(local_rank_of, step));
      plan.steps.back().opens_phase = &step == phase.data();
    }
  }
  for (const PlanStep& step : plan.steps) {
    for (const Source& source : step.sources) {
      plan.reads_output |= source.from == Source::From::Output;
    }
  }
  describe_network_use(plan, kind);
  return plan;
}

}  // namespace tutti

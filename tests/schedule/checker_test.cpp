#include <gmock/gmock.h>

#include "cases.h"
#include "schedule/algorithms.h"

namespace tutti::schedule_cases {
namespace {

using algorithms::input;
using algorithms::output;
using algorithms::peer;
using algorithms::transfer;
using testing::HasSubstr;

std::string flaw_of(Collective kind, const std::vector<Schedule>& schedules) {
  return find_flaw({kind, Layout::on_one_host(int(schedules.size()))}, schedules).value_or("none");
}

// A two-rank all-gather in which each rank sends `parts` messages before it takes any.
std::vector<Schedule> send_before_receiving(int parts) {
  std::vector<Schedule> schedules(2, Schedule{parts, {}});
  for (int rank = 0; rank < 2; ++rank) {
    std::vector<Phase>& phases = schedules[rank].phases;
    for (int part = 0; part < parts; ++part) {
      phases.push_back({{part, {input()}, {output(rank), peer(1 - rank)}}});
    }
    for (int part = 0; part < parts; ++part) {
      phases.push_back({transfer(part, peer(1 - rank), output(1 - rank))});
    }
  }
  return schedules;
}

TEST(Checker, FindsADeadlockThatOnlyBoundedQueuesHave) {
  EXPECT_EQ(flaw_of(Collective::AllGather, send_before_receiving(kQueueDepth)), "none");
  EXPECT_THAT(flaw_of(Collective::AllGather, send_before_receiving(kQueueDepth + 1)),
              HasSubstr("deadlock in phase 2 of slice 0, waiting for a slot"));
}

TEST(Checker, FindsADeadlockInAPhaseThatSendsAndReceives) {
  std::vector<Schedule> schedules = send_before_receiving(1);
  for (Schedule& schedule : schedules) {
    schedule.phases = {{schedule.phases[0][0], schedule.phases[1][0]}};
  }
  EXPECT_THAT(flaw_of(Collective::AllGather, schedules), HasSubstr("waiting for a message"));
}

TEST(Checker, FindsAnInputOverwrittenOnlyInPlace) {
  const Schedule sends_first{
      1, {{transfer(0, input(), peer(1))}, {{0, {input(), peer(1)}, {output()}, true}}}};
  const Step combine{0, {peer(0), input()}, {output()}, true};
  const Step send = transfer(0, input(), peer(0));
  EXPECT_EQ(flaw_of(Collective::AllReduce, {sends_first, {1, {{send}, {combine}}}}), "none");
  EXPECT_EQ(flaw_of(Collective::AllReduce, {sends_first, {1, {{combine}, {send}}}}),
            "in place, rank 1: phase 1 reads an input that has been overwritten");
  EXPECT_EQ(flaw_of(Collective::AllReduce, {sends_first, {1, {{send, combine}}}}),
            "in place, rank 1: phase 0 has steps that depend on each other");
}

TEST(Checker, FindsRanksThatWouldGetDifferentBits) {
  std::vector<Schedule> schedules =
      case_of(Algorithm::OneShot, Collective::AllReduce, Layout::on_one_host(3)).schedules();
  std::vector<Operand>& sources = schedules[1].phases[1][0].sources;
  std::swap(sources[0], sources[2]);
  EXPECT_THAT(flaw_of(Collective::AllReduce, schedules), HasSubstr("another order"));
}

TEST(Checker, FindsOneContributionStandingInForAnother) {
  const Schedule root{
      1, {{transfer(0, input(), peer(1))}, {{0, {input(), peer(1)}, {output()}, true}}}};
  const Schedule echo{1, {{transfer(0, peer(0), peer(0))}}};
  EXPECT_THAT(flaw_of(Collective::Reduce, {root, echo}), HasSubstr("each contribution once"));
}

TEST(Checker, FindsABufferThatTheRankLacks) {
  const Schedule root{1, {{{0, {input(), peer(1)}, {output()}, true}}}};
  const Schedule other{1, {{{0, {input()}, {peer(0), output()}}}}};
  EXPECT_THAT(flaw_of(Collective::Reduce, {root, other}), HasSubstr("that the rank lacks"));
}

TEST(Checker, TellsTheOrderOfASumFromOthers) {
  const auto keeps = [](Algorithm algorithm, const Layout& layout) {
    Case sample = case_of(algorithm, Collective::ReduceScatter, layout);
    sample.claim.keeps_order = true;
    return !find_flaw(sample.claim, sample.schedules());
  };
  EXPECT_FALSE(keeps(Algorithm::Ring, Layout::on_one_host(3)));
  EXPECT_FALSE(keeps(Algorithm::Direct, even_layout(2, 2)));
  EXPECT_TRUE(keeps(Algorithm::Direct, even_layout(8, 1)));
  EXPECT_FALSE(keeps(Algorithm::Direct, even_layout(9, 1)));
  EXPECT_TRUE(keeps(Algorithm::Hierarchical, even_layout(8, 2)));
  EXPECT_FALSE(keeps(Algorithm::Hierarchical, even_layout(9, 2)));
}

TEST(Checker, FindsASourceThatMiscountsItsInputs) {
  Case sample = case_of(Algorithm::Ring, Collective::Reduce, Layout::on_one_host(3));
  std::vector<Schedule> schedules = sample.schedules();
  schedules[0].phases[0][0].sources[1].terms = 1;
  EXPECT_EQ(find_flaw(sample.claim, schedules),
            "rank 0: phase 0 is wrong about how many inputs a source holds");
}

enum class Mutation {
  DropStep,
  RepeatStep,
  DropSource,
  DropTarget,
  AddOwnInput,
  WriteInput,
  FlipCompletes,
  ShiftPart,
  ShiftSource,
  ShiftTarget,
  SwapSources,
  MiscountTerms,
};
constexpr int kMutationCount = 12;

// False if the mutation would do no harm at the step that it picked.
bool mutate(Schedule& schedule, Mutation mutation, const Claim& claim, std::mt19937& random) {
  const auto pick = [&](auto& items) { return items.begin() + ptrdiff_t(random() % items.size()); };
  const auto phase = pick(schedule.phases);
  const auto step = pick(*phase);
  switch (mutation) {
    case Mutation::DropStep:
      phase->erase(step);
      if (phase->empty()) schedule.phases.erase(phase);
      break;
    case Mutation::RepeatStep: {
      const bool is_local_copy = step->sources.size() == 1 && step->targets.size() == 1 &&
                                 step->sources[0].place == Operand::Place::Input &&
                                 step->targets[0].place == Operand::Place::Output;
      schedule.phases.push_back({*step});
      return !is_local_copy;
    }
    case Mutation::DropSource:
      step->sources.erase(pick(step->sources));
      break;
    case Mutation::DropTarget:
      step->targets.erase(pick(step->targets));
      break;
    case Mutation::AddOwnInput:
      step->sources.push_back(input());
      break;
    case Mutation::WriteInput:
      step->targets.push_back(input());
      break;
    case Mutation::FlipCompletes:
      step->completes = !step->completes;
      break;
    case Mutation::ShiftPart:
      step->part = (step->part + 1) % std::max(2, schedule.parts);
      break;
    case Mutation::ShiftSource:
      ++pick(step->sources)->index;
      break;
    case Mutation::ShiftTarget:
      ++pick(step->targets)->index;
      break;
    case Mutation::SwapSources:
      std::swap(step->sources.front(), step->sources.back());
      return step->sources.size() > 1 && claim.keeps_order;
    case Mutation::MiscountTerms:
      ++pick(step->sources)->terms;
      return step->sources.size() > 1;
  }
  return true;
}

TEST(Checker, RejectsSeededMutationsOfGoodSchedules) {
  std::mt19937 random(3);
  for (int ranks = 2; ranks <= 9; ++ranks) {
    const Layout layout = seeded_layout(ranks, random);
    for (const Case& sample : cases_on(layout, int(random() % unsigned(ranks)))) {
      const std::vector<Schedule> good = sample.schedules();
      for (int mutation = 0; mutation < kMutationCount; ++mutation) {
        std::vector<Schedule> bad = good;
        if (!mutate(bad[random() % bad.size()], Mutation(mutation), sample.claim, random)) continue;
        EXPECT_TRUE(find_flaw(sample.claim, bad)) << sample.name() << ", mutation " << mutation;
      }
    }
  }
}

}  // namespace
}  // namespace tutti::schedule_cases

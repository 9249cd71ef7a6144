#include "cuda/submit/programs.h"

#include <gtest/gtest.h>

#include <cstring>

#include "protocol/gpu_launch.h"

namespace tutti::cuda {
namespace {

template <typename T>
T read_code(std::span<const std::byte> code, size_t at, size_t index = 0) {
  T value;
  std::memcpy(&value, &code[at + index * sizeof(T)], sizeof(T));
  return value;
}

// Reads a phase the way the kernel does, and compares it with the one that it came from.
void expect_phase(std::span<const std::byte> code, const PhaseCode& flat, const Phase& phase) {
  const auto header = read_code<ProgramCode>(code, 0);
  ASSERT_EQ(flat.steps, phase.size());
  uint64_t receives = 0;
  uint64_t sends = 0;
  for (size_t index = 0; index < phase.size(); ++index) {
    const Step& step = phase[index];
    const auto step_code = read_code<StepCode>(code, header.steps_at, flat.first_step + index);
    ASSERT_EQ(step_code.sources, step.sources.size());
    ASSERT_EQ(step_code.targets, step.targets.size());
    EXPECT_EQ(step_code.completes, step.completes);
    for (size_t k = 0; k < step.sources.size() + step.targets.size(); ++k) {
      const bool is_source = k < step.sources.size();
      const Operand& operand = is_source ? step.sources[k] : step.targets[k - step.sources.size()];
      const auto found = read_code<OperandCode>(
          code, header.operands_at, size_t{flat.first_operand} + step_code.first_operand + k);
      EXPECT_EQ(found.index, operand.index);
      EXPECT_EQ(found.part, step.part);
      EXPECT_EQ(found.place == OperandCode::Place::Input, int(k) == step_code.input_source);
      EXPECT_EQ(found.place == OperandCode::Place::Output, operand.place == Operand::Place::Output);
      if (operand.place != Operand::Place::Peer) continue;
      EXPECT_EQ(found.place, is_source ? OperandCode::Place::FromPeer : OperandCode::Place::ToPeer);
      (is_source ? receives : sends) |= uint64_t{1} << operand.index;
    }
  }
  EXPECT_EQ(flat.receives, receives);
  EXPECT_EQ(flat.sends, sends);
}

TEST(Programs, HoldEveryScheduleThatTheTunerCanChoose) {
  for (const char* algorithms : {"", "Ring", "Tree", "Hierarchical"}) {
    for (const int ranks : {2, 5, kMaxRanks}) {
      Settings settings;
      settings.algorithms = algorithms;
      const Layout layout = Layout::on_one_host(ranks);
      const Tuner tuner({Medium::PeerGpus, layout, 4096}, settings);
      const int rank = ranks / 2;
      const Programs programs(tuner, layout, rank);
      for (int index = 0; index < kScheduledCollectiveCount; ++index) {
        const auto kind = Collective(index);
        const Algorithm algorithm = tuner.plan({kind}, size_t{1} << 30).algorithm;
        const Pattern pattern = pattern_of(kind);
        const int root = pattern.root_gives || pattern.root_gets ? ranks - 1 : 0;
        SCOPED_TRACE(testing::Message() << name_of(algorithm) << name_of(kind) << ranks);
        const Schedule schedule = make_schedule(algorithm, kind, layout, rank, root);
        const auto code = programs.code().subspan(programs.offset_of(kind, algorithm, root));
        const auto header = read_code<ProgramCode>(code, 0);
        EXPECT_EQ(int(header.parts), schedule.parts);
        ASSERT_EQ(header.phases, schedule.phases.size());
        for (size_t phase = 0; phase < header.phases; ++phase) {
          expect_phase(code, read_code<PhaseCode>(code, sizeof header, phase),
                       schedule.phases[phase]);
        }
      }
    }
  }
}

TEST(Programs, FollowEachRingOfTheLayout) {
  Settings settings;
  settings.algorithms = "Ring";
  Layout layout = Layout::on_one_host(4);
  layout.rings = {{0, 1, 2, 3}, {0, 2, 1, 3}};
  layout.wiring = Wiring::PartialMesh;
  const Tuner tuner({Medium::PeerGpus, layout, 4096}, settings);
  const Programs programs(tuner, layout, 0);
  const Choice choice = tuner.plan({Collective::AllReduce}, size_t{1} << 30);
  ASSERT_EQ(programs.count_for(choice), 2);
  auto code =
      programs.code().subspan(programs.offset_of(Collective::AllReduce, Algorithm::Ring, 0));
  for (const int next : {1, 2}) {
    EXPECT_EQ(read_code<PhaseCode>(code, sizeof(ProgramCode)).sends, uint64_t{1} << next);
    code = code.subspan(read_code<ProgramCode>(code, 0).stride);
  }
}

}  // namespace
}  // namespace tutti::cuda

#include "cuda/submit/programs.h"

#include <cstring>

#include "base/error.h"
#include "protocol/gpu_launch.h"

namespace tutti::cuda {
namespace {

struct FlatSchedule {
  std::vector<PhaseCode> phases;
  std::vector<StepCode> steps;
  std::vector<OperandCode> operands;

  void add(const Phase& phase) {
    PhaseCode code{};
    code.first_step = uint16_t(steps.size());
    code.steps = uint16_t(phase.size());
    code.first_operand = uint16_t(operands.size());
    for (const Step& step : phase) add(step, code);
    code.operands = uint16_t(operands.size() - code.first_operand);
    if (code.steps > kMaxPhaseSteps || code.operands > kMaxPhaseOperands) {
      fail(ncclInternalError, "a phase of {} steps and {} operands is too large for the GPU",
           code.steps, code.operands);
    }
    phases.push_back(code);
  }

  void add(const Step& step, PhaseCode& phase) {
    StepCode code{uint16_t(step.part),
                  uint16_t(operands.size() - phase.first_operand),
                  uint8_t(step.sources.size()),
                  uint8_t(step.targets.size()),
                  step.completes,
                  -1};
    for (size_t i = 0; i < step.sources.size(); ++i) {
      if (step.sources[i].place == Operand::Place::Input) code.input_source = int8_t(i);
      add(step.sources[i], step.part, OperandCode::Place::FromPeer, phase.receives);
    }
    for (const Operand& target : step.targets) {
      add(target, step.part, OperandCode::Place::ToPeer, phase.sends);
    }
    steps.push_back(code);
  }

  void add(const Operand& operand, int part, OperandCode::Place if_peer, uint64_t& peers) {
    OperandCode::Place place = if_peer;
    if (operand.place == Operand::Place::Input) {
      place = OperandCode::Place::Input;
    } else if (operand.place == Operand::Place::Output) {
      place = OperandCode::Place::Output;
    } else {
      peers |= uint64_t{1} << operand.index;
    }
    operands.push_back({uint16_t(part), place, uint8_t(operand.index)});
  }
};

std::vector<std::byte> flatten(const Schedule& schedule) {
  FlatSchedule flat;
  for (const Phase& phase : schedule.phases) flat.add(phase);
  ProgramCode header{uint32_t(schedule.parts), uint32_t(flat.phases.size()), 0, 0, 0};
  header.steps_at = uint32_t(sizeof header + std::span(flat.phases).size_bytes());
  header.operands_at = uint32_t(header.steps_at + std::span(flat.steps).size_bytes());
  std::vector<std::byte> code;
  for (const std::span<const std::byte> piece :
       {std::as_bytes(std::span<ProgramCode>(&header, 1)), std::as_bytes(std::span(flat.phases)),
        std::as_bytes(std::span(flat.steps)), std::as_bytes(std::span(flat.operands))}) {
    code.insert(code.end(), piece.begin(), piece.end());
  }
  return code;
}

}  // namespace

Programs::Programs(const Tuner& tuner, const Layout& layout, int rank)
    : rings_(std::max(int(layout.rings.size()), 1)) {
  for (int index = 0; index < kScheduledCollectiveCount; ++index) {
    const auto kind = Collective(index);
    const Pattern pattern = pattern_of(kind);
    const int roots = pattern.root_gives || pattern.root_gets ? layout.ranks() : 1;
    std::array<int, kAlgorithmCount> counts{};
    for (const Choice& choice : tuner.choices(kind)) {
      int& count = counts[size_t(choice.algorithm)];
      count = std::max(count, count_for(choice));
    }
    counts[size_t(Algorithm::OneShot)] = 0;
    for (size_t algorithm = 0; algorithm < counts.size(); ++algorithm) {
      for (int root = 0; root < roots && counts[algorithm] > 0; ++root) {
        std::vector<Schedule> schedules(static_cast<size_t>(counts[algorithm]));
        for (int ring = 0; ring < counts[algorithm]; ++ring) {
          schedules[ring] = make_schedule(Algorithm(algorithm), kind, layout, rank, root, ring);
        }
        offsets_[index][algorithm].push_back(append(schedules));
      }
    }
  }
  if (code_.size() > kProgramBytes) {
    fail(ncclInternalError, "rank {}: its schedules take {} bytes, and the GPU has room for {}",
         rank, code_.size(), kProgramBytes);
  }
}

uint32_t Programs::append(std::span<const Schedule> schedules) {
  std::vector<std::vector<std::byte>> programs;
  uint32_t stride = 0;
  for (const Schedule& schedule : schedules) {
    const size_t bytes = programs.emplace_back(flatten(schedule)).size();
    stride = std::max(stride, uint32_t(round_up(bytes, alignof(ProgramCode))));
  }
  const auto at = uint32_t(code_.size());
  for (std::vector<std::byte>& program : programs) {
    program.resize(stride);
    std::memcpy(&program[offsetof(ProgramCode, stride)], &stride, sizeof stride);
    code_.insert(code_.end(), program.begin(), program.end());
  }
  return at;
}

}  // namespace tutti::cuda

#include "chaos/plan.h"

#include <fmt/core.h>

#include <numeric>

namespace tutti::test::chaos {
namespace {

bool can_differ(const Operation& call) {
  const bool is_self_send = call.verb == Verb::Transfer && call.root == call.peer;
  return call.count > 0 && call.comm->size() > 1 && !traits_of(call.verb).ragged &&
         call.verb != Verb::Barrier && !is_self_send;
}

Operation made_different(Operation call, Random& random) {
  const VerbTraits& traits = traits_of(call.verb);
  const int way = call.verb == Verb::Transfer ? random.below(2) : random.below(6);
  if (way == 1) {
    call.count += 1 + random_bytes(random, 20'000);
  } else if (way == 2 && traits.reduces) {
    call.op = call.op == Operator::Min ? Operator::Max : Operator::Min;
  } else if (way == 3 && traits.reduces) {
    call.type = call.type == ncclInt32 ? ncclUint32 : ncclInt32;
  } else if (way == 4 && (traits.only_root_sends || traits.only_root_receives)) {
    call.root = (call.root + 1) % call.comm->size();
  } else if (way == 5) {
    call.verb = call.verb == Verb::AllReduce ? Verb::AllGather : Verb::AllReduce;
  } else {
    ++call.count;
  }
  return call;
}

}  // namespace

Plan::Plan(const Setting& batch, uint64_t own_seed) : setting(batch), seed(own_seed) {
  Random random(seed);
  place_ranks(random);
  choose_variables(random);
  std::vector<int> everyone(ranks());
  std::iota(everyone.begin(), everyone.end(), 0);
  std::vector<std::string> host_of_rank;
  for (const int process : process_of) host_of_rank.push_back(hosts[process]);
  teams.emplace_back(setting.kind, !random.one_in(5), everyone, host_of_rank, variables);
  id_maker = random.one_in(2) ? 0 : random.below(ranks());
  library_memory = setting.kind == tuttiKindHost && random.one_in(4);
  rounds = setting.calm ? 100 : 1;
  if (setting.stormy) weather = choose_weather(random);
  const bool has_mishap = !setting.calm && (!setting.stormy || random.one_in(2));
  do {
    Program program = write_program(random);
    if (has_mishap) choose_mishap(random, program);
    model.emplace(program.operations(), ranks());
  } while (model->image_bytes() > kMaxImageBytes);
}

void Plan::place_ranks(Random& random) {
  const bool on_gpu = setting.kind == tuttiKindDevice;
  const int count = setting.calm ? kMaxRanks
                                 : 2 + random.below(on_gpu             ? 2
                                                    : random.one_in(2) ? 3
                                                                       : 5);
  const bool with_threads = !setting.calm && random.one_in(4);
  const int host_count = !setting.stormy && random.one_in(2) ? 1 : 2 + random.below(count);
  for (int process = 0; process < count; ++process) {
    const int threads = with_threads ? 1 + random.below(most_ranks_per_process(setting)) : 1;
    for (int i = 0; i < threads && ranks() < kMaxRanks; ++i) process_of.push_back(process);
    hosts.push_back(
        fmt::format("host{}", process < 2 ? process % host_count : random.below(host_count)));
  }
  for (int rank = ranks(); rank > 1; --rank) {
    std::swap(process_of[rank - 1], process_of[random.below(rank)]);
  }
}

void Plan::choose_variables(Random& random) {
  if (random.one_in(3)) {
    variables =
        forcing(random.pick(kAlgorithms), random.pick(kProtocols), random.pick(kChannelCounts));
  }
  if (random.one_in(2)) variables.emplace_back("TUTTI_DETERMINISTIC", "0");
  if (random.one_in(6)) variables.emplace_back("TUTTI_SINGLE_COPY", "0");
  if (random.one_in(10)) {
    variables.emplace_back("NCCL_SHM_DISABLE", "1");
    variables.emplace_back("NCCL_P2P_DISABLE", "1");
  } else if (hosts[0] != hosts[1] && !setting.calm && !setting.stormy && random.one_in(5)) {
    for (const auto& variable : with_strict_plugin()) variables.push_back(variable);
  }
}

Program Plan::write_program(Random& random) {
  // Making a graph may wait for the process's kernels, and so for a rank that waits for this one.
  const bool may_replay = setting.kind == tuttiKindDevice && processes() == ranks();
  Program program;
  ProgramShape shape{
      {&teams.front()}, random.pick(std::array{kKiB, 64 * kKiB, 64 * kKiB, 2 * kMiB}), true};
  const auto add_stages = [&](size_t count) {
    const size_t first = program.steps().size();
    add_random_steps(program, count, random, shape);
    for (size_t i = first; i < program.steps().size(); ++i) {
      const Step step = program.steps()[i];
      const bool replayed = may_replay && random.one_in(3);
      stages.push_back(
          {Stage::Kind::Calls, step, random.one_in(3), replayed ? 1 + random.below(4) : 0});
      // A replay must not feed on its own result.
      for (size_t index = step.first; index < step.last; ++index) {
        const Operation& call = program.operations()[index];
        if (call.in_place && traits_of(call.verb).reduces) stages.back().replays = int(replayed);
      }
    }
  };

  stages = {{Stage::Kind::Init}};
  while (teams.size() > 1) teams.pop_back();
  add_stages(1 + random.below(6));
  if (random.one_in(3)) {
    split = random_split(random, ranks());
    for (const Team& part : teams.front().divide(split.colors, split.keys)) {
      shape.teams.push_back(&teams.emplace_back(part));
    }
    stages.push_back({Stage::Kind::Split});
    add_stages(1 + random.below(5));
  }
  stages.back().then_check = setting.calm || !random.one_in(4);
  stages.push_back({Stage::Kind::End});
  return program;
}

void Plan::choose_mishap(Random& random, Program& program) {
  using enum Mishap;
  mishap = random.pick(std::array{Kill, Kill, Kill, StopThenResume, StopThenKill, Abort, Abort,
                                  Mismatch, Mismatch, Destroy, Exit});
  // A process that ends has to be replaced, and CUDA takes seconds to start.
  const bool ends_process = mishap == Kill || mishap == StopThenKill || mishap == Exit;
  if (setting.kind == tuttiKindDevice && ends_process && !random.one_in(3)) {
    mishap = random.pick(std::array{StopThenResume, Abort, Mismatch, Destroy});
  }
  if (mishap == Mismatch && add_odd_call(random, program)) return;
  if (mishap == Mismatch) mishap = setting.kind == tuttiKindDevice ? Abort : Kill;
  culprit = random.below(ranks());
  fatal_stage = random.below(stages.size());
  // A storm may take a newcomer's only words, and nobody can then tell it from a late rank.
  if (setting.stormy && fatal_stage == 0) fatal_stage = 1;
  // A rank that never joins leaves the others waiting, and so costs all their processes.
  if (setting.kind == tuttiKindDevice && fatal_stage == 0 && mishap >= Destroy) fatal_stage = 1;
  if (mishap == Exit && (fatal_stage == 0 || ranks_in(process_of[culprit]).size() > 1)) {
    mishap = Destroy;
  }
  recovers = mishap == Kill && teams.size() == 1 &&
             stages[fatal_stage].kind == Stage::Kind::Calls && random.one_in(2);
  // Each power of ten is as likely, as stages last from microseconds to many milliseconds.
  const bool meets = stages[fatal_stage].kind != Stage::Kind::Calls;
  const double scale = (setting.kind == tuttiKindDevice ? 10 : 1) * (meets ? 20 : 1);
  delay = scale * 1e-5 * double(random_bytes(random, 300) - 1);
  // On a busy machine, a whole delay may pass before init has begun to meet anybody.
  from_first_byte = fatal_stage == 0 && random.one_in(2);
}

bool Plan::add_odd_call(Random& random, Program& program) {
  std::vector<std::pair<size_t, size_t>> choices;
  for (size_t stage = 0; stage < stages.size(); ++stage) {
    for (size_t index = stages[stage].step.first; index < stages[stage].step.last; ++index) {
      if (can_differ(program.operations()[index])) choices.emplace_back(stage, index);
    }
  }
  if (choices.empty()) return false;
  std::tie(fatal_stage, odd_call) = random.pick(choices);
  const Operation usual = program.operations()[odd_call];
  const Team& team = *usual.comm;
  const int position = usual.verb == Verb::Transfer
                           ? random.pick(std::array{usual.root, usual.peer})
                           : random.below(team.size());
  culprit = team.members()[position];
  program.add(made_different(team.made_predictable(usual), random));
  return true;
}

std::vector<int> Plan::ranks_in(int process) const {
  std::vector<int> found;
  for (int rank = 0; rank < ranks(); ++rank) {
    if (process_of[rank] == process) found.push_back(rank);
  }
  return found;
}

bool Plan::is_guilty(int rank) const {
  const bool hits_process =
      mishap == Mishap::Kill || mishap == Mishap::StopThenKill || mishap == Mishap::StopThenResume;
  return rank == culprit || (hits_process && process_of[rank] == process_of[culprit]);
}

size_t Plan::call_of(int rank, size_t index) const {
  const bool is_odd = mishap == Mishap::Mismatch && rank == culprit && index == odd_call;
  return is_odd ? model->operations().size() - 1 : index;
}

int Plan::odd_team() const {
  int index = 0;
  while (&teams[index] != model->operations()[odd_call].comm) ++index;
  return index;
}

std::string Plan::describe() const {
  std::string text = fmt::format(
      "  {}{}; rank {} makes the id\n  mishap: {}, rank {}, {:.0f} us into stage {}{}\n  ranks:",
      teams.front().describe(), teams.front().blocking() ? "" : ", non-blocking", id_maker,
      kMishapNames[size_t(mishap)], culprit, delay * 1e6, fatal_stage,
      from_first_byte ? ", from its first byte" : "");
  for (int rank = 0; rank < ranks(); ++rank) {
    text += fmt::format(" {}=process{}@{}", rank, process_of[rank], hosts[process_of[rank]]);
  }
  if (!weather.empty()) text += "\n  weather:" + describe_weather(weather);
  for (size_t index = 1; index < teams.size(); ++index) {
    text += fmt::format("\n  communicator {}:", index);
    for (const int rank : teams[index].members()) text += fmt::format(" {}", rank);
  }
  for (size_t index = 0; index < stages.size(); ++index) {
    const Stage& stage = stages[index];
    text +=
        fmt::format("\n  stage {}: {}{}{}", index,
                    std::array{"init", "calls", "split", "end"}[size_t(stage.kind)],
                    stage.replays > 0 ? ", replayed" : "", stage.then_check ? ", then a wait" : "");
    for (size_t call = stage.step.first; call < stage.step.last; ++call) {
      text += "\n    " + test::describe(model->operations()[call]);
      const size_t odd = call_of(culprit, call);
      if (odd != call) text += "\n      against " + test::describe(model->operations()[odd]);
    }
  }
  return text + (recovers ? "\n  and then Shrink\n" : "\n");
}

}  // namespace tutti::test::chaos

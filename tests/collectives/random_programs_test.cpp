#include "collectives/scenario.h"
#include "support/programs.h"

namespace tutti::test {

SCENARIO(RandomPrograms, kCore) {
  Communicator& whole = worker.everyone();
  for (size_t round = 0; round < (options().full ? 20 : 1); ++round) {
    const SplitArguments split = random_split(worker.random(), whole.size());
    const auto parts = whole.split(split.colors, split.keys);
    ProgramShape shape{{&whole, &whole}, kMiB};
    for (const auto& part : parts) shape.teams.push_back(part.get());

    for (size_t i = 0; i < worker.scaled(24, 1); ++i) {
      Program program;
      add_random_steps(program, 12, worker.random(), shape);
      verify(whole, program);
    }
  }
}

}  // namespace tutti::test

#include "common/command.h"
#include "common/own_library.h"

// One line per subcommand, in the order of `tutti --help`. X(name) stands for
// `std::unique_ptr<Command> make_name_command()`, which the subcommand's folder defines.
// clang-format off
#define TUTTI_SUBCOMMANDS(X) \
  /* Measuring */ \
  X(bench) \
  X(tune) \
  /* Reading reports */ \
  X(audit) \
  X(busbw) \
  /* Predicting */ \
  X(model) \
  /* Looking into a job */ \
  X(status) \
  /* Setting up */ \
  X(doctor) \
  X(topo) \
  X(run) \
  X(config)
// clang-format on

namespace tutti::cli {
#define TUTTI_DECLARE_SUBCOMMAND(name) std::unique_ptr<Command> make_##name##_command();
TUTTI_SUBCOMMANDS(TUTTI_DECLARE_SUBCOMMAND)
}  // namespace tutti::cli

int main(int argc, char** argv) {
  tutti::cli::choose_own_vendor();
#define TUTTI_LIST_SUBCOMMAND(name) {#name, tutti::cli::make_##name##_command},
  return tutti::cli::dispatch({TUTTI_SUBCOMMANDS(TUTTI_LIST_SUBCOMMAND)}, {argv + 1, argv + argc});
}

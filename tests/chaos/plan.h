// Everything that a seed decides about one run. Each process works it out for itself.
#pragma once

#include <deque>
#include <optional>

#include "chaos/weather.h"
#include "support/programs.h"

namespace tutti::test::chaos {

inline constexpr int kMaxRanks = 16;
inline constexpr size_t kMaxImageBytes = 12 * kMiB;

enum class Mishap {
  Kill,
  StopThenResume,  // Both end the stop once a stall report names the rank, or nobody waits for it.
  StopThenKill,
  Abort,  // From a second thread.
  Mismatch,
  Destroy,
  Exit,
  None,
};
inline constexpr std::array kMishapNames{"kill",     "stop, resume",     "stop, kill",    "abort",
                                         "mismatch", "leave by destroy", "leave by exit", "none"};

// What all runs of a batch have in common.
struct Setting {
  tuttiKind_t kind = tuttiKindHost;
  bool calm = false;    // 16 ranks repeat their program, and nothing goes wrong.
  bool stormy = false;  // Every run has several hosts, and faults of the network between them.
};

inline int most_ranks_per_process(const Setting& setting) {
  return setting.kind == tuttiKindDevice ? 2 : 3;
}

struct Stage {
  enum class Kind { Init, Calls, Split, End };
  Kind kind;
  Step step = {};
  bool then_check = false;
  int replays = 0;  // Of a CUDA graph. 0 makes the calls eagerly.
};

class Plan {
 public:
  Plan(const Setting& batch, uint64_t own_seed);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  int ranks() const { return int(process_of.size()); }
  int processes() const { return int(hosts.size()); }
  std::vector<int> ranks_in(int process) const;
  // The culprit, and the ranks that share its fate.
  bool is_guilty(int rank) const;
  // The call that a rank makes where the program has call `index`.
  size_t call_of(int rank, size_t index) const;
  // Which of `teams` has the mismatch.
  int odd_team() const;
  std::string describe() const;

  Setting setting;
  uint64_t seed;
  std::vector<int> process_of;     // By rank.
  std::vector<std::string> hosts;  // By process.
  Environment variables;
  bool library_memory = false;
  int id_maker = 0;

  std::deque<Team> teams;  // The whole first, and then what the split gives.
  SplitArguments split;
  std::vector<Stage> stages;
  std::optional<Model> model;
  int rounds = 1;

  std::vector<Gust> weather;
  Mishap mishap = Mishap::None;
  int culprit = -1;
  size_t fatal_stage = 0;
  double delay = 0;              // From the start of that stage.
  bool from_first_byte = false;  // In init, it counts from when the process first sends one.
  bool recovers = false;         // After a kill, the survivors shrink the whole and use it.
  size_t odd_call = 0;           // In place of which the culprit makes the model's last call.

 private:
  void place_ranks(Random& random);
  void choose_variables(Random& random);
  Program write_program(Random& random);
  void choose_mishap(Random& random, Program& program);
  bool add_odd_call(Random& random, Program& program);
};

}  // namespace tutti::test::chaos

// How this process was launched, as its environment tells. Knows torchrun and whatever sets its
// variables, `tutti run -n`, Open MPI, MPICH and srun.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tutti {

// Names a job of `tutti run -n`, whose MASTER_PORT may be one that other jobs have too.
inline constexpr const char* kRunJobVariable = "TUTTI_RUN_JOB";

struct Launch {
  std::string launcher;
  int rank = 0;
  int size = 1;
  int local_rank = 0;  // The rank, where the launcher does not say.
  bool is_on_one_host = true;

  std::string job;        // The same on all hosts. Empty where the launcher names none.
  std::string local_job;  // Tells the jobs on one host apart.
  std::optional<int> master_port;
  std::string first_host;  // Where rank 0 runs, if that is known.
  // Otherwise the addresses of mpirun's own host, which runs rank 0 unless it was told not to.
  std::vector<std::string> mpirun_addresses;
};

// The innermost, where launchers nest. Throws ncclInvalidUsage for a value that makes no sense.
std::optional<Launch> find_launch();

// Like find_launch(), but it also throws where a rank is given without a size, or the reverse.
// A process without a launcher is a job of one.
Launch require_launch();

// Takes this process out of any launcher's job, as far as the two above can tell.
void forget_launch();

}  // namespace tutti

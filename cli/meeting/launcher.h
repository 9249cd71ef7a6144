// The launcher that started this process, as its environment tells.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/host_patterns.h"

namespace tutti::cli {

// Where the first process waits for the others.
struct MeetingPoint {
  std::string host;  // Empty for a Unix socket on this machine.
  std::string port;  // Or that socket's name.
};

struct Launcher {
  std::string name;
  std::string job;  // The same on all hosts. Empty where the launcher names none.
  int process = 0;
  int processes = 1;
  std::optional<MeetingPoint> meeting_point;  // Unknown for mpirun over several hosts.
};

// Knows torchrun (and any launcher that sets its variables), Open MPI, MPICH and srun.
std::optional<Launcher> find_launcher();

// The one that the user gave, else the launcher's. Throws InputError if there is neither.
MeetingPoint choose_meeting_point(const Launcher& launcher,
                                  const std::optional<MeetingPoint>& given);

// From "host:port" or "[v6]:port". Throws InputError.
MeetingPoint parse_meeting_point(std::string_view text);

// Empty outside a step.
std::vector<std::string> hosts_of_slurm_step();

}  // namespace tutti::cli

#include "base/launch.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/host_patterns.h"
#include "base/process_facts.h"

namespace tutti {
namespace {

constexpr int kMostLaunchedRanks = 1 << 17;
constexpr int kMostAncestors = 32;

struct LauncherNames {
  const char* launcher;
  const char* rank;
  const char* size;
  const char* local_rank;
  const char* local_size;
};

// In the order in which they usually nest, the innermost first.
constexpr std::array<LauncherNames, 5> kLauncherNames{{
    {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"mpirun", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
    // For a container that is handed only the best-known of them.
    {"srun", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "SLURM_TASKS_PER_NODE"},
}};
constexpr const LauncherNames* kTorchrun = &kLauncherNames[0];
constexpr const LauncherNames* kOpenMpi = &kLauncherNames[1];
constexpr const LauncherNames* kMpich = &kLauncherNames[2];
constexpr const LauncherNames* kSlurmStep = &kLauncherNames[3];
constexpr const LauncherNames* kSlurmJob = &kLauncherNames[4];

std::string launch_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_given(const char* name) { return !launch_variable(name).empty(); }

int launch_number(const char* name, int least, int most) {
  const std::string text = launch_variable(name);
  int value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || *rest != '\0' || value < least || value > most) {
    fail(ncclInvalidUsage, "{}: '{}' is not a whole number from {} to {}", name, text, least, most);
  }
  return value;
}

bool has_launched(const LauncherNames* names) {
  if (!is_given(names->rank) || !is_given(names->size)) return false;
  // srun sets PMI_RANK too, but not MPICH's own variables.
  if (names == kMpich) return is_given(names->local_size) || !is_given(kSlurmStep->size);
  // A batch script is task 0 of the job's tasks, yet runs alone. Slurm gives it a task's pid.
  return names != kSlurmJob ||
         (!is_given("SLURM_TASK_PID") && launch_variable("ENVIRONMENT") != "BATCH");
}

struct Starter {
  const LauncherNames* names;
  pid_t process;
};

// A launcher lacks the variables that it gives out, so the nearest such ancestor is the innermost.
Starter find_starter(const std::vector<const LauncherNames*>& candidates) {
  pid_t ancestor = getppid();
  for (int step = 0; step < kMostAncestors && ancestor > 0; ++step) {
    const std::vector<std::string> entries = environment_of_process(ancestor);
    const auto shares = [&](const char* name) {
      return std::count(entries.begin(), entries.end(), name + ("=" + launch_variable(name))) > 0;
    };
    for (const LauncherNames* names : candidates) {
      if (!shares(names->rank) || !shares(names->size)) return {names, ancestor};
    }
    ancestor = parent_of_process(ancestor);
  }
  return {candidates.front(), 0};
}

// Open MPI 4 has "JOB;tcp://IP,IP:PORT", and Open MPI 5 names a job "prterun-HOST-PID@N".
void describe_open_mpi(Launch& launch) {
  launch.job = launch_variable("PMIX_NAMESPACE");
  const std::string uri = launch_variable("OMPI_MCA_orte_hnp_uri");
  if (const size_t scheme = uri.find("tcp://"); scheme != std::string::npos) {
    const size_t start = scheme + std::string_view("tcp://").size();
    launch.mpirun_addresses = expand_slurm_hosts(uri.substr(start, uri.find(':', start) - start));
  } else if (const size_t first = launch.job.find('-'), last = launch.job.rfind('-');
             first < last) {
    launch.mpirun_addresses = {launch.job.substr(first + 1, last - first - 1)};
  }
}

// MPICH's variables name no job, but its proxy on each host is told where mpirun listens.
void describe_mpich(Launch& launch, pid_t proxy) {
  launch.job = launch_variable("PMI_JOBID");
  const std::vector<std::string> words = arguments_of_process(proxy);
  const auto option = std::find(words.begin(), words.end(), "--control-port");
  if (words.end() - option < 2) return;
  const size_t colon = option[1].rfind(':');
  launch.job += option[1].substr(colon + 1);
  launch.mpirun_addresses = {option[1].substr(0, colon)};
}

void describe_job(Launch& launch, const Starter& starter) {
  if (starter.names == kTorchrun) {
    // `tutti run -n` removes an outer torchrun's name, so one that is there is an inner one's.
    const bool is_own = is_given(kRunJobVariable) && !is_given("TORCHELASTIC_RUN_ID");
    if (is_own) launch.launcher = "tutti run";
    launch.job = launch_variable(is_own ? kRunJobVariable : "TORCHELASTIC_RUN_ID") +
                 launch_variable("MASTER_PORT");
  } else if (starter.names == kOpenMpi) {
    describe_open_mpi(launch);
  } else if (starter.names == kMpich) {
    describe_mpich(launch, starter.process);
  } else if (is_given("SLURM_JOB_ID")) {
    launch.job = launch_variable("SLURM_JOB_ID") + "." + launch_variable("SLURM_STEP_ID");
  }
  launch.local_job = launch.job.empty() ? std::to_string(starter.process) : launch.job;
  launch.local_job +=
      fmt::format(" in {}.{}", launch_variable("SLURM_JOB_ID"), launch_variable("SLURM_STEP_ID"));
}

std::string find_first_host(const Launch& launch) {
  if (is_given("MASTER_ADDR")) return launch_variable("MASTER_ADDR");
  // Inside an allocation, mpirun's own step covers only the other hosts.
  std::vector<std::string> hosts;
  if (launch.launcher != "mpirun")
    hosts = expand_slurm_hosts(launch_variable("SLURM_STEP_NODELIST"));
  if (hosts.empty() && launch.mpirun_addresses.empty()) {
    hosts = expand_slurm_hosts(launch_variable("SLURM_JOB_NODELIST"));
  }
  return hosts.empty() ? "" : hosts.front();
}

void refuse_half_launch() {
  for (const LauncherNames* names : {kTorchrun, kOpenMpi, kMpich}) {
    if (is_given(names->rank) == is_given(names->size)) continue;
    const bool has_rank = is_given(names->rank);
    fail(ncclInvalidUsage, "{} is set, but {} is not; set both, or neither for a job of one rank",
         has_rank ? names->rank : names->size, has_rank ? names->size : names->rank);
  }
  if (is_given(kTorchrun->local_rank)) {
    fail(ncclInvalidUsage, "LOCAL_RANK is set, but RANK and WORLD_SIZE are not; set them too");
  }
  if (is_given("SLURM_PROCID") && launch_variable("SLURM_PROCID") != "0") {
    fail(ncclInvalidUsage, "SLURM_PROCID is set, but SLURM_STEP_NUM_TASKS is not; pass it on too");
  }
}

}  // namespace

std::optional<Launch> find_launch() {
  std::vector<const LauncherNames*> candidates;
  for (const LauncherNames& names : kLauncherNames) {
    if (has_launched(&names)) candidates.push_back(&names);
  }
  if (candidates.empty()) return std::nullopt;
  const Starter starter = find_starter(candidates);
  const LauncherNames& names = *starter.names;

  Launch launch;
  launch.launcher = names.launcher;
  launch.size = launch_number(names.size, 1, kMostLaunchedRanks);
  launch.rank = launch_number(names.rank, 0, launch.size - 1);
  launch.local_rank = is_given(names.local_rank)
                          ? launch_number(names.local_rank, 0, kMostLaunchedRanks)
                          : launch.rank;
  launch.is_on_one_host = launch.size == 1 ||
                          launch_variable(names.local_size) == launch_variable(names.size) ||
                          (launch.launcher == "srun" && launch_variable("SLURM_NNODES") == "1");
  if (is_given("MASTER_PORT") && !launch.is_on_one_host) {
    launch.master_port = launch_number("MASTER_PORT", 1, 65535);
  }
  describe_job(launch, starter);
  launch.first_host = find_first_host(launch);
  return launch;
}

Launch require_launch() {
  const std::optional<Launch> launch = find_launch();
  if (!launch) refuse_half_launch();
  return launch.value_or(Launch{});
}

void forget_launch() {
  for (const LauncherNames& names : kLauncherNames) {
    for (const char* name : {names.rank, names.size, names.local_rank}) unsetenv(name);
  }
}

}  // namespace tutti

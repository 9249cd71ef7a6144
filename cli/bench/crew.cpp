#include "bench/crew.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "common/units.h"
#include "driver/probe.h"

namespace tutti::cli::bench {
namespace {

constexpr size_t kScratchBytes = 4096;
constexpr double kHealthPeriodSeconds = 0.01;

HostName this_host_name() {
  HostName name{};
  gethostname(name.data(), name.size() - 1);
  return name;
}

void bind_to_core(int turn) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) fail_with_errno("listing the cores");
  turn %= CPU_COUNT(&allowed);
  int core = 0;
  while (!CPU_ISSET(core, &allowed) || turn-- > 0) ++core;
  CPU_ZERO(&allowed);
  CPU_SET(core, &allowed);
  if (sched_setaffinity(0, sizeof(allowed), &allowed) != 0) fail_with_errno("binding to a core");
}

// Untouched pages would all read from one cached page of zeros.
Memory allocate_touched(Device& device, size_t bytes) {
  Memory memory = device.allocate(bytes);
  device.fill({memory.get(), bytes}, std::vector<std::byte>(kScratchBytes, std::byte{0x3c}));
  return memory;
}

// The kernel would grant the buffers, and kill a process once they are filled.
void require_host_memory(const Plan& plan, int threads_on_host, bool has_plain_buffers) {
  double pairs = has_plain_buffers ? 1 : 0;
  for (const Entry& entry : plan.entries) pairs += entry.registration != Registration::None;
  const double needed =
      2 * pairs * double(plan.buffer_bytes()) * threads_on_host * plan.layout.ranks_per_thread;
  const double present = double(sysconf(_SC_PHYS_PAGES)) * double(sysconf(_SC_PAGESIZE));
  if (needed > present) {
    refuse("the buffers need {}, and this host has {}; lower -e or --ranks", format_size(needed),
           format_size(present));
  }
}

}  // namespace

void Crew::assemble() {
  team.join();
  const HostName host = this_host_name();
  const std::vector<HostName> hosts = team.gather(host);
  const auto threads_on_host = int(std::count(hosts.begin(), hosts.end(), host));
  is_on_one_host_ = size_t(threads_on_host) == hosts.size();
  // Names can repeat across machines, but a Unix socket proves that there is one.
  shares_clock_ = plan.layout.meeting_point.host.empty();
  open_devices(int(std::count(hosts.begin(), hosts.begin() + team.member(), host)));
  call_roll();
  if (most_ranks_on_a_gpu() > 1) let_nccl_share_gpus();
  allocate_buffers(threads_on_host);
}

void Crew::open_devices(int local_thread) {
  const bool wants_gpu = plan.device == DeviceChoice::Gpu ||
                         (plan.device == DeviceChoice::Auto && driver::device_count() > 0);
  if (!wants_gpu && plan.method.graph_launches > 0) refuse("-G needs a GPU, and this run has none");
  if (!wants_gpu && plan.binds_cores) bind_to_core(local_thread);
  const int count = plan.layout.ranks_per_thread;
  ranks.resize(size_t(count));
  for (int index = 0; index < count; ++index) {
    LocalRank& own = ranks[size_t(index)];
    own.rank = team.member() * count + index;
    own.device = wants_gpu ? open_gpu(local_thread * count + index) : open_host();
  }
}

void Crew::call_roll() {
  roster.resize(size_t(plan.layout.ranks()));
  for_each_rank([&](size_t index, LocalRank& own) {
    const auto all = team.gather(RankInfo{this_host_name(), getpid(), own.device->info()});
    for (size_t member = 0; member < all.size(); ++member) {
      roster[member * ranks.size() + index] = all[member];
    }
  });
  for (size_t rank = 0; rank < roster.size(); ++rank) {
    if (roster[rank].device.is_gpu == is_on_gpu()) continue;
    refuse("only one of ranks 0 and {} has a GPU; use --device host", rank);
  }
}

void Crew::let_nccl_share_gpus() {
  const auto is_other = [](const Entry& entry) { return !entry.library.is_tutti; };
  if (std::none_of(plan.entries.begin(), plan.entries.end(), is_other)) return;
  // One thread of each process writes, while the others are held at these barriers.
  team.barrier();
  if (team.member() % plan.layout.threads == 0) {
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
    setenv("NCCL_NVLS_ENABLE", "0", 0);
    if (is_on_one_host_) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  }
  team.barrier();
}

void Crew::allocate_buffers(int threads_on_host) {
  progress.begin("allocating buffers");
  const auto is_plain = [](const Entry& entry) { return entry.registration == Registration::None; };
  const bool needs_plain =
      plan.measures_copy || std::any_of(plan.entries.begin(), plan.entries.end(), is_plain);
  if (!is_on_gpu()) require_host_memory(plan, threads_on_host, needs_plain);
  const size_t bytes = plan.buffer_bytes();
  for_each_rank([&](size_t, LocalRank& own) {
    own.scratch = allocate_touched(*own.device, kScratchBytes);
    if (!needs_plain) return;
    own.plain = {allocate_touched(*own.device, bytes), allocate_touched(*own.device, bytes)};
  });
}

// The watching thread bounds this wait.
void Crew::await_devices(const std::function<void()>& check_health) {
  for_each_rank([](size_t, LocalRank& own) { own.device->mark(); });
  for_each_rank([&](size_t, LocalRank& own) {
    if (own.device->passed_mark()) return;
    for (auto checked = Clock::now(); !own.device->passed_mark(); sched_yield()) {
      if (seconds_since(checked) < kHealthPeriodSeconds) continue;
      check_health();
      if (own.device->is_idle()) return;
      checked = Clock::now();
    }
  });
}

int Crew::ranks_on_gpu_of(int rank) const {
  const DeviceInfo& own = roster[size_t(rank)].device;
  return int(std::count_if(roster.begin(), roster.end(), [&](const RankInfo& other) {
    return own.is_gpu && other.device.uuid == own.uuid;
  }));
}

int Crew::most_ranks_on_a_gpu() const {
  int most = 0;
  for (int rank = 0; rank < int(roster.size()); ++rank)
    most = std::max(most, ranks_on_gpu_of(rank));
  return most;
}

}  // namespace tutti::cli::bench

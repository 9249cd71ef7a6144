#include "bench/request.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/call.h"
#include "base/log.h"
#include "common/output.h"
#include "common/units.h"
#include "control/messages/secret.h"
#include "driver/vendor.h"
#include "html/page.h"
#include "plugin/conf_file.h"

namespace tutti::cli::bench {
namespace {

constexpr size_t kMostSizes = 100'000;
constexpr size_t kMostSweeps = 100'000;
constexpr size_t kDefaultFirstSize = 8;
constexpr size_t kDefaultLastSize = size_t{128} << 20;

void plan_size_range(const Request& request, Plan& plan) {
  const size_t last =
      request.last_size.value_or(std::max(kDefaultLastSize, request.first_size.value_or(0)));
  const size_t first = request.first_size.value_or(std::min(kDefaultFirstSize, last));
  if (first > last) refuse("the first size, {} B, is above the last, {} B", first, last);
  // As in nccl-tests, a factor of 1 selects the step, which is 1 MiB unless given.
  const auto factor = size_t(request.size_factor.value_or(request.size_step ? 1 : 2));
  const size_t step = request.size_step.value_or(size_t{1} << 20);
  if (factor == 1 && step == 0) refuse("the step between sizes is 0");
  plan.step = factor > 1 ? fmt::format("{}(factor)", factor) : fmt::format("{}(bytes)", step);
  for (size_t size = first; size <= last;) {
    if (plan.sizes.size() == kMostSizes) refuse("a sweep may have {} sizes at most", kMostSizes);
    plan.sizes.push_back(size);
    size = factor > 1 ? std::max<size_t>(size * factor, 1) : size + step;
  }
}

void plan_sizes(const Request& request, Plan& plan) {
  if (request.sizes.empty()) {
    plan_size_range(request, plan);
  } else if (request.first_size || request.last_size || request.size_step || request.size_factor) {
    refuse("--sizes cannot be combined with -b, -e, -i or -f");
  } else {
    plan.sizes = request.sizes;
    plan.step = "0(list)";
  }
  if (*std::max_element(plan.sizes.begin(), plan.sizes.end()) > kMaxSegmentBytes) {
    refuse("a size must be below 1 TiB");
  }
}

void lay_out_launched(const Request& request, const Launcher& launcher, Layout& layout) {
  layout.processes = launcher.processes;
  layout.launcher = launcher;
  if (request.pretends_gpus)
    refuse("--gpu-each starts its own ranks; run it without {}", launcher.name);
  if (request.as_threads || request.as_group ||
      request.ranks.value_or(layout.ranks()) != layout.ranks()) {
    refuse("{} started {} processes; leave out --ranks, --threads and --group, or use -t and -g",
           launcher.name, launcher.processes);
  }
  layout.meeting_point = choose_meeting_point(launcher, request.meeting_point);
  if (request.hosts && !layout.meeting_point.host.empty()) {
    refuse("--hosts is for one machine, and {} may have used several", launcher.name);
  }
}

void lay_out_own(const Request& request, Layout& layout) {
  if (request.meeting_point) refuse("--rendezvous needs a launcher that starts several processes");
  const int per_process = layout.ranks();
  const bool is_spelled_out = request.threads || request.ranks_per_thread;
  const int hosts = request.hosts.value_or(1);
  if (hosts > Request::kMostOwnRanks) refuse("at most {} hosts can start", Request::kMostOwnRanks);
  const int ranks =
      request.ranks.value_or(is_spelled_out ? per_process * hosts : std::max(2, hosts));
  if (ranks > Request::kMostOwnRanks) refuse("at most {} ranks can start", Request::kMostOwnRanks);
  if (is_spelled_out && (request.as_threads || request.as_group)) {
    refuse("-t and -g cannot be combined with --threads or --group");
  }
  if (request.pretends_gpus && (is_spelled_out || request.as_processes || request.as_group)) {
    refuse("--gpu-each makes each rank a thread; leave out --processes, --group, -t and -g");
  }
  const bool fills_one_process =
      request.pretends_gpus || request.as_threads || request.as_group || !request.hosts;
  if (is_spelled_out || request.as_processes || !fills_one_process) {
    if (ranks % per_process != 0)
      refuse("{} ranks do not fill processes of {}", ranks, per_process);
    layout.processes = ranks / per_process;
  } else {
    if (ranks % hosts != 0) refuse("{} ranks do not fill {} hosts; use --processes", ranks, hosts);
    layout.processes = request.pretends_gpus ? 1 : hosts;
    (request.as_group ? layout.ranks_per_thread : layout.threads) = ranks / layout.processes;
  }
  const auto now = std::chrono::steady_clock::now().time_since_epoch().count();
  layout.meeting_point = {"", fmt::format("{}-{}", getpid(), now)};
}

Settings settings_for_meeting(const MeetingPoint& point) {
  if (point.host.empty()) {
    Settings settings;
    settings.secret = kNoSecret;  // The kernel says which user is at the other end.
    return settings;
  }
  // An environment plugin starts once in a process, and that is left to the library under test.
  // So is any complaint about the settings.
  log::silence();
  std::vector<ConfigProblem> problems;
  apply_conf_files(problems);
  return read_settings();
}

Layout plan_layout(const Request& request) {
  if (int(request.as_threads) + int(request.as_processes) + int(request.as_group) > 1) {
    refuse("choose one of --threads, --processes and --group");
  }
  Layout layout;
  layout.threads = request.threads.value_or(1);
  layout.ranks_per_thread = request.ranks_per_thread.value_or(1);
  if (layout.ranks() > Request::kMostOwnRanks) {
    refuse("a process may hold {} ranks at most", Request::kMostOwnRanks);
  }
  const std::optional<Launcher> launcher = find_launcher();
  if (launcher && launcher->processes > 1) {
    lay_out_launched(request, *launcher, layout);
  } else {
    lay_out_own(request, layout);
  }
  layout.meeting_settings = settings_for_meeting(layout.meeting_point);
  layout.pretended_hosts = request.hosts.value_or(0);
  layout.pretends_gpus = request.pretends_gpus;
  if (layout.pretended_hosts > layout.processes && !layout.pretends_gpus) {
    refuse("{} hosts need a process each, and the run has {}", layout.pretended_hosts,
           layout.processes);
  }
  return layout;
}

void add_series(const Request& request, Benchmark benchmark, Plan& plan) {
  const int ranks = plan.layout.ranks();
  const int first_root = has_root(benchmark) ? request.root.value_or(0) : 0;
  const int last_root = has_root(benchmark) ? request.root.value_or(ranks - 1) : 0;
  if (last_root >= ranks) refuse("root {} is not among {} ranks", last_root, ranks);
  const bool in_pairs = request.in_pairs && benchmark == Benchmark::SendRecv;
  if (in_pairs && ranks % 2 != 0) refuse("--pairs needs an even number of ranks, not {}", ranks);
  const std::vector<ReduceOp> ops = reduces(benchmark) ? request.ops : std::vector{ReduceOp::Sum};
  for (const DataType type : request.types) {
    for (const ReduceOp op : ops) {
      for (int root = first_root; root <= last_root; ++root) {
        plan.series.push_back({benchmark, type, op, root, ranks, in_pairs});
      }
      if (plan.series.size() > kMostSweeps) refuse("a run may have {} sweeps at most", kMostSweeps);
    }
  }
}

void require_calls(const Request& request, const Entry& entry) {
  const Library& library = entry.library;
  const auto require = [&](bool is_present, const char* purpose) {
    if (!is_present) refuse("{} lacks the calls for {}", library.path, purpose);
  };
  if (entry.registration != Registration::None) {
    require(library.ncclMemAlloc && library.ncclMemFree && library.ncclCommRegister &&
                library.ncclCommDeregister,
            "registering buffers");
  }
  if (entry.registration == Registration::Window) {
    require(library.ncclCommWindowRegister && library.ncclCommWindowDeregister, "windows");
  }
  if (entry.puts) require(library.ncclPutSignal && library.ncclWaitSignal, "puts");
  if (std::count(request.ops.begin(), request.ops.end(), ReduceOp::PreMulSum) > 0) {
    require(library.ncclRedOpCreatePreMulSum && library.ncclRedOpDestroy, "mulsum");
  }
}

// From "PATH", "PATH,register=N" or "PATH,puts".
Entry plan_entry(const Request& request, const std::string& text) {
  constexpr std::string_view kSuffix = ",register=";
  const bool puts = text.ends_with(",puts");
  const size_t suffix = puts ? text.rfind(',') : text.rfind(kSuffix);
  Entry entry{load_library(text.substr(0, suffix)), request.registration, ""};
  entry.name = entry.library.name;
  if (puts) {
    entry.registration = Registration::Window;
    entry.puts = true;
    entry.name += "+puts";
  } else if (suffix != std::string::npos) {
    entry.registration = Registration(parse_integer(text.substr(suffix + kSuffix.size()), 0, 2));
    entry.name += fmt::format("+R{}", int(entry.registration));
  }
  require_calls(request, entry);
  return entry;
}

void plan_entries(const Request& request, Plan& plan) {
  const std::vector<std::string> own{"tutti"};
  for (const std::string& text : request.libraries.empty() ? own : request.libraries) {
    Entry entry = plan_entry(request, text);
    const auto has_same_name = [&](const Entry& other) { return other.name == entry.name; };
    if (std::any_of(plan.entries.begin(), plan.entries.end(), has_same_name)) {
      entry.name += fmt::format("#{}", plan.entries.size() + 1);
    }
    for (int host = 0; plan.layout.pretends_gpus && host < plan.layout.pretended_hosts; ++host) {
      entry.copies.push_back(load_copy(entry.library));
    }
    plan.entries.push_back(std::move(entry));
  }
}

DeviceChoice plan_device(DeviceChoice asked) {
  if (asked == DeviceChoice::Auto) asked = read_settings().device;
  if (TUTTI_HAS_CUDA || driver::vendor() == driver::Vendor::Amd) return asked;
  if (asked == DeviceChoice::Gpu) refuse("this build has no GPU support; build it with nvcc");
  return DeviceChoice::Host;
}

// So that a typing mistake does not cost the whole run.
void require_writable(const std::string& path) {
  if (path.empty() || access(path.c_str(), W_OK) == 0) return;
  const size_t slash = path.rfind('/');
  const std::string folder = slash == std::string::npos ? "." : path.substr(0, slash + 1);
  if (access(folder.c_str(), W_OK) != 0) refuse("cannot write {}: no writable folder", path);
}

}  // namespace

Plan make_plan(const Request& request) {
  Plan plan = request.plan;
  plan_sizes(request, plan);
  plan.layout = plan_layout(request);
  const std::vector<Benchmark> usual{Benchmark::AllReduce};
  for (int cycle = 0; cycle < request.cycles; ++cycle) {
    for (const Benchmark benchmark : request.benchmarks.empty() ? usual : request.benchmarks) {
      add_series(request, benchmark, plan);
    }
  }
  if (plan.method.graph_launches > 0 && plan.method.blocking != Blocking::None) {
    refuse("-z cannot be combined with -G, as a graph holds no waits");
  }
  if (!plan.layout.launcher || plan.layout.launcher->process == 0) {
    require_writable(plan.output.json_path);
    require_writable(plan.output.html_path);
    require_replaceable(plan.output.json_path, "JSON", {"{"});
    require_room_for_page(plan.output.html_path);
  }
  if (request.pretends_gpus && plan.device == DeviceChoice::Host) refuse("--gpu-each needs a GPU");
  plan.device = plan_device(request.pretends_gpus ? DeviceChoice::Gpu : plan.device);
  plan_entries(request, plan);
  return plan;
}

}  // namespace tutti::cli::bench

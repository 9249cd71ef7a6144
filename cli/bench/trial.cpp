#include "bench/trial.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/units.h"

namespace tutti::cli::bench {
namespace {

// Limits on what the budget may choose. A GPU's launch queue holds about a thousand calls, and
// capturing one costs far more than replaying it.
constexpr int kMostHostCalls = 1'000'000;
constexpr int kMostLaunchedCalls = 500;
constexpr int kMostCapturedCalls = 100;
constexpr int kMostGraphLaunches = 10;

double combine(std::vector<double> seconds, Average average) {
  switch (average) {
    case Average::FirstRank:
      return seconds.front();
    case Average::Mean:
      return std::accumulate(seconds.begin(), seconds.end(), 0.0) / double(seconds.size());
    case Average::Fastest:
      return *std::min_element(seconds.begin(), seconds.end());
    default:
      return *std::max_element(seconds.begin(), seconds.end());
  }
}

template <typename Record>
double combine(const std::vector<Record>& records, double Record::*field, Average average) {
  std::vector<double> seconds;
  seconds.reserve(records.size());
  for (const Record& record : records) seconds.push_back(record.*field);
  return combine(std::move(seconds), average);
}

int how_many_fit(double whole, double part, int most) {
  return int(std::clamp(std::ceil(whole / std::max(part, 1e-9)), 1.0, double(most)));
}

uint64_t count_wrong_on(Device& device, std::span<const std::byte> output, const Pattern& pattern,
                        const Period& expected) {
  if (output.empty()) return 0;
  const size_t chunk = Device::kLargestView / expected.size() * expected.size();
  uint64_t wrong = 0;
  for (size_t at = 0; at < output.size(); at += chunk) {
    const auto part = output.subspan(at, std::min(chunk, output.size() - at));
    wrong += pattern.count_wrong(device.view(part), expected);
  }
  return wrong;
}

}  // namespace

Trial::Trial(Crew& crew, Contender& contender, const Workload& workload, const std::string& name)
    : crew_(crew),
      contender_(contender),
      method_(crew.plan.method),
      activity_(fmt::format("running {} ({}, {}) with {}", workload.series.title(),
                            format_size(double(workload.series.bytes_for(workload.count))),
                            placement_name(workload.placement), name)) {
  crew_.progress.begin(activity_);
  contender_.select(workload);
}

void Trial::prepare(double batch_seconds) {
  crew_.progress.begin(activity_);
  if (contender_.is_collective()) write_inputs(0);
  if (method_.warmups > 0) run_timed(method_.warmups);
  if (method_.iterations) {
    iterations_ = *method_.iterations;
    launches_ = std::max(method_.graph_launches, 1);
  } else {
    choose_batch_length(batch_seconds);
  }
  timing_.calls_per_batch = int64_t{iterations_} * launches_ * method_.calls_per_iteration;
  if (method_.graph_launches == 0) return;

  capture(iterations_, method_.calls_per_iteration);
  launch_graphs(1);  // The first launch is slower.
  await();
  crew_.team.barrier();
}

void Trial::choose_batch_length(double batch_seconds) {
  const bool uses_graph = method_.graph_launches > 0;
  const int most_calls = uses_graph          ? kMostCapturedCalls
                         : crew_.is_on_gpu() ? kMostLaunchedCalls
                                             : kMostHostCalls;
  const int most = std::max(most_calls / method_.calls_per_iteration, 1);
  // Longer and longer probes, until starting and stopping no longer dominate. One may be hit by a
  // passing delay, so the fastest counts.
  double each = INFINITY;
  for (int probe = 1, slow_probes = 0; slow_probes < 2;) {
    const double seconds = combine(run_timed(probe), &Elapsed::seconds, Average::Slowest);
    each = std::min(each, seconds / probe);
    if (each * probe > batch_seconds / 8) {
      ++slow_probes;
    } else if (probe == most) {
      break;
    } else {
      probe = std::min(probe * 8, most);
    }
  }
  const int least_launches = std::max(method_.graph_launches, 1);
  iterations_ = how_many_fit(batch_seconds, each * least_launches, most);
  if (uses_graph && iterations_ == most) {
    // A replay is faster than the launches that the probes timed.
    launches_ = how_many_fit(4 * batch_seconds, each * iterations_, kMostGraphLaunches);
  }
  launches_ = std::max(launches_, least_launches);
  expected_batch_seconds_ = each * iterations_ * least_launches;
}

void Trial::time_batch() {
  crew_.progress.begin(activity_);
  const std::vector<Elapsed> all = run_timed(iterations_);
  // Nothing ties the ranks' copies together, so all are done only when the last is.
  const Average average = contender_.is_collective() ? method_.average : Average::Slowest;
  const auto calls = double(timing_.calls_per_batch);
  timing_.batch_seconds.push_back(combine(all, &Elapsed::seconds, average) / calls);
  timing_.cpu_seconds.push_back(combine(all, &Elapsed::enqueuing_seconds, average) / calls);
}

std::vector<Trial::Elapsed> Trial::run_timed(int iterations) {
  // Taking turns would add to the time. A stream keeps the queue that it gets here.
  if (!graphs_.empty()) {
    launch_graphs(1);
    await();
  }
  const Clock::time_point start = crew_.start_together();
  double untimed_seconds = 0;
  if (graphs_.empty()) {
    untimed_seconds = enqueue_iterations(iterations);
  } else {
    launch_graphs(launches_, false);
  }
  Elapsed own{.enqueuing_seconds = seconds_since(start) - untimed_seconds};
  await();
  own.seconds = seconds_since(start) - untimed_seconds;
  return crew_.team.gather(own);
}

// Returns the seconds that are not to count.
double Trial::enqueue_iterations(int iterations) {
  double untimed_seconds = 0;
  for (int iteration = 0; iteration < iterations; ++iteration) {
    contender_.enqueue(method_.calls_per_iteration);
    crew_.progress.tick();
    if (method_.blocking == Blocking::None) continue;
    await();
    if (method_.blocking == Blocking::Wait) continue;
    const Clock::time_point arrived = Clock::now();
    crew_.team.barrier();
    if (method_.blocking == Blocking::WaitAndMeetUntimed) untimed_seconds += seconds_since(arrived);
  }
  return untimed_seconds;
}

// Nothing runs on the GPU between the barriers.
void Trial::capture(int iterations, int calls) {
  crew_.team.barrier();
  graphs_.resize(crew_.ranks.size());
  crew_.for_each_rank([&](size_t index, LocalRank&) { graphs_[index].reset(); });
  crew_.team.barrier();
  crew_.for_each_rank([](size_t, LocalRank& own) { own.device->begin_capture(); });
  for (int iteration = 0; iteration < iterations; ++iteration) contender_.enqueue(calls);
  crew_.for_each_rank(
      [&](size_t index, LocalRank& own) { graphs_[index] = own.device->end_capture(); });
  crew_.team.barrier();
}

void Trial::launch_graphs(int launches, bool take_turns) {
  for (int launch = 0; launch < launches; ++launch) {
    crew_.for_each_rank([&](size_t index, LocalRank&) { graphs_[index]->launch(take_turns); });
    crew_.progress.tick();
  }
}

void Trial::await() {
  crew_.await_devices([&] { contender_.check_health(); });
  contender_.check_health();
}

void Trial::write_inputs(uint64_t seed) {
  for (int call = 0; call < contender_.places(); ++call)
    write_inputs(pattern_of_call(seed, call), contender_.offset_of_call(call));
}

Pattern Trial::pattern_of_call(uint64_t seed, int call) const {
  return {contender_.workload(), seed * uint64_t(contender_.places()) + uint64_t(call)};
}

void Trial::write_inputs(const Pattern& pattern, size_t offset) {
  const Workload& workload = contender_.workload();
  const size_t bytes = workload.segment_bytes();
  crew_.for_each_rank([&](size_t index, LocalRank& own) {
    std::byte* output = contender_.output_of(index) + offset;
    for (const Source source : workload.output_sources(own.rank)) {
      // The complement, so that no element is right by chance.
      Period poison = pattern.output(source);
      for (std::byte& byte : poison) byte = ~byte;
      own.device->fill({output, bytes}, poison);
      output += bytes;
    }
    for (int segment = 0; segment < workload.input_segments(own.rank); ++segment) {
      own.device->fill({contender_.input_of(index) + offset + size_t(segment) * bytes, bytes},
                       pattern.input(own.rank, segment));
    }
  });
}

void Trial::verify(uint64_t seed) {
  const Workload& workload = contender_.workload();
  if (!contender_.is_collective() || !workload.has_defined_result()) return;
  crew_.progress.begin(activity_);
  write_inputs(seed);
  if (method_.graph_launches > 0) {
    capture(1, contender_.places());
    launch_graphs(1);
  } else {
    crew_.team.barrier();
    contender_.enqueue(contender_.places());
  }
  await();
  crew_.team.barrier();

  uint64_t wrong = 0;
  for (int call = 0; call < contender_.places(); ++call) {
    wrong += count_wrong(pattern_of_call(seed, call), contender_.offset_of_call(call));
  }
  const std::vector<uint64_t> all = crew_.team.gather(wrong);
  timing_.wrong = std::accumulate(all.begin(), all.end(), timing_.wrong.value_or(0));
}

uint64_t Trial::count_wrong(const Pattern& pattern, size_t offset) {
  const Workload& workload = contender_.workload();
  uint64_t wrong = 0;
  crew_.for_each_rank([&](size_t index, LocalRank& own) {
    std::span<const std::byte> segment(contender_.output_of(index) + offset,
                                       workload.segment_bytes());
    for (const Source source : workload.output_sources(own.rank)) {
      wrong += count_wrong_on(*own.device, segment, pattern, pattern.output(source));
      segment = {segment.data() + segment.size(), segment.size()};
    }
  });
  return wrong;
}

}  // namespace tutti::cli::bench

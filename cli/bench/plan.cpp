#include "bench/plan.h"

#include <algorithm>

namespace tutti::cli::bench {

void pretend_host(int host) {
  setenv("NCCL_HOSTID", fmt::format("pretended-{}", host).c_str(), 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

std::string Plan::contender_name(size_t index) const {
  return index < entries.size() ? entries[index].name : "copy";
}

std::vector<size_t> Plan::counts_for(const Series& swept) const {
  std::vector<size_t> counts;
  for (const size_t size : sizes) {
    const size_t count = swept.count_for(size);
    if (counts.empty() || counts.back() != count) counts.push_back(count);
  }
  return counts;
}

size_t stride_in_group(size_t row_bytes) { return round_up(std::max<size_t>(row_bytes, 1), 512); }

int Plan::places_in_group(size_t row_bytes) const {
  const size_t room = buffer_bytes() - size_t(method.unaligned_elements) * sizeof(double);
  return int(
      std::clamp<size_t>(room / stride_in_group(row_bytes), 1, size_t(method.calls_per_iteration)));
}

size_t Plan::buffer_bytes() const {
  const size_t largest = *std::max_element(sizes.begin(), sizes.end());
  size_t bytes = 1;
  for (const Series& each : series)
    bytes = std::max(bytes, each.bytes_for(each.count_for(largest)));
  // Past this, calls of a group share a place, as in nccl-tests.
  constexpr size_t kMostBytesOfGroup = size_t{256} << 20;
  const size_t of_group = size_t(method.calls_per_iteration) * stride_in_group(bytes);
  bytes = std::max(bytes, std::min(of_group, kMostBytesOfGroup));
  bytes += size_t(method.unaligned_elements) * sizeof(double);
  return round_up(bytes, NCCL_WIN_REQUIRED_ALIGNMENT);
}

uint64_t Plan::digest() const {
  uint64_t digest = 0;
  const auto add = [&](auto... values) {
    ((digest = (digest ^ digest >> 29 ^ uint64_t(values)) * 0x9e3779b97f4a7c15 + 1), ...);
  };
  for (const Entry& entry : entries) add(entry.registration, entry.puts, entry.library.is_tutti);
  for (const Series& each : series)
    add(each.benchmark, each.type, each.op, each.root, each.in_pairs);
  for (const size_t size : sizes) add(size);
  for (const Placement placement : placements) add(placement);
  add(measures_copy, layout.processes, layout.threads, layout.ranks_per_thread,
      layout.pretended_hosts, layout.pretends_gpus);
  add(method.iterations.value_or(0), method.batches.value_or(0), method.budget_seconds * 1e6,
      method.warmups, method.calls_per_iteration, method.graph_launches, method.checks,
      method.unaligned_elements, method.blocking, method.average);
  return digest;
}

}  // namespace tutti::cli::bench

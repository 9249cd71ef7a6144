#include "bench/workload.h"

#include <fmt/core.h>

#include <algorithm>

namespace tutti::cli::bench {

const char* placement_name(Placement placement) {
  return placement == Placement::InPlace ? "in-place" : "out-of-place";
}

size_t Series::count_for(size_t bytes) const {
  if (bytes == 0) return 0;
  constexpr size_t kSegmentUnit = 16;  // As nccl-tests rounds.
  size_t segment = bytes;
  if (size_spans_ranks(benchmark)) {
    segment /= size_t(ranks);
    if (segment > kSegmentUnit) segment -= segment % kSegmentUnit;
  }
  return std::max<size_t>(segment / width_of(type), 1);
}

size_t Series::bytes_for(size_t count) const {
  return count * width_of(type) * (size_spans_ranks(benchmark) ? size_t(ranks) : 1);
}

std::string_view Series::op_name() const {
  return reduces(benchmark) ? kOpNames.at(size_t(op)) : "none";
}

std::string Series::title() const {
  std::string text = fmt::format("{}, {}", name_of(benchmark), type_name());
  if (reduces(benchmark)) text += fmt::format(", {}", op_name());
  if (has_root(benchmark)) text += fmt::format(", root {}", root);
  if (in_pairs) text += ", in pairs";
  return text;
}

bool Workload::has_defined_result() const {
  return placement == Placement::OutOfPlace ||
         (series.benchmark != Benchmark::AlltoAll && series.benchmark != Benchmark::SendRecv);
}

int Workload::input_segments(int rank) const {
  switch (series.benchmark) {
    case Benchmark::Broadcast:
      return rank == series.root ? 1 : 0;
    case Benchmark::Scatter:
      return rank == series.root ? series.ranks : 0;
    case Benchmark::ReduceScatter:
    case Benchmark::AlltoAll:
      return series.ranks;
    default:
      return 1;
  }
}

std::vector<Source> Workload::output_sources(int rank) const {
  const Benchmark benchmark = series.benchmark;
  const bool only_root_receives = benchmark == Benchmark::Reduce || benchmark == Benchmark::Gather;
  if (only_root_receives && rank != series.root) return {};
  switch (benchmark) {
    case Benchmark::AllReduce:
    case Benchmark::Reduce:
      return {Source{Source::kAllRanks, 0}};
    case Benchmark::ReduceScatter:
      return {Source{Source::kAllRanks, rank}};
    case Benchmark::Broadcast:
      return {Source{series.root, 0}};
    case Benchmark::Scatter:
      return {Source{series.root, rank}};
    case Benchmark::SendRecv:
      return {Source{series.sender_for(rank), 0}};
    default:
      break;
  }
  std::vector<Source> sources(size_t(series.ranks));
  for (int peer = 0; peer < series.ranks; ++peer) {
    sources[size_t(peer)] = {peer, benchmark == Benchmark::AlltoAll ? rank : 0};
  }
  return sources;
}

size_t Workload::input_offset(int rank) const {
  const bool gathers =
      series.benchmark == Benchmark::AllGather || series.benchmark == Benchmark::Gather;
  return gathers && placement == Placement::InPlace ? size_t(rank) * segment_bytes() : 0;
}

size_t Workload::output_offset(int rank) const {
  const bool scatters =
      series.benchmark == Benchmark::ReduceScatter || series.benchmark == Benchmark::Scatter;
  return scatters && placement == Placement::InPlace ? size_t(rank) * segment_bytes() : 0;
}

}  // namespace tutti::cli::bench

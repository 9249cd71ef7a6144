#include "schedule/check_specification.h"

#include <algorithm>
#include <map>

#include "base/error.h"

namespace tutti::check {
namespace {

[[noreturn]] void reject_unscheduled(Collective kind) {
  fail(ncclInternalError, "{} has no schedules", name_of(kind));
}

Buffers in_place_buffers(const Claim& claim, int rank) {
  const int all = claim.layout.ranks();
  const bool is_root = rank == claim.root;
  switch (claim.kind) {
    case Collective::Broadcast:
      return {is_root ? 1 : 0, 1, 0, 0};
    case Collective::Reduce:
      return {1, is_root ? 1 : 0, 0, 0};
    case Collective::AllReduce:
      return {1, 1, 0, 0};
    case Collective::AllGather:
      return {1, all, rank, 0};
    case Collective::ReduceScatter:
      return {all, 1, 0, rank};
    case Collective::AlltoAll:
      return {all, all, 0, 0};
    case Collective::Gather:
      return {1, is_root ? all : 0, is_root ? rank : 0, 0};
    case Collective::Scatter:
      return {is_root ? all : 0, 1, 0, is_root ? rank : 0};
    default:
      reject_unscheduled(claim.kind);
  }
}

}  // namespace

Buffers buffers_of(const Claim& claim, int rank, bool in_place) {
  const Buffers shared = in_place_buffers(claim, rank);
  if (in_place) return shared;
  return {shared.input_segments, shared.output_segments, 0, shared.input_segments};
}

Origin origin_of_output(const Claim& claim, int rank, int segment) {
  switch (claim.kind) {
    case Collective::Broadcast:
      return {claim.root, 0};
    case Collective::Reduce:
    case Collective::AllReduce:
      return {kEveryRank, 0};
    case Collective::AllGather:
    case Collective::Gather:
      return {segment, 0};
    case Collective::ReduceScatter:
      return {kEveryRank, rank};
    case Collective::AlltoAll:
      return {segment, rank};
    case Collective::Scatter:
      return {claim.root, rank};
    default:
      reject_unscheduled(claim.kind);
  }
}

Expression ordered_reduction(const Layout& layout) {
  const auto combination_of = [](std::vector<Expression> operands) {
    return operands.size() == 1 ? operands[0] : Expression{-1, std::move(operands)};
  };
  const std::vector<int>& host_of =
      layout.real_host_of_rank.empty() ? layout.host_of_rank : layout.real_host_of_rank;
  std::map<int, std::vector<Expression>> inputs_on;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    inputs_on[host_of[rank]].push_back({rank});
  }
  std::vector<Expression> sums;
  for (int rank = 0; rank < layout.ranks(); ++rank) {
    const std::vector<Expression>& inputs = inputs_on[host_of[rank]];
    if (inputs[0].rank == rank) sums.push_back(combination_of(inputs));
  }
  constexpr ptrdiff_t kGroup = 8;
  while (sums.size() > 1) {
    std::vector<Expression> above;
    for (ptrdiff_t first = 0; first < std::ssize(sums); first += kGroup) {
      above.push_back(combination_of(
          {sums.begin() + first, sums.begin() + std::min(first + kGroup, std::ssize(sums))}));
    }
    sums = std::move(above);
  }
  return sums[0];
}

}  // namespace tutti::check

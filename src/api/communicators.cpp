// Entry points that ask about a communicator, or end it.
#include <algorithm>
#include <cmath>
#include <string_view>

#include "api/boundary.h"
#include "base/log.h"
#include "base/memory_reserve.h"
#include "comm/communicator.h"
#include "comm/ending.h"
#include "comm/failure.h"
#include "comm/handle.h"

namespace tutti::api {
namespace {

// These answer on a failed communicator too: recovery needs them.
template <typename T, typename Question>
ncclResult_t answer(const char* call, ncclComm_t handle, T* result, const char* argument,
                    Question question) noexcept {
  return at_c_boundary(call, Role::Query, [&] {
    const comm::Visit visited(handle);
    required(result, argument);
    visited->require_started();
    *result = question(*visited);
  });
}

ncclResult_t end_with(const char* call, ncclResult_t (*ending)(ncclComm_t),
                      ncclComm_t handle) noexcept {
  if (handle == nullptr) return ncclSuccess;
  const ReserveAccess reserve;  // Ending a communicator is how a program gets memory back.
  return at_c_boundary(call, Role::Work, [&] { return ending(handle); });
}

ncclResult_t async_state_of(const comm::Communicator& polled) noexcept {
  try {
    return polled.async_state();
  } catch (...) {
    // Watchdogs poll, so the log gets the text again only if another has taken its place.
    const comm::Failure failure = comm::current_failure();
    remember_for_this_thread(failure);
    const std::string_view opening = std::string_view(failure.message).substr(0, 256);
    if (std::string_view(log::last_error()).find(opening) == std::string_view::npos) {
      log::warn("{}", failure.message);
    }
    return failure.code;
  }
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclCommCount)
ncclResult_t ncclCommCount(ncclComm_t handle, int* count) {
  TUTTI_HAND_BACK(ncclCommCount, handle, count);
  return answer(__func__, handle, count, "count", [](auto& asked) { return asked.size(); });
}

TUTTI_WITH_TWIN(ncclCommUserRank)
ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  TUTTI_HAND_BACK(ncclCommUserRank, handle, rank);
  return answer(__func__, handle, rank, "rank", [](auto& asked) { return asked.rank(); });
}

TUTTI_WITH_TWIN(ncclCommCuDevice)
ncclResult_t ncclCommCuDevice(ncclComm_t handle, int* device) {
  TUTTI_HAND_BACK(ncclCommCuDevice, handle, device);
  return answer(__func__, handle, device, "device",
                [](auto& asked) { return asked.setup().binding.device; });
}

ncclResult_t tuttiCommKind(ncclComm_t handle, tuttiKind_t* kind) {
  return answer(__func__, handle, kind, "kind",
                [](auto& asked) { return tuttiKind_t(asked.kind()); });
}

ncclResult_t tuttiCommGetStatistics(ncclComm_t handle, tuttiStatistics_t* rows, int capacity,
                                    int* count) {
  static_assert(Statistics::kRows <= TUTTI_MAX_STATISTICS);
  return answer(__func__, handle, count, "count", [&](comm::Communicator& asked) {
    if (capacity < 0) asked.refuse(ncclInvalidArgument, "capacity is {}", capacity);
    if (capacity > 0) required(rows, "rows");
    const std::vector<CallFigures> all = asked.executor().statistics().figures(asked.size());
    for (size_t i = 0; i < std::min(all.size(), size_t(capacity)); ++i) {
      const CallFigures& each = all[i];
      rows[i] = {name_of(each.kind),
                 each.algorithm ? name_of(*each.algorithm) : nullptr,
                 each.size,
                 each.count,
                 each.bytes,
                 to_seconds(each.waiting),
                 each.moving ? to_seconds(*each.moving) : NAN,
                 each.bus_bandwidth(asked.size()).value_or(NAN)};
    }
    return int(all.size());
  });
}

ncclResult_t tuttiCommGetFailedRanks(ncclComm_t handle, int* ranks, int capacity, int* count) {
  return answer(__func__, handle, count, "count", [&](comm::Communicator& asked) {
    if (capacity < 0) asked.refuse(ncclInvalidArgument, "capacity is {}", capacity);
    if (capacity > 0) required(ranks, "ranks");
    const std::vector<int> failed = asked.session().failed_ranks();
    if (!failed.empty()) asked.note_fault_returned();
    std::copy_n(failed.begin(), std::min(failed.size(), size_t(capacity)), ranks);
    return int(failed.size());
  });
}

TUTTI_WITH_TWIN(ncclCommGetAsyncError)
ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* state) {
  TUTTI_HAND_BACK(ncclCommGetAsyncError, handle, state);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit polled(handle);
    required(state, "asyncError");
    *state = async_state_of(*polled);
  });
}

ncclResult_t tuttiCommSynchronize(ncclComm_t handle) {
  return at_c_boundary(__func__, Role::Query, [&] { comm::Visit(handle)->synchronize(); });
}

TUTTI_WITH_TWIN(ncclCommFinalize)
ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclCommFinalize, handle);
  return end_with(__func__, comm::finalize, handle);
}

TUTTI_WITH_TWIN(ncclCommDestroy)
ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclCommDestroy, handle);
  return end_with(__func__, comm::destroy, handle);
}

TUTTI_WITH_TWIN(ncclCommAbort)
ncclResult_t ncclCommAbort(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclCommAbort, handle);
  return end_with(__func__, comm::abort, handle);
}

TUTTI_WITH_TWIN(ncclCommRevoke)
ncclResult_t ncclCommRevoke(ncclComm_t handle, int flags) {
  TUTTI_HAND_BACK(ncclCommRevoke, handle, flags);
  if (handle == nullptr) return ncclSuccess;
  const ReserveAccess reserve;
  return at_c_boundary(__func__, Role::Work, [&] {
    if (flags != NCCL_REVOKE_DEFAULT) {
      fail(ncclInvalidArgument, "revokeFlags is {}; give NCCL_REVOKE_DEFAULT", flags);
    }
    return comm::revoke(handle);
  });
}

}  // extern "C"
}  // namespace tutti::api

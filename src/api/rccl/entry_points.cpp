// What librccl.so.1 has beyond libnccl.so.2.
#include "api/boundary.h"

// After nccl.h, so that streams have the type that they have in the rest of the library.
#include <rccl/rccl.h>

#include "comm/group.h"
#include "comm/handle.h"
#include "comm/ragged.h"
#include "driver/vendor.h"

namespace tutti::api {
namespace {

[[gnu::constructor]] void drive_amd_gpus() { driver::choose_vendor(driver::Vendor::Amd); }

ncclResult_t refuse_msccl(const char* call, Role role) noexcept {
  return at_c_boundary(call, role, [] {
    fail(ncclInvalidUsage, "Tutti runs no MSCCL programs; call the collective itself");
  });
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclAllToAll)
ncclResult_t ncclAllToAll(const void* send, void* receive, size_t count, ncclDataType_t type,
                          ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclAllToAll, send, receive, count, type, handle, stream);
  return at_c_boundary(__func__, Role::Work, [&] {
    comm::issue(handle, {Collective::AlltoAll, send, receive, count, type, ncclSum, 0, stream});
  });
}

TUTTI_WITH_TWIN(ncclAllReduceWithBias)
ncclResult_t ncclAllReduceWithBias(const void* send, void* receive, size_t count,
                                   ncclDataType_t type, ncclRedOp_t op, ncclComm_t handle,
                                   cudaStream_t stream, const void* bias) {
  TUTTI_HAND_BACK(ncclAllReduceWithBias, send, receive, count, type, op, handle, stream, bias);
  return at_c_boundary(__func__, Role::Work, [&] {
    comm::issue(handle,
                {Collective::AllReduce, send, receive, count, type, op, 0, stream, nullptr, bias});
  });
}

#define TUTTI_RAGGED_ALL_TO_ALL(name)                                                             \
  TUTTI_WITH_TWIN(name)                                                                           \
  ncclResult_t name(const void* send, const size_t send_counts[], const size_t send_offsets[],    \
                    void* receive, const size_t receive_counts[], const size_t receive_offsets[], \
                    ncclDataType_t type, ncclComm_t handle, cudaStream_t stream) {                \
    TUTTI_HAND_BACK(name, send, send_counts, send_offsets, receive, receive_counts,               \
                    receive_offsets, type, handle, stream);                                       \
    return at_c_boundary(#name, Role::Work, [&] {                                                 \
      comm::all_to_all_ragged(handle,                                                             \
                              {Collective::AlltoAll, send, receive, 0, type, ncclSum, 0, stream}, \
                              {send_counts, send_offsets}, {receive_counts, receive_offsets});    \
    });                                                                                           \
  }
TUTTI_RAGGED_ALL_TO_ALL(ncclAlltoAllv)
TUTTI_RAGGED_ALL_TO_ALL(ncclAllToAllv)

// These exist so that clients load. No header of Tutti's declares them, and they read no argument.
// NOLINTBEGIN(readability-identifier-naming): RCCL fixes these names.
ncclResult_t mscclLoadAlgo() { return refuse_msccl(__func__, Role::Query); }
ncclResult_t mscclRunAlgo() { return refuse_msccl(__func__, Role::Work); }
ncclResult_t mscclUnloadAlgo() { return refuse_msccl(__func__, Role::Query); }
// NOLINTEND(readability-identifier-naming)

}  // extern "C"
}  // namespace tutti::api

ncclResult_t ncclCommDump(ncclComm_t handle, std::unordered_map<std::string, std::string>& map) {
  using namespace tutti;
  return api::at_c_boundary(__func__, api::Role::Query, [&] {
    const comm::Visit owner(handle);
    owner->require_started();
    map["library"] = "Tutti " TUTTI_VERSION_STRING;
    map["rank"] = std::to_string(owner->rank());
    map["nRanks"] = std::to_string(owner->size());
    map["description"] = owner->describe();
  });
}

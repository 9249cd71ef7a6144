// Entry points that move data.
#include "api/boundary.h"
#include "comm/group.h"
#include "comm/ragged.h"

namespace tutti::api {
namespace {

ncclResult_t enqueue(const char* call, ncclComm_t handle, const comm::Request& request) noexcept {
  return at_c_boundary(call, Role::Work, [&] { comm::issue(handle, request); });
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclAllReduce)
ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclAllReduce, send, receive, count, type, op, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::AllReduce, send, receive, count, type, op, 0, stream});
}

TUTTI_WITH_TWIN(ncclAllReduceConfig)
ncclResult_t ncclAllReduceConfig(const void* send, void* receive, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream,
                                 const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclAllReduceConfig, send, receive, count, type, op, handle, stream, config);
  return enqueue(__func__, handle,
                 {Collective::AllReduce, send, receive, count, type, op, 0, stream, config});
}

TUTTI_WITH_TWIN(ncclReduce)
ncclResult_t ncclReduce(const void* send, void* receive, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclReduce, send, receive, count, type, op, root, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::Reduce, send, receive, count, type, op, root, stream});
}

TUTTI_WITH_TWIN(ncclReduceConfig)
ncclResult_t ncclReduceConfig(const void* send, void* receive, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t handle, cudaStream_t stream,
                              const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclReduceConfig, send, receive, count, type, op, root, handle, stream, config);
  return enqueue(__func__, handle,
                 {Collective::Reduce, send, receive, count, type, op, root, stream, config});
}

TUTTI_WITH_TWIN(ncclBroadcast)
ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclBroadcast, send, receive, count, type, root, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::Broadcast, send, receive, count, type, ncclSum, root, stream});
}

TUTTI_WITH_TWIN(ncclBroadcastConfig)
ncclResult_t ncclBroadcastConfig(const void* send, void* receive, size_t count, ncclDataType_t type,
                                 int root, ncclComm_t handle, cudaStream_t stream,
                                 const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclBroadcastConfig, send, receive, count, type, root, handle, stream, config);
  return enqueue(
      __func__, handle,
      {Collective::Broadcast, send, receive, count, type, ncclSum, root, stream, config});
}

TUTTI_WITH_TWIN(ncclAllGather)
ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclAllGather, send, receive, count, type, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::AllGather, send, receive, count, type, ncclSum, 0, stream});
}

TUTTI_WITH_TWIN(ncclAllGatherConfig)
ncclResult_t ncclAllGatherConfig(const void* send, void* receive, size_t count, ncclDataType_t type,
                                 ncclComm_t handle, cudaStream_t stream,
                                 const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclAllGatherConfig, send, receive, count, type, handle, stream, config);
  return enqueue(__func__, handle,
                 {Collective::AllGather, send, receive, count, type, ncclSum, 0, stream, config});
}

TUTTI_WITH_TWIN(ncclReduceScatter)
ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclReduceScatter, send, receive, count, type, op, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::ReduceScatter, send, receive, count, type, op, 0, stream});
}

TUTTI_WITH_TWIN(ncclReduceScatterConfig)
ncclResult_t ncclReduceScatterConfig(const void* send, void* receive, size_t count,
                                     ncclDataType_t type, ncclRedOp_t op, ncclComm_t handle,
                                     cudaStream_t stream, const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclReduceScatterConfig, send, receive, count, type, op, handle, stream, config);
  return enqueue(__func__, handle,
                 {Collective::ReduceScatter, send, receive, count, type, op, 0, stream, config});
}

TUTTI_WITH_TWIN(ncclAlltoAll)
ncclResult_t ncclAlltoAll(const void* send, void* receive, size_t count, ncclDataType_t type,
                          ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclAlltoAll, send, receive, count, type, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::AlltoAll, send, receive, count, type, ncclSum, 0, stream});
}

TUTTI_WITH_TWIN(ncclAlltoAllConfig)
ncclResult_t ncclAlltoAllConfig(const void* send, void* receive, size_t count, ncclDataType_t type,
                                ncclComm_t handle, cudaStream_t stream,
                                const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclAlltoAllConfig, send, receive, count, type, handle, stream, config);
  return enqueue(__func__, handle,
                 {Collective::AlltoAll, send, receive, count, type, ncclSum, 0, stream, config});
}

TUTTI_WITH_TWIN(ncclGather)
ncclResult_t ncclGather(const void* send, void* receive, size_t count, ncclDataType_t type,
                        int root, ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclGather, send, receive, count, type, root, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::Gather, send, receive, count, type, ncclSum, root, stream});
}

TUTTI_WITH_TWIN(ncclGatherConfig)
ncclResult_t ncclGatherConfig(const void* send, void* receive, size_t count, ncclDataType_t type,
                              int root, ncclComm_t handle, cudaStream_t stream,
                              const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclGatherConfig, send, receive, count, type, root, handle, stream, config);
  return enqueue(__func__, handle,
                 {Collective::Gather, send, receive, count, type, ncclSum, root, stream, config});
}

TUTTI_WITH_TWIN(ncclScatter)
ncclResult_t ncclScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                         int root, ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclScatter, send, receive, count, type, root, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::Scatter, send, receive, count, type, ncclSum, root, stream});
}

TUTTI_WITH_TWIN(ncclScatterConfig)
ncclResult_t ncclScatterConfig(const void* send, void* receive, size_t count, ncclDataType_t type,
                               int root, ncclComm_t handle, cudaStream_t stream,
                               const ncclCollConfig_t* config) {
  TUTTI_HAND_BACK(ncclScatterConfig, send, receive, count, type, root, handle, stream, config);
  return enqueue(__func__, handle,
                 {Collective::Scatter, send, receive, count, type, ncclSum, root, stream, config});
}

TUTTI_WITH_TWIN(ncclBcast)
ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t handle,
                       cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclBcast, buffer, count, type, root, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::Broadcast, buffer, buffer, count, type, ncclSum, root, stream});
}

TUTTI_WITH_TWIN(ncclSend)
ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclSend, send, count, type, peer, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::Send, send, nullptr, count, type, ncclSum, peer, stream});
}

TUTTI_WITH_TWIN(ncclRecv)
ncclResult_t ncclRecv(void* receive, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclRecv, receive, count, type, peer, handle, stream);
  return enqueue(__func__, handle,
                 {Collective::Recv, nullptr, receive, count, type, ncclSum, peer, stream});
}

ncclResult_t tuttiBarrier(ncclComm_t handle, cudaStream_t stream) {
  return enqueue(__func__, handle, {.kind = Collective::Barrier, .stream = stream});
}

ncclResult_t tuttiAllGatherv(const void* send, void* receive, const size_t* counts,
                             const size_t* offsets, ncclDataType_t type, ncclComm_t handle,
                             cudaStream_t stream) {
  return at_c_boundary(__func__, Role::Work, [&] {
    comm::all_gather_ragged(handle,
                            {Collective::AllGather, send, receive, 0, type, ncclSum, 0, stream},
                            {counts, offsets});
  });
}

ncclResult_t tuttiReduceScatterv(const void* send, const size_t* counts, const size_t* offsets,
                                 void* receive, ncclDataType_t type, ncclRedOp_t op,
                                 ncclComm_t handle, cudaStream_t stream) {
  return at_c_boundary(__func__, Role::Work, [&] {
    comm::reduce_scatter_ragged(handle,
                                {Collective::ReduceScatter, send, receive, 0, type, op, 0, stream},
                                {counts, offsets});
  });
}

ncclResult_t tuttiAlltoAllv(const void* send, const size_t* send_counts, const size_t* send_offsets,
                            void* receive, const size_t* receive_counts,
                            const size_t* receive_offsets, ncclDataType_t type, ncclComm_t handle,
                            cudaStream_t stream) {
  return at_c_boundary(__func__, Role::Work, [&] {
    comm::all_to_all_ragged(handle,
                            {Collective::AlltoAll, send, receive, 0, type, ncclSum, 0, stream},
                            {send_counts, send_offsets}, {receive_counts, receive_offsets});
  });
}

}  // extern "C"
}  // namespace tutti::api

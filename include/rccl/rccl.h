/* Tutti's declaration of RCCL's interface, for librccl.so.1: that of nccl.h with HIP's streams, and
 * the calls that only RCCL has. */
#ifndef TUTTI_RCCL_H_
#define TUTTI_RCCL_H_

/* Programs written for RCCL count on it to bring in HIP's headers. Tutti itself needs none. */
#if defined(__has_include) && defined(__HIP_PLATFORM_AMD__)
#if __has_include(<hip/hip_runtime.h>)
#include <hip/hip_runtime.h>
#endif
#endif

/* nccl.h then makes cudaStream_t another name of hipStream_t. */
#define TUTTI_HIP_STREAMS
#include <nccl.h>

#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1

#ifdef __cplusplus
extern "C" {
#endif

/* Counts and displacements are in elements, with one entry for each rank. */
ncclResult_t ncclAlltoAllv(const void* sendbuff, const size_t sendcounts[], const size_t sdispls[],
                           void* recvbuff, const size_t recvcounts[], const size_t rdispls[],
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);
extern __typeof__(ncclAlltoAllv) pncclAlltoAllv;

/* ncclAllReduce, whose result each rank then combines with its own `acc` of `count` elements. */
ncclResult_t ncclAllReduceWithBias(const void* sendbuff, void* recvbuff, size_t count,
                                   ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                   cudaStream_t stream, const void* acc);
extern __typeof__(ncclAllReduceWithBias) pncclAllReduceWithBias;

/* The older spellings. */
extern __typeof__(ncclAlltoAll) ncclAllToAll, pncclAllToAll;
extern __typeof__(ncclAlltoAllv) ncclAllToAllv, pncclAllToAllv;

#ifdef __cplusplus
}
#endif

#if defined(__cplusplus)
#include <string>
#include <unordered_map>

#define NCCL_COMM_DUMP
/* Adds entries that describe the communicator, for PyTorch's flight recorder. */
ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& map);
#endif

#endif

/* Tutti's declaration of the NCCL 2.32.3 interface. tutti.h adds Tutti's own calls.
 *
 * Every call returns ncclSuccess or an error code, and ncclGetLastError then gives the reason.
 * A count is in elements. Each ncclX has a twin pncclX, for profilers that interpose ncclX. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* Programs written for NCCL count on it to bring in CUDA's headers. Tutti itself needs none. */
#if defined(__has_include) && !defined(TUTTI_NO_CUDA_HEADERS) && !defined(TUTTI_HIP_STREAMS)
#if __has_include(<cuda_runtime.h>) && __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>
#if defined(__cplusplus) && __has_include(<cuda_fp8.h>)
#include <cuda_fp8.h>
#endif
#endif
#endif

#if defined(TUTTI_HIP_STREAMS)
typedef struct ihipStream_t* cudaStream_t;
typedef struct ihipEvent_t* cudaEvent_t;
#elif !defined(__DRIVER_TYPES_H__)
typedef struct CUstream_st* cudaStream_t;
typedef struct CUevent_st* cudaEvent_t;
#endif

#define NCCL_MAJOR 2
#define NCCL_MINOR 32
#define NCCL_PATCH 3
#define NCCL_SUFFIX ""
#define NCCL_VERSION_CODE 23203
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor)*100 + (patch))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Handles and enumerations ---- */

typedef struct ncclComm* ncclComm_t;
typedef struct ncclWindow_vidmem* ncclWindow_t;
typedef struct ncclParamHandle* ncclParamHandle_t;
#define NCCL_COMM_NULL NULL

#define NCCL_UNIQUE_ID_BYTES 128
typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
  ncclTimeout = 8,
  ncclNumResults = 9
} ncclResult_t;

typedef enum {
  ncclInt8 = 0,
  ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclHalf = 6,
  ncclFloat32 = 7,
  ncclFloat = 7,
  ncclFloat64 = 8,
  ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10,
  ncclFloat8e5m2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

/* Operators made at run time take values from ncclNumOps to ncclMaxRedOp. */
typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5,
  ncclMaxRedOp = 0x7fffffff
} ncclRedOp_t;

typedef enum {
  ncclScalarDevice = 0,       /* Read each time a collective runs. */
  ncclScalarHostImmediate = 1 /* Read once, when the operator is made. */
} ncclScalarResidence_t;

typedef enum {
  ncclStatGpuMemSuspend = 0,   /* Bytes that ncclCommSuspend gives back. */
  ncclStatGpuMemSuspended = 1, /* 1 while suspended, else 0. */
  ncclStatGpuMemPersist = 2,   /* Bytes held until the communicator is destroyed. */
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0x00
#define NCCL_SHRINK_ABORT 0x01
#define NCCL_REVOKE_DEFAULT 0x00
#define NCCL_SUSPEND_MEM 0x01

#define NCCL_WIN_DEFAULT 0x00
#define NCCL_WIN_COLL_SYMMETRIC 0x01
#define NCCL_WIN_STRICT_ORDERING 0x02
#define NCCL_WIN_GIN_ONLY 0x04
#define NCCL_WIN_CFT_COUNTED 0x08
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096

/* ---- Versioned structs: start each from its initializer, and leave the first three fields ---- */

#define NCCL_API_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)

#define NCCL_CTA_POLICY_DEFAULT 0x00
#define NCCL_CTA_POLICY_EFFICIENCY 0x01
#define NCCL_CTA_POLICY_ZERO 0x02

typedef enum {
  ncclHostCftDefault = NCCL_CONFIG_UNDEF_INT,
  ncclHostCftEnable = 1,
  ncclHostCftDisable = 2,
  ncclHostCftFallback = 3
} ncclHostCftMode_t;

typedef enum {
  ncclNvlsHostModeDefault = NCCL_CONFIG_UNDEF_INT,
  ncclNvlsHostModeEnable = 0,
  ncclNvlsHostModeDisableTransport = 1,
  ncclNvlsHostModeDisableSymmetricMultimem = 2,
  ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

/* Tutti acts on the fields that have a comment, and accepts the others. */
typedef struct ncclConfig_v23100 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int blocking; /* 0: setup calls return ncclInProgress; poll ncclCommGetAsyncError. */
  int cgaClusterSize;
  int minCTAs; /* The fewest and the most thread blocks that a kernel uses. */
  int maxCTAs;
  const char* netName;
  int splitShare;
  int trafficClass;
  const char* commName; /* Shown in the log, and by `tutti status`. */
  int collnetEnable;
  int CTAPolicy;
  int shrinkShare;
  int nvlsCTAs;
  int nChannelsPerNetPeer;
  int nvlinkCentricSched;
  int graphUsageMode;
  int numRmaCtx;
  int maxP2pPeers;
  int graphStreamOrdering;
  int launchOrderImplicit;
  int numRmaSig;
  int rmaEagerInit;
  int hostCftMode;
  int nvlsHostMode;
} ncclConfig_t;

/* clang-format off */
#define NCCL_CONFIG_INITIALIZER {                                               \
    sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                    \
    INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, NULL,           \
    INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN,     \
    INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN}
/* clang-format on */

/* A list of other vendors' options, which Tutti skips. */
typedef struct ncclConfigExt {
  struct ncclConfigExt* next;
  struct {
    int vendorId;
    int optionId;
  } key;
  union {
    int i;
    const char* s;
    void* raw;
  } val;
} ncclConfigExt_t;

/* Options for one collective. */
typedef struct ncclCollConfig_v23200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  ncclConfigExt_t* ext;
  int minCTAs;
  int maxCTAs;
  int nvlsCTAs;
  int cgaClusterSize;
  const char* algSelection;
  int forceAlgSelection;
  int CTAPolicy;
  uint64_t userProfilerTag;
  cudaEvent_t launchCompletionEvent; /* Recorded on the call's stream, after the call. */
} ncclCollConfig_t;

/* clang-format off */
#define NCCL_COLLCONFIG_INITIALIZER {                                           \
    sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE,                \
    NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL, 1, INT_MIN, 0, NULL}
/* clang-format on */

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  float estimatedTime; /* Microseconds, as the cost model predicts. */
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER \
  { sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT }

/* ---- The library ---- */

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
/* The process's latest error or warning, whether or not logging is on. `comm` may be NULL. */
const char* ncclGetLastError(ncclComm_t comm);
/* Reads the NCCL_DEBUG settings again. */
void ncclResetDebugInit(void);

/* ---- Creating communicators ---- */

/* One process makes the id, and the program hands it to every rank. */
ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId);
/* Waits for all ranks, so a thread that creates several must group the calls. A device
 * communicator takes the thread's current GPU. */
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config);
/* All ranks pass the same `nId` ids in the same order. Each id's maker greets a run of ranks. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t* newcomm, int nranks, int myrank, int nId,
                                      ncclUniqueId* commIds, ncclConfig_t* config);
/* Creates all ranks in this process: rank i on devlist[i], or on device i if devlist is NULL. */
ncclResult_t ncclCommInitAll(ncclComm_t* comm, int ndev, const int* devlist);
/* All ranks call. Those of one color form a communicator, ordered by key and then by old rank.
 * NCCL_SPLIT_NOCOLOR gives NULL. Here and below, a NULL config inherits the parent's. */
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* newcomm,
                           ncclConfig_t* config);
/* Only the ranks that stay call. NCCL_SHRINK_ABORT first stops the parent's work. */
ncclResult_t ncclCommShrink(ncclComm_t comm, int* excludeRanksList, int excludeRanksCount,
                            ncclComm_t* newcomm, ncclConfig_t* config, int shrinkFlags);
/* One rank makes the id with which new ranks join in the next ncclCommGrow. */
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* uniqueId);
/* Old ranks pass their communicator and rank -1, and keep their numbers. New ranks pass a NULL
 * communicator, the id and their rank. `nRanks` is the new total. */
ncclResult_t ncclCommGrow(ncclComm_t comm, int nRanks, const ncclUniqueId* uniqueId, int rank,
                          ncclComm_t* newcomm, ncclConfig_t* config);

/* ---- Asking about a communicator ---- */

ncclResult_t ncclCommCount(ncclComm_t comm, int* count);
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank);
/* Gives -1 for a host communicator. */
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device);
/* Gives ncclSuccess, ncclInProgress, or the communicator's first error. Any thread may ask. */
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError);

/* ---- Ending a communicator ---- */

/* Waits for the issued work, and refuses more. */
ncclResult_t ncclCommFinalize(ncclComm_t comm);
/* Waits for the issued work, and frees the communicator. */
ncclResult_t ncclCommDestroy(ncclComm_t comm);
/* Stops the issued work, and frees the communicator. Any thread may call it; it needs no peer. */
ncclResult_t ncclCommAbort(ncclComm_t comm);
/* Stops the issued work, and keeps the handle for Split, Shrink and Destroy. */
ncclResult_t ncclCommRevoke(ncclComm_t comm, int revokeFlags);

/* ---- Collectives ----
 * On a device communicator, these return once the work is in `stream`. On a host communicator they
 * return when it is done, unless `stream` is a host stream from tutti.h. */

/* In place if sendbuff == recvbuff. */
ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream);
/* Only the root uses recvbuff. In place if sendbuff == recvbuff. */
ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream);
/* Only the root uses sendbuff. In place if sendbuff == recvbuff, as ncclBcast always is. */
ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclBcast(void* buff, size_t count, ncclDataType_t datatype, int root, ncclComm_t comm,
                       cudaStream_t stream);
/* recvbuff holds a block per rank. In place if sendbuff is the caller's own block of it. */
ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);
/* sendbuff holds a block per rank. In place if recvbuff is the caller's own block of it. */
ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream);
/* Block j of rank i's sendbuff becomes block i of rank j's recvbuff. There is no in-place form. */
ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream);
/* Only the root uses recvbuff, which holds a block per rank. In place as for ncclAllGather. */
ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream);
/* Only the root uses sendbuff, which holds a block per rank. In place as for ncclReduceScatter. */
ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream);

/* The same, with options. `config` may be NULL. */
ncclResult_t ncclAllReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclReduceConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, ncclRedOp_t op, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclBroadcastConfig(const void* sendbuff, void* recvbuff, size_t count,
                                 ncclDataType_t datatype, int root, ncclComm_t comm,
                                 cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAllGatherConfig(const void* sendbuff, void* recvbuff, size_t sendcount,
                                 ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                 const ncclCollConfig_t* config);
ncclResult_t ncclReduceScatterConfig(const void* sendbuff, void* recvbuff, size_t recvcount,
                                     ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclAlltoAllConfig(const void* sendbuff, void* recvbuff, size_t count,
                                ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream,
                                const ncclCollConfig_t* config);
ncclResult_t ncclGatherConfig(const void* sendbuff, void* recvbuff, size_t count,
                              ncclDataType_t datatype, int root, ncclComm_t comm,
                              cudaStream_t stream, const ncclCollConfig_t* config);
ncclResult_t ncclScatterConfig(const void* sendbuff, void* recvbuff, size_t count,
                               ncclDataType_t datatype, int root, ncclComm_t comm,
                               cudaStream_t stream, const ncclCollConfig_t* config);

/* Sends meet receives in order, per pair of ranks. Group those that must progress together. */
ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream);

/* A sum in which this rank's input is first multiplied by *scalar, for one communicator and type.
 * It may be destroyed as soon as the last call that names it has returned. */
ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t datatype,
                                      ncclScalarResidence_t residence, ncclComm_t comm);
ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm);

/* ---- Groups ----
 * A thread's calls between Start and the outermost End are held, and then run together. If one of
 * them was refused, End returns that error again and runs none. */

ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
/* Ends the group, runs nothing, and predicts how long it would have taken. */
ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* simInfo);

/* ---- Memory ---- */

/* Memory that other processes can work on in place. */
ncclResult_t ncclMemAlloc(void** ptr, size_t size);
ncclResult_t ncclMemFree(void* ptr);
/* Promises that the buffer stays allocated until it is deregistered, which can save a copy. */
ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle);
ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle);
/* On GPUs, all ranks call this together, and nccl_device.h lets kernels use the window. */
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags);
ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win);
ncclResult_t ncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t win, void** outUserPtr);
/* All ranks give back their staging memory, and later take it again. No work may come between. */
ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags);
ncclResult_t ncclCommResume(ncclComm_t comm);
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value);

/* ---- One-sided calls. On GPUs they reach only the ranks of the LSA team ----
 * A put copies from a symmetric window to a byte offset in the peer's window, and then adds a
 * signal there. `peerWin` is the caller's own handle: all ranks register their windows in one
 * order. A wait takes opCnt more signals from each peer, after which their data is visible. */

typedef struct {
  int opCnt;
  int peer;
  int sigIdx;
  int ctx;
} ncclWaitSignalDesc_t;

ncclResult_t ncclPutSignal(const void* localbuff, size_t count, ncclDataType_t datatype, int peer,
                           ncclWindow_t peerWin, size_t peerWinOffset, int sigIdx, int ctx,
                           unsigned int flags, ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclSignal(int peer, int sigIdx, int ctx, unsigned int flags, ncclComm_t comm,
                        cudaStream_t stream);
ncclResult_t ncclWaitSignal(int nDesc, ncclWaitSignalDesc_t* signalDescs, ncclComm_t comm,
                            cudaStream_t stream);

/* ---- Encryption ---- */

typedef enum { NCCL_ENCRYPTION_MODE_NONE = 0, NCCL_ENCRYPTION_MODE_PSK = 1 } ncclEncryptionMode_t;

typedef struct ncclEncryptionConfig_v23200 {
  size_t size;
  unsigned int magic;
  unsigned int version;
  int mode;
  const char* psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER                                                        \
  {                                                                                               \
    sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, \
        NULL                                                                                      \
  }

/* Encrypts the process's TCP traffic. Call it before ncclGetUniqueId, with one key of at least 32
 * bytes in every process. NULL turns it off. */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t* config);

/* ---- Reading settings. A string lasts until its thread repeats the call that gave it ---- */

ncclResult_t ncclParamBind(ncclParamHandle_t* out, const char* key);
ncclResult_t ncclParamGetI8(ncclParamHandle_t h, int8_t* out);
ncclResult_t ncclParamGetI16(ncclParamHandle_t h, int16_t* out);
ncclResult_t ncclParamGetI32(ncclParamHandle_t h, int32_t* out);
ncclResult_t ncclParamGetI64(ncclParamHandle_t h, int64_t* out);
ncclResult_t ncclParamGetU8(ncclParamHandle_t h, uint8_t* out);
ncclResult_t ncclParamGetU16(ncclParamHandle_t h, uint16_t* out);
ncclResult_t ncclParamGetU32(ncclParamHandle_t h, uint32_t* out);
ncclResult_t ncclParamGetU64(ncclParamHandle_t h, uint64_t* out);
ncclResult_t ncclParamGetStr(ncclParamHandle_t h, const char** out);
ncclResult_t ncclParamGet(ncclParamHandle_t h, void* out, int maxLen, int* len);
ncclResult_t ncclParamGetParameter(const char* key, const char** value, int* valueLen);
ncclResult_t ncclParamGetAllParameterKeys(const char*** table, int* tableLen);
void ncclParamDumpAll(void);

/* ---- The profiling twins ---- */

#define TUTTI_DECLARE_TWIN(name) extern __typeof__(name) p##name
TUTTI_DECLARE_TWIN(ncclGetVersion);
TUTTI_DECLARE_TWIN(ncclGetErrorString);
TUTTI_DECLARE_TWIN(ncclGetLastError);
TUTTI_DECLARE_TWIN(ncclResetDebugInit);
TUTTI_DECLARE_TWIN(ncclGetUniqueId);
TUTTI_DECLARE_TWIN(ncclCommInitRank);
TUTTI_DECLARE_TWIN(ncclCommInitRankConfig);
TUTTI_DECLARE_TWIN(ncclCommInitRankScalable);
TUTTI_DECLARE_TWIN(ncclCommInitAll);
TUTTI_DECLARE_TWIN(ncclCommSplit);
TUTTI_DECLARE_TWIN(ncclCommShrink);
TUTTI_DECLARE_TWIN(ncclCommGetUniqueId);
TUTTI_DECLARE_TWIN(ncclCommGrow);
TUTTI_DECLARE_TWIN(ncclCommCount);
TUTTI_DECLARE_TWIN(ncclCommUserRank);
TUTTI_DECLARE_TWIN(ncclCommCuDevice);
TUTTI_DECLARE_TWIN(ncclCommGetAsyncError);
TUTTI_DECLARE_TWIN(ncclCommFinalize);
TUTTI_DECLARE_TWIN(ncclCommDestroy);
TUTTI_DECLARE_TWIN(ncclCommAbort);
TUTTI_DECLARE_TWIN(ncclCommRevoke);
TUTTI_DECLARE_TWIN(ncclAllReduce);
TUTTI_DECLARE_TWIN(ncclReduce);
TUTTI_DECLARE_TWIN(ncclBroadcast);
TUTTI_DECLARE_TWIN(ncclBcast);
TUTTI_DECLARE_TWIN(ncclAllGather);
TUTTI_DECLARE_TWIN(ncclReduceScatter);
TUTTI_DECLARE_TWIN(ncclAlltoAll);
TUTTI_DECLARE_TWIN(ncclGather);
TUTTI_DECLARE_TWIN(ncclScatter);
TUTTI_DECLARE_TWIN(ncclAllReduceConfig);
TUTTI_DECLARE_TWIN(ncclReduceConfig);
TUTTI_DECLARE_TWIN(ncclBroadcastConfig);
TUTTI_DECLARE_TWIN(ncclAllGatherConfig);
TUTTI_DECLARE_TWIN(ncclReduceScatterConfig);
TUTTI_DECLARE_TWIN(ncclAlltoAllConfig);
TUTTI_DECLARE_TWIN(ncclGatherConfig);
TUTTI_DECLARE_TWIN(ncclScatterConfig);
TUTTI_DECLARE_TWIN(ncclSend);
TUTTI_DECLARE_TWIN(ncclRecv);
TUTTI_DECLARE_TWIN(ncclRedOpCreatePreMulSum);
TUTTI_DECLARE_TWIN(ncclRedOpDestroy);
TUTTI_DECLARE_TWIN(ncclGroupStart);
TUTTI_DECLARE_TWIN(ncclGroupEnd);
TUTTI_DECLARE_TWIN(ncclGroupSimulateEnd);
TUTTI_DECLARE_TWIN(ncclMemAlloc);
TUTTI_DECLARE_TWIN(ncclMemFree);
TUTTI_DECLARE_TWIN(ncclCommRegister);
TUTTI_DECLARE_TWIN(ncclCommDeregister);
TUTTI_DECLARE_TWIN(ncclCommWindowRegister);
TUTTI_DECLARE_TWIN(ncclCommWindowDeregister);
TUTTI_DECLARE_TWIN(ncclWinGetUserPtr);
TUTTI_DECLARE_TWIN(ncclCommSuspend);
TUTTI_DECLARE_TWIN(ncclCommResume);
TUTTI_DECLARE_TWIN(ncclCommMemStats);
TUTTI_DECLARE_TWIN(ncclPutSignal);
TUTTI_DECLARE_TWIN(ncclSignal);
TUTTI_DECLARE_TWIN(ncclWaitSignal);
TUTTI_DECLARE_TWIN(ncclSetEncryption);
TUTTI_DECLARE_TWIN(ncclParamBind);
TUTTI_DECLARE_TWIN(ncclParamGetI8);
TUTTI_DECLARE_TWIN(ncclParamGetI16);
TUTTI_DECLARE_TWIN(ncclParamGetI32);
TUTTI_DECLARE_TWIN(ncclParamGetI64);
TUTTI_DECLARE_TWIN(ncclParamGetU8);
TUTTI_DECLARE_TWIN(ncclParamGetU16);
TUTTI_DECLARE_TWIN(ncclParamGetU32);
TUTTI_DECLARE_TWIN(ncclParamGetU64);
TUTTI_DECLARE_TWIN(ncclParamGetStr);
TUTTI_DECLARE_TWIN(ncclParamGet);
TUTTI_DECLARE_TWIN(ncclParamGetParameter);
TUTTI_DECLARE_TWIN(ncclParamGetAllParameterKeys);
TUTTI_DECLARE_TWIN(ncclParamDumpAll);
#undef TUTTI_DECLARE_TWIN

#ifdef __cplusplus
}
#endif

#endif /* NCCL_H_ */

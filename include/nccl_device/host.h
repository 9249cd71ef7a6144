/* The device API's types, and its calls on the CPU. */
#ifndef NCCL_DEVICE_HOST_H_
#define NCCL_DEVICE_HOST_H_

#include <nccl.h>
#include <stdbool.h>

/* Neither form draws a compiler's warning about the fields that it leaves out. */
#ifdef __cplusplus
template <typename Type>
constexpr Type tuttiZerosAfterHeader() {
  Type made{};
  made.size = sizeof made;
  made.magic = NCCL_API_MAGIC;
  made.version = NCCL_VERSION_CODE;
  return made;
}
#define TUTTI_ZEROS_AFTER_HEADER(Type) tuttiZerosAfterHeader<Type>()
extern "C" {
#else
#define TUTTI_ZEROS_AFTER_HEADER(Type) \
  { .size = sizeof(Type), .magic = NCCL_API_MAGIC, .version = NCCL_VERSION_CODE }
#endif

/* ---- Teams ---- */

/* Ranks that are `stride` apart in the communicator. `rank` is the caller's place among them. */
typedef struct ncclTeam {
  int nRanks, rank, stride;
} ncclTeam_t;

ncclTeam_t ncclTeamWorld(ncclComm_t comm);
/* The run of ranks whose memory the caller's GPU reaches with loads and stores. */
ncclTeam_t ncclTeamLsa(ncclComm_t comm);
/* The ranks that have the caller's place in their LSA teams. */
ncclTeam_t ncclTeamRail(ncclComm_t comm);
/* These give -1 for a rank that is not in the world, or in the caller's LSA team. */
int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank);
int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank);

/* ---- What a communicator can do ---- */

typedef enum { NCCL_GIN_TYPE_NONE = 0 } ncclGinType_t;
typedef enum {
  NCCL_GIN_CONNECTION_NONE,
  NCCL_GIN_CONNECTION_FULL,
  NCCL_GIN_CONNECTION_RAIL
} ncclGinConnectionType_t;

typedef struct ncclCommProperties {
  size_t size;
  unsigned int magic, version;
  int rank, nRanks, cudaDev, nvmlDev;
  bool deviceApiSupport, multimemSupport;
  ncclGinType_t ginType;
  int nLsaTeams;
  bool hostRmaSupport;
  ncclGinType_t railedGinType;
  uint64_t commHash;
  int ginMinStride;
  ncclGinConnectionType_t ginConnectionType;
  bool ginSupport[64];
  size_t devCommRuntimeVersionSize;
  bool cftSupport, cftMulticastSupport, cftCountedSupport;
} ncclCommProperties_t;
#define NCCL_COMM_PROPERTIES_INITIALIZER TUTTI_ZEROS_AFTER_HEADER(ncclCommProperties_t)

ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t* props);

/* ---- Windows ---- */

/* What an ncclWindow_t points to, in GPU memory. */
struct ncclWindow_vidmem {
  void* reserved0;
  char* lsaFlatBase; /* The window's first byte on the LSA team's first rank. */
  int lsaRank, worldRank;
  uint32_t stride4G; /* From one rank's memory to the next one's, in units of 4 GiB. */
  uint32_t reserved1[2];
  uint32_t winFlags;
  uint64_t reserved2[7];
};

/* An address for this rank's GPU. The second gives NULL for a peer outside the LSA team. */
ncclResult_t ncclGetLsaDevicePointer(ncclWindow_t window, size_t offset, int lsaRank,
                                     void** outPtr);
ncclResult_t ncclGetPeerDevicePointer(ncclWindow_t window, size_t offset, int peer, void** outPtr);

typedef struct ncclMultimemHandle {
  void* mcBasePtr;
} ncclMultimemHandle_t;
/* Both give NULL, as there is no multimem. */
ncclResult_t ncclGetLsaMultimemDevicePointer(ncclWindow_t window, size_t offset, void** outPtr);
ncclResult_t ncclGetMultimemDevicePointer(ncclWindow_t window, size_t offset,
                                          ncclMultimemHandle_t multimem, void** outPtr);

/* ---- What a kernel needs ---- */

/* A buffer's offset in its ncclDevComm's own window, in units of 128 bytes. */
typedef uint32_t ncclDevResourceHandle;
typedef ncclDevResourceHandle ncclDevResourceHandle_t;

/* Asks for a zeroed buffer on every rank. */
typedef struct ncclDevResourceRequirements {
  struct ncclDevResourceRequirements* next;
  size_t bufferSize, bufferAlign;
  ncclDevResourceHandle_t* outBufferHandle;
  int ginSignalCount, ginCounterCount;
  uint32_t *outGinSignalStart, *outGinCounterStart;
} ncclDevResourceRequirements_t;

typedef struct ncclTeamRequirements {
  struct ncclTeamRequirements* next;
  ncclTeam_t team;
  bool multimem;
  ncclMultimemHandle_t* outMultimemHandle;
} ncclTeamRequirements_t;

typedef struct ncclLsaBarrierHandle {
  ncclDevResourceHandle_t bufHandle;
  int nBarriers;
} ncclLsaBarrierHandle_t;

typedef struct ncclLLA2AHandle {
  ncclDevResourceHandle_t bufHandle;
  uint32_t nSlots;
} ncclLLA2AHandle_t;

/* Each fills in a requirement. The handle is complete once ncclDevCommCreate has met that. */
ncclResult_t ncclLsaBarrierCreateRequirement(ncclTeam_t team, int nBarriers,
                                             ncclLsaBarrierHandle_t* outHandle,
                                             ncclDevResourceRequirements_t* outReq);
ncclResult_t ncclLLA2ACreateRequirement(int nBlocks, int nSlots, ncclLLA2AHandle_t* outHandle,
                                        ncclDevResourceRequirements_t* outReq);
int ncclLLA2ACalcSlots(int maxElts, int maxEltSize);

typedef struct ncclDevCommRequirements {
  size_t size;
  unsigned int magic, version;
  ncclDevResourceRequirements_t* resourceRequirementsList;
  ncclTeamRequirements_t* teamRequirementsList;
  bool lsaMultimem;
  int barrierCount, lsaBarrierCount, railGinBarrierCount;
  int lsaLLA2ABlockCount, lsaLLA2ASlotCount; /* No effect, as in NCCL. */
  bool ginForceEnable;
  int ginContextCount, ginSignalCount, ginCounterCount;
  ncclGinConnectionType_t ginConnectionType;
  bool ginExclusiveContexts;
  int ginQueueDepth, ginTrafficClass, worldGinBarrierCount;
  bool ginStrongSignalsRequired, ginVaSignalsRequired;
  int ginCustomStride;
  ncclGinType_t ginType;
  bool useRuntimeVersion;
  int cftCaps, cftBarrierCount;
} ncclDevCommRequirements_t;
#define NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER TUTTI_ZEROS_AFTER_HEADER(ncclDevCommRequirements_t)

/* ---- A communicator as kernels see it ---- */

struct ncclDevCommWindowTable {
  struct {
    uintptr_t base, size;
    ncclWindow_t window;
  } entries[32];
  struct ncclDevCommWindowTable* next;
};

/* Kernels take it by value. Its fields are for the functions of nccl_device.h. */
typedef struct ncclDevComm {
  unsigned int magic, version;
  int rank, nRanks;
  uint32_t nRanks_rcp32;
  int lsaRank, lsaSize;
  uint32_t lsaSize_rcp32;
  struct ncclDevCommWindowTable* windowTable;
  ncclWindow_t resourceWindow;
  struct {
    char* lsaFlatBase;
    uint32_t stride4G, reserved;
  } resourceWindow_inlined;
  uint64_t reserved0[2];
  ncclLsaBarrierHandle_t lsaBarrier;
  uint64_t reserved1[10];
  uint32_t* abortFlag;
  ncclLsaBarrierHandle_t hybridLsaBarrier;
  uint32_t reserved2[5];
  int cftRank, cftSize, cftMultimemRank, cftMultimemSize;
  uint32_t reserved3[7];
} ncclDevComm_t;

/* All ranks call it together. In a group, the results are written at the group's end. */
ncclResult_t ncclDevCommCreate(ncclComm_t comm, const ncclDevCommRequirements_t* reqs,
                               ncclDevComm_t* outDevComm);
/* This rank's kernels that use it must have ended. It waits for no other rank. */
ncclResult_t ncclDevCommDestroy(ncclComm_t comm, const ncclDevComm_t* devComm);

#ifdef __cplusplus
}
#endif

#endif

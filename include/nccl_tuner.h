/* The interface of a tuner plugin, which steers the choice of algorithm, protocol and channels.
 * A plugin exports one or more of ncclTunerPlugin_v3 to ncclTunerPlugin_v6; the newest is used. */
#ifndef NCCL_TUNER_H_
#define NCCL_TUNER_H_

#include <stddef.h>
#include <stdint.h>

#include "nccl.h"
#include "nccl_logger.h"

typedef enum {
  ncclFuncBroadcast = 0,
  ncclFuncReduce = 1,
  ncclFuncAllGather = 2,
  ncclFuncReduceScatter = 3,
  ncclFuncAllReduce = 4
} ncclFunc_t;

/* `costs` is really float[NCCL_NUM_ALGORITHMS][NCCL_NUM_PROTOCOLS], in microseconds. The cheapest
 * entry wins. Tutti offers only the rows of Tree and Ring. */
#define NCCL_NUM_ALGORITHMS 7
#define NCCL_ALGO_TREE 0
#define NCCL_ALGO_RING 1
#define NCCL_NUM_PROTOCOLS 3
#define NCCL_PROTO_LL 0
#define NCCL_PROTO_LL128 1
#define NCCL_PROTO_SIMPLE 2
#define NCCL_ALGO_PROTO_IGNORE (-1.0)

typedef struct {
  const char* name;
  ncclResult_t (*init)(size_t ranks, size_t hosts, ncclDebugLogger_t log, void** context);
  ncclResult_t (*getCollInfo)(void* context, ncclFunc_t collective, size_t bytes, int grouped,
                              float** costs, int algorithms, int protocols, int* channels);
  ncclResult_t (*destroy)(void* context);
} ncclTuner_v3_t;

typedef ncclResult_t (*ncclTunerGetCollInfo_t)(void* context, ncclFunc_t collective, size_t bytes,
                                               int grouped, float** costs, int algorithms,
                                               int protocols, int registered, int* channels);

typedef struct {
  const char* name;
  ncclResult_t (*init)(size_t ranks, size_t hosts, ncclDebugLogger_t log, void** context);
  ncclTunerGetCollInfo_t getCollInfo;
  ncclResult_t (*destroy)(void* context);
} ncclTuner_v4_t;

typedef struct {
  int nNvlDomains;
  int minRanksPerNvlDomain;
  int maxRanksPerNvlDomain;
} ncclNvlDomainInfo_v5_t;

/* The constants of NCCL's own model. Tutti passes zeros, and does not read them back. */
typedef struct {
  double baseLatencies[NCCL_NUM_ALGORITHMS][NCCL_NUM_PROTOCOLS];
  double hwLatencies[3][NCCL_NUM_ALGORITHMS][NCCL_NUM_PROTOCOLS];
  double llMaxBws[4][3];
  double perChMaxRingLL128Bws[4][3];
  double perChMaxTreeLL128Bws[4][3];
  double perChMaxTreeBws[4][3];
  double perChMaxNVLSTreeBws[4][3];
} ncclTunerConstants_v5_t;

typedef ncclResult_t (*ncclTunerInit_v5_t)(void** context, uint64_t comm_id, size_t ranks,
                                           size_t hosts, ncclDebugLogger_t log,
                                           ncclNvlDomainInfo_v5_t* domains,
                                           ncclTunerConstants_v5_t* constants);

typedef struct {
  const char* name;
  ncclTunerInit_v5_t init;
  ncclTunerGetCollInfo_t getCollInfo;
  ncclResult_t (*finalize)(void* context);
} ncclTuner_v5_t;

typedef struct {
  const char* name;
  ncclTunerInit_v5_t init;
  ncclTunerGetCollInfo_t getCollInfo;
  ncclResult_t (*finalize)(void* context);
  /* May be NULL. */
  ncclResult_t (*getChunkSize)(void* context, ncclFunc_t collective, size_t bytes, int algorithm,
                               int protocol, int channels, size_t* chunk_bytes);
} ncclTuner_v6_t;

#endif /* NCCL_TUNER_H_ */

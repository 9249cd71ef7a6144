/* Asks for Tree with LL on 3 channels from 1,000 to 70,004 bytes, and says nothing at other sizes.
 * The communicator's id picks a fault, in the versions that are told it. */
#include <nccl_tuner.h>
#include <stdlib.h>

enum { FAILS_INIT = 1, FAILS_CALLS, IS_ERRATIC, HAS_NARROW_RULE };

typedef struct {
  uint64_t fault;
  unsigned calls;
} Context;

int mock_tuner_contexts = 0;

static ncclResult_t init_v3(size_t ranks, size_t hosts, ncclDebugLogger_t log, void** context) {
  log(NCCL_LOG_INFO, NCCL_TUNING, __FILE__, __LINE__, "%zu ranks on %zu hosts", ranks, hosts);
  *context = calloc(1, sizeof(Context));
  __atomic_add_fetch(&mock_tuner_contexts, 1, __ATOMIC_RELAXED);
  return ncclSuccess;
}

static ncclResult_t finish(void* context) {
  free(context);
  __atomic_sub_fetch(&mock_tuner_contexts, 1, __ATOMIC_RELAXED);
  return ncclSuccess;
}

static ncclResult_t adjust_v3(void* opaque, ncclFunc_t collective, size_t bytes, int grouped,
                              float** costs, int algorithms, int protocols, int* channels) {
  Context* context = opaque;
  if (context->fault == FAILS_CALLS || collective > ncclFuncAllReduce || grouped != 1 ||
      algorithms != 7 || protocols != 3) {
    return ncclInternalError;
  }
  float* flat = (float*)costs;
  flat[4 * protocols] = 0; /* NVLS, which is not on offer. */
  const int applies = context->fault == IS_ERRATIC        ? ++context->calls % 3 == 0
                      : context->fault == HAS_NARROW_RULE ? bytes == 123456
                                                          : bytes >= 1000 && bytes <= 70004;
  if (!applies) return ncclSuccess;
  const int algorithm = flat[NCCL_ALGO_TREE * protocols] < 0 ? NCCL_ALGO_RING : NCCL_ALGO_TREE;
  flat[algorithm * protocols + NCCL_PROTO_LL] = 0;
  *channels = 3;
  return ncclSuccess;
}

#if VERSION >= 4
static ncclResult_t adjust_v4(void* context, ncclFunc_t collective, size_t bytes, int grouped,
                              float** costs, int algorithms, int protocols, int registered,
                              int* channels) {
  (void)registered;
  return adjust_v3(context, collective, bytes, grouped, costs, algorithms, protocols, channels);
}
#endif

#if VERSION >= 5
static ncclResult_t init_v5(void** context, uint64_t id, size_t ranks, size_t hosts,
                            ncclDebugLogger_t log, ncclNvlDomainInfo_v5_t* domains,
                            ncclTunerConstants_v5_t* constants) {
  if (id == FAILS_INIT || domains->nNvlDomains != (int)hosts) return ncclSystemError;
  constants->perChMaxNVLSTreeBws[3][2] = 1;
  init_v3(ranks, hosts, log, context);
  ((Context*)*context)->fault = id;
  return ncclSuccess;
}
#endif

#if VERSION == 6
static ncclResult_t chunk(void* context, ncclFunc_t collective, size_t bytes, int algorithm,
                          int protocol, int channels, size_t* chunk_bytes) {
  (void)context, (void)collective, (void)bytes;
  if (algorithm == NCCL_ALGO_TREE && protocol == NCCL_PROTO_LL && channels == 3)
    *chunk_bytes = 6144;
  return ncclSuccess;
}
const ncclTuner_v6_t ncclTunerPlugin_v6 = {"Mock", init_v5, adjust_v4, finish, chunk};
#elif VERSION == 5
const ncclTuner_v5_t ncclTunerPlugin_v5 = {"Mock", init_v5, adjust_v4, finish};
#elif VERSION == 4
const ncclTuner_v4_t ncclTunerPlugin_v4 = {"Mock", init_v3, adjust_v4, finish};
#endif
const ncclTuner_v3_t ncclTunerPlugin_v3 = {"Mock", init_v3, adjust_v3, finish};

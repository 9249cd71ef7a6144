/* ncclAllReduce for sums of bfloat16 and float32, as a call of UCC, so that `tutti bench` measures
 * and verifies it. Ranks meet through MPI, and all other calls are those of nccl_over_mpi.c:
 *
 *   mpicc -O2 -shared -fPIC -Iinclude bench/all_reduce_over_ucc.c -o libover-ucc.so -lucc \
 *       -Wl,--no-as-needed "$PWD/libnccl-mpi.so" */
#define TUTTI_NO_CUDA_HEADERS
#include <mpi.h>
#include <nccl.h>
#include <ucc/api/ucc.h>

static ucc_context_h context;
static ucc_team_h team;

static ucc_status_t gather(void* own, void* all, size_t bytes, void* user, void** request) {
  MPI_Allgather(own, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
  *request = all;
  return UCC_OK;
}

static ucc_status_t gather_has_ended(void* request) { return UCC_OK; }

static int make_team(void) {
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  const ucc_oob_coll_t meeting = {gather, gather_has_ended, gather_has_ended, NULL, ranks, rank};
  const ucc_lib_params_t for_library = {.mask = UCC_LIB_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCC_THREAD_SINGLE};
  const ucc_context_params_t for_context = {.mask = UCC_CONTEXT_PARAM_FIELD_OOB, .oob = meeting};
  const ucc_team_params_t for_team = {.mask = UCC_TEAM_PARAM_FIELD_OOB, .oob = meeting};
  ucc_lib_config_h library_config;
  ucc_lib_h library;
  ucc_context_config_h context_config;
  if (ucc_lib_config_read(NULL, NULL, &library_config) ||
      ucc_init(&for_library, library_config, &library) ||
      ucc_context_config_read(library, NULL, &context_config) ||
      ucc_context_create(library, &for_context, context_config, &context) ||
      ucc_team_create_post(&context, 1, &for_team, &team)) {
    return 0;
  }
  ucc_status_t status;
  while ((status = ucc_team_create_test(team)) == UCC_INPROGRESS) ucc_context_progress(context);
  return status == UCC_OK;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if ((type != ncclBfloat16 && type != ncclFloat32) || op != ncclSum) return ncclInvalidUsage;
  const ucc_datatype_t element = type == ncclBfloat16 ? UCC_DT_BFLOAT16 : UCC_DT_FLOAT32;
  if (team == NULL && !make_team()) return ncclSystemError;
  ucc_coll_args_t call = {.mask = UCC_COLL_ARGS_FIELD_FLAGS,
                          .coll_type = UCC_COLL_TYPE_ALLREDUCE,
                          .src.info = {(void*)input, count, element, UCC_MEMORY_TYPE_HOST},
                          .dst.info = {output, count, element, UCC_MEMORY_TYPE_HOST},
                          .op = UCC_OP_SUM,
                          .flags = input == output ? UCC_COLL_ARGS_FLAG_IN_PLACE : 0};
  ucc_coll_req_h request;
  if (ucc_collective_init(&call, &request, team) != UCC_OK) return ncclSystemError;
  ucc_status_t status = ucc_collective_post(request);
  while (status >= UCC_OK && (status = ucc_collective_test(request)) > UCC_OK) {
    ucc_context_progress(context);
  }
  ucc_collective_finalize(request);
  return status == UCC_OK ? ncclSuccess : ncclSystemError;
}

/* Tutti with NCCL_ALGO set to ALGORITHM and TUTTI_DETERMINISTIC to DETERMINISTIC, so that several
 * choices can take turns in one job of `tutti bench`.
 * Link it with libnccl.so.2, which provides every other call. */
#define _GNU_SOURCE
#define TUTTI_NO_CUDA_HEADERS
#include <dlfcn.h>
#include <nccl.h>
#include <stdlib.h>

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  __typeof__(ncclCommInitRank)* const init = dlsym(RTLD_NEXT, "ncclCommInitRank");
  if (init == NULL || setenv("NCCL_ALGO", ALGORITHM, 1) != 0) return ncclSystemError;
  if (setenv("TUTTI_DETERMINISTIC", DETERMINISTIC, 1) != 0) return ncclSystemError;
  return init(comm, ranks, id, rank);
}

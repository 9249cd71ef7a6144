/* Tutti with the variables in SETTINGS, a list of strings like "NCCL_ALGO=Ring", so that several
 * choices can take turns in one job of `tutti bench`.
 * Link it with libnccl.so.2, which provides every other call. */
#define _GNU_SOURCE
#define TUTTI_NO_CUDA_HEADERS
#include <dlfcn.h>
#include <nccl.h>
#include <stdlib.h>

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  static char* const settings[] = {SETTINGS};
  __typeof__(ncclCommInitRank)* const init = dlsym(RTLD_NEXT, "ncclCommInitRank");
  for (size_t i = 0; i < sizeof settings / sizeof *settings; ++i) {
    if (putenv(settings[i]) != 0) return ncclSystemError;
  }
  return init != NULL ? init(comm, ranks, id, rank) : ncclSystemError;
}

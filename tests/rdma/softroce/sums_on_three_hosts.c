/* Three ranks on three hosts make large all-reduces, and check every element. Before each, rank 0
 * prints "call N" and reads a line, so that its caller can arrange a fault. Usage: CALLS */
#define _POSIX_C_SOURCE 200809L /* NOLINT */
#include <nccl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kRanks = 3, kCount = 3 << 18 };

static void must(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "%s\n", ncclGetLastError(NULL));
  exit(1);
}

static uint32_t value_of(int rank, int call, uint32_t index) {
  return (index + (uint32_t)call) * 2654435761U + (uint32_t)rank * (index >> 3);
}

static int run_rank(int rank, ncclUniqueId id, int calls) {
  char text[32];
  snprintf(text, sizeof text, "host%dr", rank);
  setenv("NCCL_HOSTID", text, 1);
  setenv("NCCL_IB_HCA", text, 1);
  ncclComm_t comm = NULL;
  must(ncclCommInitRank(&comm, kRanks, id, rank));
  static uint32_t data[kCount];
  /* So both kinds of memory are on the wire when it is cut. */
  void* registration = NULL;
  if (rank != 0) must(ncclCommRegister(comm, data, sizeof data, &registration));
  for (int call = 1; call <= calls; ++call) {
    for (uint32_t i = 0; i < kCount; ++i) data[i] = value_of(rank, call, i);
    if (rank == 0) {
      printf("call %d\n", call);
      fflush(stdout);
      if (fgets(text, sizeof text, stdin) == NULL) return 1;
    }
    must(ncclAllReduce(data, data, kCount, ncclUint32, ncclSum, comm, NULL));
    for (uint32_t i = 0; i < kCount; ++i) {
      if (data[i] == value_of(0, call, i) + value_of(1, call, i) + value_of(2, call, i)) continue;
      fprintf(stderr, "rank %d: element %u of call %d is wrong\n", rank, i, call);
      return 1;
    }
  }
  if (rank != 0) must(ncclCommDeregister(comm, registration));
  must(ncclCommDestroy(comm));
  return 0;
}

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  ncclUniqueId id;
  must(ncclGetUniqueId(&id));
  for (int rank = 0; rank < kRanks; ++rank) {
    if (fork() == 0) return run_rank(rank, id, (int)strtol(argv[1], NULL, 10));
  }
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status != 0;
  return failures;
}

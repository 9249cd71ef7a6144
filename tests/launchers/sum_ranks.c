/* Joins its launcher's job several times, and prints what an all-reduce on each communicator gives.
 * Every rank adds its number plus ADDEND, so a rank that strayed into another job shows. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tutti.h>

static void check(ncclResult_t result) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  fprintf(stderr, "%s: %s\n", ncclGetErrorString(result), ncclGetLastError(NULL));
  exit(1);
}

static void await(ncclComm_t comm) {
  ncclResult_t state = ncclInProgress;
  while (state == ncclInProgress) check(ncclCommGetAsyncError(comm, &state));
  check(state);
}

static int sum_on(ncclComm_t comm, int* rank, int* size) {
  const char* addend = getenv("ADDEND");
  await(comm);
  check(ncclCommUserRank(comm, rank));
  check(ncclCommCount(comm, size));
  int value = *rank + (addend == NULL ? 0 : atoi(addend));
  check(ncclAllReduce(&value, &value, 1, ncclInt, ncclSum, comm, NULL));
  return value;
}

int main(int argc, char** argv) {
  ncclConfig_t in_background = NCCL_CONFIG_INITIALIZER;
  in_background.blocking = 0;
  ncclComm_t comms[3];
  if (argc > 1 && strcmp(argv[1], "abort") == 0) {
    check(tuttiCommInitFromEnv(&comms[0], tuttiKindHost, &in_background));
    check(ncclCommAbort(comms[0]));
    return 0;
  }
  check(tuttiCommInitFromEnv(&comms[0], tuttiKindHost, NULL));
  check(tuttiCommInitFromEnv(&comms[1], tuttiKindHost, &in_background));
  check(tuttiCommInitFromEnv(&comms[2], tuttiKindHost, NULL));
  int rank = 0;
  int size = 0;
  int sums[3];
  for (int i = 0; i < 3; ++i) sums[i] = sum_on(comms[i], &rank, &size);
  printf("rank %d of %d: %d %d %d\n", rank, size, sums[0], sums[1], sums[2]);
  for (int i = 0; i < 3; ++i) check(ncclCommDestroy(comms[i]));
  return 0;
}

/* paced_job CALL BYTES JITTER_PERCENT SEED MICROSECONDS...: one rank of a job that a launcher has
 * started. In each step, rank r works for the r-th of the times, give or take the jitter, and then
 * makes the call: "allreduce", "allgather", "ring" (a Send and a Recv), "grid" (an AllReduce in the
 * row and then in the column of a grid two ranks wide), or "overlap" (an AllReduce that runs during
 * the next step's work, with rank 0 most of a step behind). It prints "ready" after its first step,
 * and ends on SIGTERM or with its parent. */
#define _GNU_SOURCE  // NOLINT(readability-identifier-naming): the C library names it.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <tutti.h>
#include <unistd.h>

enum { kFirstTime = 5 };

static void check(ncclResult_t result) {
  if (result != ncclSuccess) _exit(1);
}

int main(int argc, char** argv) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ncclComm_t comm = NULL;
  int rank = 0;
  int size = 0;
  check(tuttiCommInitFromEnv(&comm, tuttiKindHost, NULL));
  check(ncclCommUserRank(comm, &rank));
  check(ncclCommCount(comm, &size));
  if (argc != kFirstTime + size) return 2;
  const char* const call = argv[1];
  const size_t count = strtoul(argv[2], NULL, 10) / sizeof(float);
  const double jitter = strtod(argv[3], NULL) / 100;
  const double work = strtod(argv[kFirstTime + rank], NULL);
  srand48(strtol(argv[4], NULL, 10) * size + rank);
  float* const in = calloc(count * (size_t)(size + 1), sizeof(float));
  float* const out = in + count;
  if (in == NULL) return 2;
  ncclComm_t row = comm;
  ncclComm_t column = NULL;
  if (strcmp(call, "grid") == 0) {
    check(ncclCommSplit(comm, rank / 2, rank, &row, NULL));
    check(ncclCommSplit(comm, rank % 2, rank, &column, NULL));
  }
  tuttiStream_t stream = NULL;
  if (strcmp(call, "overlap") == 0) {
    check(tuttiStreamCreate(&stream));
    if (rank == 0) usleep((useconds_t)(0.7 * work));
  }
  for (long step = 0;; ++step) {
    if (work > 0) usleep((useconds_t)(work * (1 + jitter * (2 * drand48() - 1))));
    if (strcmp(call, "allgather") == 0) {
      check(ncclAllGather(in, out, count, ncclFloat, comm, NULL));
    } else if (strcmp(call, "ring") == 0) {
      check(ncclGroupStart());
      check(ncclSend(in, count, ncclFloat, (rank + 1) % size, comm, NULL));
      check(ncclRecv(out, count, ncclFloat, (rank + size - 1) % size, comm, NULL));
      check(ncclGroupEnd());
    } else if (stream != NULL) {
      check(tuttiStreamSynchronize(stream));
      check(ncclAllReduce(in, out, count, ncclFloat, ncclSum, comm, stream));
    } else {
      check(ncclAllReduce(in, out, count, ncclFloat, ncclSum, row, NULL));
      if (column != NULL) check(ncclAllReduce(in, out, count, ncclFloat, ncclSum, column, NULL));
    }
    if (step == 0) dprintf(STDOUT_FILENO, "ready\n");
  }
}

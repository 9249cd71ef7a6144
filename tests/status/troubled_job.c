/* troubled_job RANKS HOSTS TROUBLE: a launcher and its ranks, of which the last makes the trouble.
 * Each rank prints its number and its pid, and "ready" once its first call is over. */
#define _GNU_SOURCE  // NOLINT(readability-identifier-naming): the C library names it.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <tutti.h>
#include <unistd.h>

/* A failed rank leaves at once, as if it had crashed on the error. */
static void check(ncclResult_t result) {
  if (result != ncclSuccess) _exit(0);
}

static void sum(size_t count, ncclComm_t comm) {
  static float values[256];
  check(ncclAllReduce(values, values, count, ncclFloat, ncclSum, comm, NULL));
}

static void run_rank(int rank, int size, const char* trouble, const int id_pipe[2]) {
  const int is_culprit = rank == size - 1;
  ncclUniqueId id;
  if (rank == 0) check(ncclGetUniqueId(&id));
  for (int other = 1; rank == 0 && other < size; ++other) {
    if (write(id_pipe[1], &id, sizeof id) != sizeof id) _exit(1);
  }
  if (rank != 0 && read(id_pipe[0], &id, sizeof id) != sizeof id) _exit(1);
  dprintf(STDOUT_FILENO, "%d %d\n", rank, getpid());
  if (is_culprit && strcmp(trouble, "init") == 0) return;

  ncclComm_t comm = NULL;
  ncclComm_t second = NULL;
  check(ncclCommInitRank(&comm, size, id, rank));
  if (strcmp(trouble, "order") == 0) check(ncclCommSplit(comm, 0, rank, &second, NULL));
  sum(100, comm);
  dprintf(STDOUT_FILENO, "ready\n");
  if (strcmp(trouble, "skip") == 0 && !is_culprit) sum(200, comm);
  if (strcmp(trouble, "count") == 0) sum(is_culprit ? 199 : 200, comm);
  if (strcmp(trouble, "order") == 0) sum(200, is_culprit ? second : comm);
  while (strcmp(trouble, "loop") == 0) {
    sum(200, comm);
    usleep(5000);
  }
}

int main(int argc, char** argv) {
  int id_pipe[2];
  if (argc != 4 || pipe(id_pipe) != 0) return 2;
  const int size = (int)strtol(argv[1], NULL, 10);
  const int hosts = (int)strtol(argv[2], NULL, 10);
  for (int rank = 0; rank < size; ++rank) {
    if (fork() != 0) continue;
    char host[32];
    snprintf(host, sizeof host, "node%d", rank % hosts);
    setenv("NCCL_HOSTID", host, 1);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    run_rank(rank, size, argv[3], id_pipe);
    for (;;) pause();
  }
  while (wait(NULL) > 0) {
  }
  return 0;
}

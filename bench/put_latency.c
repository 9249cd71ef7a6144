/* Times a put with a signal, there and back between 2 ranks: Tutti's beside two of an MPI's. They
 * take turns batch by batch, and every put's first and last word is checked. bench/compare-puts
 * builds and runs it.
 *
 * Usage: mpirun -n 2 put_latency BYTES...
 * For each size and turn it prints the size, and each contender's microseconds for one way. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tutti.h>

enum { kTurns = 9, kTrips = 4000, kMostBytes = 64 << 10 };

/* The flag is MPI's signal. It comes last, so that it shares no cache line with data. */
typedef struct {
  uint64_t source[kMostBytes / 8];
  uint64_t target[kMostBytes / 8];
  uint64_t gap[16];
  volatile uint64_t flag;
} Memory;

typedef enum { kTutti, kAllocated, kCreated, kKinds } Kind;

typedef struct {
  Kind kind;
  Memory* memory;
  MPI_Win window;
  uint64_t trips;
} Contender;

static int own_rank;
static ncclComm_t comm;
static ncclWindow_t tutti_window;

static void require(int holds, const char* problem) {
  if (holds) return;
  fprintf(stderr, "put_latency: %s\n", problem);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void check(ncclResult_t result) {
  if (result != ncclSuccess) require(0, ncclGetLastError(comm));
}

static void put(Contender* own, int words) {
  uint64_t* const source = own->memory->source;
  const int peer = 1 - own_rank;
  source[0] = source[words - 1] = own->trips;
  if (own->kind == kTutti) {
    check(ncclPutSignal(source, (size_t)words, ncclUint64, peer, tutti_window,
                        offsetof(Memory, target), 0, 0, 0, comm, NULL));
    return;
  }
  /* Only a flush keeps two puts in order. */
  MPI_Put(source, words, MPI_UINT64_T, peer, offsetof(Memory, target), words, MPI_UINT64_T,
          own->window);
  MPI_Win_flush(peer, own->window);
  MPI_Put(&own->trips, 1, MPI_UINT64_T, peer, offsetof(Memory, flag), 1, MPI_UINT64_T, own->window);
  MPI_Win_flush(peer, own->window);
}

static void await(const Contender* own, int words) {
  if (own->kind == kTutti) {
    ncclWaitSignalDesc_t signal = {.opCnt = 1, .peer = 1 - own_rank};
    check(ncclWaitSignal(1, &signal, comm, NULL));
  } else {
    /* A put to memory that the ranks do not share may need the target's progress engine. */
    for (int found = 0; own->memory->flag != own->trips;) {
      if (own->kind == kCreated) MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    }
    MPI_Win_sync(own->window);
  }
  const uint64_t* const target = own->memory->target;
  require(target[0] == own->trips && target[words - 1] == own->trips, "a put has wrong data");
}

static double time_batch(Contender* own, int words) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (int trip = 0; trip < kTrips; ++trip) {
    ++own->trips;
    if (own_rank == 1) await(own, words);
    put(own, words);
    if (own_rank == 0) await(own, words);
  }
  return (MPI_Wtime() - start) / (2 * kTrips) * 1e6;
}

static void open_window(Contender* own) {
  static _Alignas(4096) Memory for_tutti, for_mpi;
  if (own->kind == kTutti) {
    ncclUniqueId id;
    if (own_rank == 0) check(ncclGetUniqueId(&id));
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    check(tuttiCommInitRank(&comm, 2, id, own_rank, tuttiKindHost, NULL));
    own->memory = &for_tutti;
    check(ncclCommWindowRegister(comm, own->memory, sizeof(Memory), &tutti_window,
                                 NCCL_WIN_COLL_SYMMETRIC));
    return;
  }
  if (own->kind == kAllocated) {
    MPI_Win_allocate(sizeof(Memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own->memory, &own->window);
    memset(own->memory, 0, sizeof(Memory));
  } else {
    own->memory = &for_mpi;
    MPI_Win_create(own->memory, sizeof(Memory), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own->window);
  }
  MPI_Win_lock_all(MPI_MODE_NOCHECK, own->window);
}

int main(int argc, char** argv) {
  int provided = 0;
  int ranks = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_rank(MPI_COMM_WORLD, &own_rank);
  require(ranks == 2, "start 2 ranks");
  Contender contenders[kKinds] = {{.kind = kTutti}, {.kind = kAllocated}, {.kind = kCreated}};
  for (int kind = 0; kind < kKinds; ++kind) open_window(&contenders[kind]);

  for (int argument = 1; argument < argc; ++argument) {
    const long bytes = strtol(argv[argument], NULL, 10);
    require(bytes >= 8 && bytes <= kMostBytes && bytes % 8 == 0, "give multiples of 8 up to 64K");
    for (int turn = -1; turn < kTurns; ++turn) { /* The first warms up. */
      double times[kKinds];
      for (int kind = 0; kind < kKinds; ++kind) {
        times[kind] = time_batch(&contenders[kind], (int)(bytes / 8));
      }
      if (own_rank == 0 && turn >= 0) printf("%ld %g %g %g\n", bytes, times[0], times[1], times[2]);
    }
  }

  for (int kind = kAllocated; kind < kKinds; ++kind) {
    MPI_Win_unlock_all(contenders[kind].window);
    MPI_Win_free(&contenders[kind].window);
  }
  check(ncclCommWindowDeregister(comm, tutti_window));
  check(ncclCommDestroy(comm));
  return MPI_Finalize();
}

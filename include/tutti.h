/* What Tutti adds to the NCCL interface. Errors, groups and streams work as in nccl.h. */
#ifndef TUTTI_H_
#define TUTTI_H_

#include "nccl.h"

#define TUTTI_MAJOR 0
#define TUTTI_MINOR 1
#define TUTTI_PATCH 0
#define TUTTI_VERSION_CODE (TUTTI_MAJOR * 10000 + TUTTI_MINOR * 100 + TUTTI_PATCH)

#ifdef __cplusplus
extern "C" {
#endif

/* The library's TUTTI_VERSION_CODE. ncclGetVersion gives the NCCL release that it stands in for. */
ncclResult_t tuttiGetVersion(int* version);

/* ---- Kinds: where a communicator's buffers live and its work runs. All its ranks agree ---- */

typedef enum {
  tuttiKindDefault = 0, /* As TUTTI_DEVICE says; without it, device if there is a GPU, else host. */
  tuttiKindHost = 1,
  tuttiKindDevice = 2
} tuttiKind_t;

/* What tuttiKindDefault means in this process, and so what the calls of nccl.h create. */
ncclResult_t tuttiGetDefaultKind(tuttiKind_t* kind);
ncclResult_t tuttiCommKind(ncclComm_t comm, tuttiKind_t* kind);

/* ncclCommInitRankConfig, ncclCommInitAll and ncclMemAlloc for a given kind. `config` and `devlist`
 * may be NULL, and host ranks ignore `devlist`. ncclMemFree frees both kinds of memory. */
ncclResult_t tuttiCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                               tuttiKind_t kind, const ncclConfig_t* config);
ncclResult_t tuttiCommInitAll(ncclComm_t* comms, int nranks, const int* devlist, tuttiKind_t kind,
                              const ncclConfig_t* config);
ncclResult_t tuttiMemAlloc(void** ptr, size_t size, tuttiKind_t kind);

/* Makes a communicator of all the processes that torchrun, mpirun, srun or `tutti run -n` started;
 * without a launcher, of this process alone. Each process calls it, as often as it likes and in the
 * same order. A device rank takes the thread's current GPU. Where the thread has not used CUDA yet,
 * a host's ranks take its GPUs in turn, and that GPU becomes current. `config` may be NULL. */
ncclResult_t tuttiCommInitFromEnv(ncclComm_t* comm, tuttiKind_t kind, const ncclConfig_t* config);

/* ---- More collectives ----
 * Each array has an entry per rank, in elements, and is read before the call returns. NULL offsets
 * mean that the blocks follow each other in rank order. */

/* Rank i contributes recvcounts[i] elements. All ranks pass the same counts. In place if sendbuff
 * is the caller's own block of recvbuff. */
ncclResult_t tuttiAllGatherv(const void* sendbuff, void* recvbuff, const size_t* recvcounts,
                             const size_t* recvoffsets, ncclDataType_t datatype, ncclComm_t comm,
                             cudaStream_t stream);
/* Rank i receives the reduction of block i, of sendcounts[i] elements. All ranks pass the same
 * counts. In place if recvbuff is the caller's own block of sendbuff. */
ncclResult_t tuttiReduceScatterv(const void* sendbuff, const size_t* sendcounts,
                                 const size_t* sendoffsets, void* recvbuff, ncclDataType_t datatype,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream);
/* Rank i's sendcounts[j] must equal rank j's recvcounts[i]. There is no in-place form. */
ncclResult_t tuttiAlltoAllv(const void* sendbuff, const size_t* sendcounts,
                            const size_t* sendoffsets, void* recvbuff, const size_t* recvcounts,
                            const size_t* recvoffsets, ncclDataType_t datatype, ncclComm_t comm,
                            cudaStream_t stream);
/* No rank's stream passes this call until every rank's stream has reached it. */
ncclResult_t tuttiBarrier(ncclComm_t comm, cudaStream_t stream);

/* Operators for the integer types. */
#define tuttiBitAnd ((ncclRedOp_t)0x7fffff00)
#define tuttiBitOr ((ncclRedOp_t)0x7fffff01)
#define tuttiBitXor ((ncclRedOp_t)0x7fffff02)
/* For host communicators: as ncclMax and ncclMin, but the result is NaN where any input is. */
#define tuttiMaximum ((ncclRedOp_t)0x7fffff03)
#define tuttiMinimum ((ncclRedOp_t)0x7fffff04)

/* ---- Tagged messages ----
 * For host communicators. A receive takes the oldest send to its rank that has its tag and comes
 * from its peer. Both calls return at once, and the message then moves with no further call. It is
 * independent of groups, streams and all other calls, and any thread may post or wait. */

typedef uint64_t tuttiMessage_t;
#define TUTTI_ANY_SOURCE (-1)
/* Without it, a short send may end before a receive has taken it, and so miss a mismatch. */
#define TUTTI_SEND_SYNCHRONOUS 1
/* Without it, a send that is shorter than the receive is a mismatch, as a longer one always is. */
#define TUTTI_RECV_SHORTER 2

/* The buffer is in use until a wait has seen the message end, or Finalize, Destroy, Abort or Revoke
 * has returned. Those four end the unfinished messages. */
ncclResult_t tuttiMessageSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                              int64_t tag, int flags, ncclComm_t comm, tuttiMessage_t* message);
ncclResult_t tuttiMessageRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                              int64_t tag, int flags, ncclComm_t comm, tuttiMessage_t* message);
/* Returns ncclInProgress after `milliseconds`. Any other result is the message's, which is then
 * forgotten. A mismatch, or a peer that has left, fails that message alone. With -1 milliseconds it
 * waits as a blocking call does, and any failure is the communicator's. *peer and *bytes describe
 * what arrived; either may be NULL. */
ncclResult_t tuttiMessageWait(ncclComm_t comm, tuttiMessage_t message, int milliseconds, int* peer,
                              size_t* bytes);
/* Ends a receive that no send has matched yet, whose wait then gives ncclInvalidUsage. Any other
 * message goes on. */
ncclResult_t tuttiMessageCancel(ncclComm_t comm, tuttiMessage_t message);

/* ---- Host streams ----
 * Pass one as the stream of a call on a host communicator, and the call returns at once. A stream's
 * calls run in order, on a thread of its own. After one has failed, so do those that are queued
 * before the program has learned of the fault. */

typedef cudaStream_t tuttiStream_t;
/* `status` is ncclSuccess, or the first error among the stream's calls. */
typedef void (*tuttiStreamCallback_t)(ncclResult_t status, void* userData);

ncclResult_t tuttiStreamCreate(tuttiStream_t* stream);
/* Waits for the stream's work first. */
ncclResult_t tuttiStreamDestroy(tuttiStream_t stream);
/* Waits for the stream's work, and returns the first error among its calls. */
ncclResult_t tuttiStreamSynchronize(tuttiStream_t stream);
/* The same without waiting: ncclInProgress while work remains. */
ncclResult_t tuttiStreamQuery(tuttiStream_t stream);
/* Runs `callback` on the stream's thread, after the earlier work and before the later. */
ncclResult_t tuttiStreamAddCallback(tuttiStream_t stream, tuttiStreamCallback_t callback,
                                    void* userData);

/* ---- Recovery ---- */

/* Waits until the communicator's enqueued calls have ended, or returns its fault as soon as there
 * is one. A failed call holds its CUDA stream, so a program that recovers calls this in place of
 * cudaStreamSynchronize. After a fault the buffers are in use, and the stream is held, until Abort,
 * Destroy, Revoke or a Shrink with NCCL_SHRINK_ABORT has returned. Any thread may call it. */
ncclResult_t tuttiCommSynchronize(ncclComm_t comm);

/* The ranks that have died or left, in rising order: the list to give to ncclCommShrink. Every
 * surviving rank calls this, and all get the same answer. *count is how many there are, and the
 * first `capacity` of them are stored; the communicator's size is always enough. */
ncclResult_t tuttiCommGetFailedRanks(ncclComm_t comm, int* ranks, int capacity, int* count);

/* ---- Statistics ---- */

/* This rank's calls of one kind, of at least `size` bytes and less than twice that. As in
 * nccl-tests, the size of a call is that of its larger buffer. A figure that is not known is NaN.
 */
typedef struct {
  const char* call;      /* "AllReduce", "Send" and so on. Both strings are static. */
  const char* algorithm; /* NULL where none applies. */
  size_t size;
  size_t count;
  size_t bytes;
  double waitingSeconds; /* For peers. */
  double movingSeconds;
  double busBandwidth; /* In bytes per second, over both times. */
} tuttiStatistics_t;

/* The figures since the communicator was made. *count is how many rows there are, and the first
 * `capacity` of them are stored. Any thread may call it at any time, also after a fault. */
#define TUTTI_MAX_STATISTICS 512
ncclResult_t tuttiCommGetStatistics(ncclComm_t comm, tuttiStatistics_t* rows, int capacity,
                                    int* count);

/* ---- For bindings to other languages ---- */

/* As the kind for tuttiCommInitRank or tuttiCommInitFromEnv, where the binding could not select the
 * GPU that it was asked for. The call fails with ncclInvalidUsage, and tells the other ranks. */
#define TUTTI_KIND_WITHOUT_GPU 0x100
/* Why this thread's latest failed call failed, whatever other threads did since. *culprit is the
 * rank at fault, or -1 where no one rank is. `culprit` may be NULL. */
const char* tuttiGetThreadError(int* culprit);
/* TUTTI_TIMEOUT for this rank of this communicator. The shorter of the two holds, and 0 is none. */
ncclResult_t tuttiCommSetTimeout(ncclComm_t comm, double seconds);
/* For a binding that makes blocking calls on a thread of its own. The program did other work for
 * `seconds` of the last call, so `tutti status` does not count that time as lost to a straggler. */
ncclResult_t tuttiCommNoteOverlap(ncclComm_t comm, double seconds);
/* As config.commName, for `tutti status` and the log's faults and stalls. 256 bytes of it count. */
ncclResult_t tuttiCommSetName(ncclComm_t comm, const char* name);
/* While the process's main thread waits in a collective, a transfer, tuttiCommSynchronize or
 * Destroy, it calls `check` about every 50 ms. Any answer but 0 ends the wait as ncclCommAbort
 * would, though the handle stays open. `check` must make no call on `comm`, and may be NULL. */
typedef int (*tuttiInterruptCheck_t)(void);
ncclResult_t tuttiCommSetInterruptCheck(ncclComm_t comm, tuttiInterruptCheck_t check);

/* Notes are short messages in host memory that need no matching call. They are slower than
 * ncclSend, independent of all other calls, and arrive in order for each pair of ranks. Any thread
 * may post or take. */
#define TUTTI_MAX_NOTE_BYTES 131072
/* Copies the note and returns at once. One to a rank that has left is dropped. Destroy and Finalize
 * wait until the notes have been sent. */
ncclResult_t tuttiCommPostNote(ncclComm_t comm, int peer, const void* note, size_t bytes);
/* Takes the oldest note, or returns ncclInProgress after `milliseconds`. `note` must have room for
 * TUTTI_MAX_NOTE_BYTES. An empty note is the last from a rank that has left with no fault. If it
 * left notes unsent, ncclRemoteError comes in its place. */
ncclResult_t tuttiCommTakeNote(ncclComm_t comm, int milliseconds, int* peer, void* note,
                               size_t* bytes);

#ifdef __cplusplus
}
#endif

#endif /* TUTTI_H_ */

/* What a link can move: an "all-reduce" for two ranks that only swaps their buffers over one TCP
 * connection, both ways at once. That is as many bytes as a real one moves. `tutti bench -c 0`
 * times it like any library. The first rank listens on the IPv4 address in PLAIN_SOCKETS_ADDRESS.
 */
#define TUTTI_NO_CUDA_HEADERS
#include <arpa/inet.h>
#include <errno.h>
#include <nccl.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Longer writes would keep the other direction waiting. */
enum { kMostBytesPerWrite = 1 << 20 };

static int listener = -1;
static int connection = -1;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  struct sockaddr_in address = {.sin_family = AF_INET};
  socklen_t length = sizeof address;
  const char* text = getenv("PLAIN_SOCKETS_ADDRESS");
  if (text == NULL || inet_pton(AF_INET, text, &address.sin_addr) != 1) return ncclInvalidUsage;
  listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (struct sockaddr*)&address, length) != 0 || listen(listener, 1) != 0 ||
      getsockname(listener, (struct sockaddr*)&address, &length) != 0) {
    return ncclSystemError;
  }
  memcpy(id, &address, sizeof address);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  if (ranks != 2) return ncclInvalidUsage;
  struct sockaddr_in address;
  memcpy(&address, &id, sizeof address);
  connection = rank == 0 ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  if ((rank != 0 && connect(connection, (struct sockaddr*)&address, sizeof address) != 0) ||
      setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
    return ncclSystemError;
  }
  *comm = (ncclComm_t)&connection;
  return ncclSuccess;
}

/* Adds what a call moved. False if the connection is lost. */
static int count_bytes(ssize_t moved, size_t* total) {
  if (moved > 0) *total += (size_t)moved;
  return moved > 0 || (moved < 0 && (errno == EAGAIN || errno == EINTR));
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclFloat32) return ncclInvalidUsage;
  const size_t bytes = count * sizeof(float);
  size_t sent = 0;
  size_t received = 0;
  while (sent < bytes || received < bytes) {
    const size_t piece = bytes - sent < kMostBytesPerWrite ? bytes - sent : kMostBytesPerWrite;
    const char* from = (const char*)input + sent;
    char* to = (char*)output + received;
    if (sent < bytes &&
        !count_bytes(send(connection, from, piece, MSG_DONTWAIT | MSG_NOSIGNAL), &sent)) {
      return ncclRemoteError;
    }
    if (received < bytes &&
        !count_bytes(recv(connection, to, bytes - received, MSG_DONTWAIT), &received)) {
      return ncclRemoteError;
    }
  }
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return close(connection) == 0 ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return *error = ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "only a float32 all-reduce of two ranks is offered"
                                    : "a socket failed";
}

ncclResult_t ncclGroupStart(void) { return ncclSuccess; }
ncclResult_t ncclGroupEnd(void) { return ncclSuccess; }

/* `tutti bench` loads only a library that has these. */
#define REFUSE(name, ...) \
  ncclResult_t name(__VA_ARGS__, ncclComm_t comm, cudaStream_t stream) { return ncclInvalidUsage; }
REFUSE(ncclAllGather, const void* in, void* out, size_t count, ncclDataType_t type)
REFUSE(ncclReduceScatter, const void* in, void* out, size_t count, ncclDataType_t type,
       ncclRedOp_t op)
REFUSE(ncclBroadcast, const void* in, void* out, size_t count, ncclDataType_t type, int root)
REFUSE(ncclReduce, const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t op,
       int root)
REFUSE(ncclSend, const void* in, size_t count, ncclDataType_t type, int peer)
REFUSE(ncclRecv, void* out, size_t count, ncclDataType_t type, int peer)

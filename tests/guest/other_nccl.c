/* Stands in for NVIDIA's library, whose entry points call each other by their exported names. */
#include <stddef.h>

enum { kVersion = 22105, kWrong = 99 };

static int only_communicator;
static int group_depth;

int ncclGetVersion(int* version) {
  *version = kVersion;
  return 0;
}

int ncclGroupStart(void) { return ++group_depth > 0 ? 0 : kWrong; }
int ncclGroupEnd(void) { return group_depth-- > 0 ? 0 : kWrong; }

int ncclCommGetAsyncError(void* comm, int* state) {
  *state = 0;
  return comm == &only_communicator ? 0 : kWrong;
}

int ncclCommInitAll(void** comms, int ranks, const int* devices) {
  int version = 0;
  if (ranks != 1 || devices != NULL || ncclGetVersion(&version) != 0 || version != kVersion)
    return kWrong;
  comms[0] = &only_communicator;
  return 0;
}

int ncclAllReduce(const int* input, int* output, size_t count, int type, int op, void* comm,
                  void* stream) {
  (void)type, (void)op, (void)stream;
  int state = 0;
  if (ncclCommGetAsyncError(comm, &state) != 0 || ncclGroupStart() != 0 || group_depth != 1)
    return kWrong;
  for (size_t i = 0; i < count; ++i) output[i] = input[i];
  return ncclGroupEnd() == 0 && group_depth == 0 ? 0 : kWrong;
}

// paced_gpu_job eager|graph MICROSECONDS...: one GPU rank of a job that a launcher has started. In
// each step, rank r pauses for the r-th of the times, and then makes an AllReduce of 4 KiB or
// replays one. It prints "ready" after its first step, and ends with its parent.
#include <sys/prctl.h>
#include <tutti.h>
#include <unistd.h>

#include <csignal>
#include <string>

#include "driver/api.h"

namespace {

void must(int result) {
  if (result != 0) _exit(1);
}

}  // namespace

int main(int argc, char** argv) {
  constexpr size_t kCount = 1024;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  ncclComm_t comm = nullptr;
  int rank = 0;
  must(tuttiCommInitFromEnv(&comm, tuttiKindDevice, nullptr));
  must(ncclCommUserRank(comm, &rank));
  if (argc <= 2 + rank) return 2;
  const tutti::driver::Api& cuda = tutti::driver::api();
  CUstream stream = nullptr;
  void* buffer = nullptr;
  must(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  must(ncclMemAlloc(&buffer, kCount * sizeof(int)));
  const auto sum = [&] {
    must(ncclAllReduce(buffer, buffer, kCount, ncclInt, ncclSum, comm, stream));
  };
  CUgraphExec replay = nullptr;
  if (argv[1] == std::string("graph")) {
    CUgraph graph = nullptr;
    must(cuda.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    sum();
    must(cuda.cuStreamEndCapture(stream, &graph));
    must(cuda.cuGraphInstantiateWithFlags(&replay, graph, 0));
  }
  for (long step = 0;; ++step) {
    usleep(useconds_t(std::stoi(argv[2 + rank])));
    replay != nullptr ? must(cuda.cuGraphLaunch(replay, stream)) : sum();
    must(cuda.cuStreamSynchronize(stream));
    if (step == 0) must(int(write(STDOUT_FILENO, "ready\n", 6) != 6));
  }
}

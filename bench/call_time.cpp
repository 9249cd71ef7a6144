// How long a small all-reduce takes to return, beside a launch of an empty kernel. Two threads
// share GPU 0. Usage: call_time LIBNCCL...
#include <dlfcn.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <bit>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <span>
#include <thread>
#include <vector>

#include "base/error.h"
#include "driver/api.h"

namespace tutti {
namespace {

using driver::api;
using driver::check;

constexpr int kRanks = 2;
constexpr int kCalls = 100;  // Too few to fill CUDA's queue.
constexpr int kRounds = 101;
constexpr const char* kEmptyKernel =
    ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n";

struct Contender {
  const char* name;
  std::function<void(int rank, CUstream stream)> call;
  std::vector<double> microseconds = {};
};

void must(ncclResult_t result) {
  if (result != ncclSuccess) fail(result, "a call gave error {}", int(result));
}

template <typename Function>
Function* find(void* library, const char* name) {
  void* const symbol = library == nullptr ? nullptr : dlsym(library, name);
  if (symbol == nullptr) fail(ncclInvalidArgument, "{}", dlerror());
  return reinterpret_cast<Function*>(symbol);
}

Contender bare_launch() {
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  check(api().cuModuleLoadData(&module, kEmptyKernel), "loading a kernel");
  check(api().cuModuleGetFunction(&kernel, module, "empty"), "loading a kernel");
  return {"an empty kernel", [kernel](int /*rank*/, CUstream stream) {
            check(api().cuLaunchKernel(kernel, 1, 1, 1, 32, 1, 1, 0, stream, nullptr, nullptr),
                  "launching a kernel");
          }};
}

Contender all_reduce_of(const char* path) {
  void* const library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  std::array<ncclComm_t, kRanks> comms{};
  const std::array<int, kRanks> devices{};
  must(find<decltype(ncclCommInitAll)>(library, "ncclCommInitAll")(comms.data(), kRanks,
                                                                   devices.data()));
  CUdeviceptr memory = 0;
  check(api().cuMemAlloc(&memory, 4096), "allocating");
  auto* const floats = std::bit_cast<float*>(memory);
  auto* const all_reduce = find<decltype(ncclAllReduce)>(library, "ncclAllReduce");
  return {path, [=](int rank, CUstream stream) {
            float* const own = floats + ptrdiff_t{256} * rank;
            must(all_reduce(own, own + 128, 2, ncclFloat32, ncclSum, comms[rank], stream));
          }};
}

void take_turns(std::vector<Contender>& contenders, int rank, std::barrier<>& meeting) {
  const driver::ContextScope scope(driver::primary_context(0));
  CUstream stream = nullptr;
  check(api().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  for (int round = 0; round < kRounds; ++round) {
    for (Contender& contender : contenders) {
      meeting.arrive_and_wait();
      contender.call(rank, stream);
      check(api().cuStreamSynchronize(stream), "waiting");
      // One rank enqueues at a time, so that none waits for the driver's lock.
      for (int turn = 0; turn < kRanks; ++turn) {
        meeting.arrive_and_wait();
        if (turn != rank) continue;
        const auto start = std::chrono::steady_clock::now();
        for (int call = 0; call < kCalls; ++call) contender.call(rank, stream);
        const std::chrono::duration<double, std::micro> time =
            std::chrono::steady_clock::now() - start;
        contender.microseconds.push_back(time.count() / kCalls);
      }
      meeting.arrive_and_wait();
      check(api().cuStreamSynchronize(stream), "waiting");
    }
  }
}

void measure(std::span<char*> libraries) {
  const driver::ContextScope scope(driver::primary_context(0));
  std::vector<Contender> contenders{bare_launch()};
  for (const char* path : libraries) contenders.push_back(all_reduce_of(path));
  contenders[0].call(0, nullptr);  // A first launch may wait for the whole GPU.
  std::barrier meeting(kRanks);
  std::jthread other([&] { take_turns(contenders, 1, meeting); });
  take_turns(contenders, 0, meeting);
  for (Contender& contender : contenders) {
    std::vector<double>& times = contender.microseconds;
    std::sort(times.begin(), times.end());
    std::printf("%6.2f us  %s\n", times[times.size() / 2], contender.name);
  }
}

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  // NCCL needs these to put two ranks on one GPU.
  setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 0);
  setenv("NCCL_NVLS_ENABLE", "0", 0);
  setenv("NCCL_MAX_CTAS", "64", 0);
  try {
    tutti::measure({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "call_time: %s\n", error.what());
    return 1;
  }
  return 0;
}

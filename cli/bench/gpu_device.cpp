#if TUTTI_HAS_CUDA

#include <algorithm>
#include <atomic>
#include <cstring>

#include "bench/device.h"
#include "common/input_error.h"
#include "common/units.h"
#include "driver/api.h"
#include "driver/launch_turn.h"
#include "driver/probe.h"

namespace tutti::cli::bench {
namespace {

using driver::api;
using driver::check;

using OwnedStream = std::unique_ptr<CUstream_st, decltype(&cuStreamDestroy)>;
using OwnedGraph = std::unique_ptr<CUgraph_st, decltype(&cuGraphDestroy)>;
using OwnedExecutable = std::unique_ptr<CUgraphExec_st, decltype(&cuGraphExecDestroy)>;
using PinnedMemory = std::unique_ptr<void, decltype(&cuMemFreeHost)>;

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(api().cuMemAllocHost(&memory, bytes), "allocating pinned memory");
  return {memory, api().cuMemFreeHost};
}

OwnedStream create_stream() {
  CUstream stream = nullptr;
  // A blocking stream would wait for the legacy stream, and so for the other ranks' kernels.
  check(api().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "creating a stream");
  return {stream, api().cuStreamDestroy};
}

CUcontext enter_gpu(int number) {
  CUcontext context = driver::primary_context(number);
  check(api().cuCtxSetCurrent(context), "entering the GPU's context");
  return context;
}

class GpuGraph final : public Graph {
 public:
  GpuGraph(OwnedGraph graph, CUstream stream) : graph_(std::move(graph)), stream_(stream) {
    CUgraphExec executable = nullptr;
    check(api().cuGraphInstantiateWithFlags(&executable, graph_.get(), 0), "instantiating a graph");
    executable_.reset(executable);
    // Otherwise the first launch would allocate, while other ranks' kernels spin.
    check(api().cuGraphUpload(executable, stream), "uploading a graph");
    check(api().cuStreamSynchronize(stream), "uploading a graph");
  }

  void launch(bool takes_turn) override {
    const auto turn = takes_turn ? driver::LaunchTurn(stream_, true) : driver::LaunchTurn();
    check(api().cuGraphLaunch(executable_.get(), stream_), "launching a graph");
  }

 private:
  OwnedGraph graph_;
  OwnedExecutable executable_{nullptr, api().cuGraphExecDestroy};
  CUstream stream_;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int number) : number_(number), context_(enter_gpu(number)) {
    reached_mark().store(0);
    check(api().cuMemHostGetDevicePointer(&mark_on_gpu_, mark_word_.get(), 0), "mapping a flag");
  }

  DeviceInfo info() const override {
    DeviceInfo found{.is_gpu = true, .number = number_};
    CUdevice device = 0;
    CUuuid uuid{};
    constexpr const char* kAction = "describing the GPU";
    check(api().cuDeviceGet(&device, number_), kAction);
    check(api().cuDeviceGetName(found.name.data(), int(found.name.size()) - 1, device), kAction);
    check(api().cuDeviceGetUuid(&uuid, device), kAction);
    check(api().cuDeviceGetAttribute(&found.multiprocessors,
                                     CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device),
          kAction);
    std::memcpy(found.uuid.data(), uuid.bytes, found.uuid.size());
    // Only for show, so a failure leaves it empty.
    api().cuDeviceGetPCIBusId(found.bus.data(), int(found.bus.size()) - 1, device);
    return found;
  }

  void enter() override { check(api().cuCtxSetCurrent(context_), "entering the GPU's context"); }
  cudaStream_t stream() const override { return stream_.get(); }

  Memory allocate(size_t bytes) override {
    CUdeviceptr address = 0;
    const CUresult result = api().cuMemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) {
      refuse("GPU {} has no room for a buffer of {}; lower -e", number_,
             format_size(double(bytes)));
    }
    check(result, "allocating a buffer");
    return {reinterpret_cast<std::byte*>(address),
            [](std::byte* base) { api().cuMemFree(CUdeviceptr(base)); }};
  }

  size_t free_gpu_bytes() override {
    size_t available = 0;
    size_t total = 0;
    check(api().cuMemGetInfo(&available, &total), "reading the free memory");
    return available;
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    check(api().cuMemcpyDtoDAsync(CUdeviceptr(to), CUdeviceptr(from), bytes, stream()), "copying");
  }

  void fill(std::span<std::byte> to, std::span<const std::byte> period) override {
    size_t filled = std::min(period.size(), to.size());
    if (filled == 0) return;
    std::memcpy(staging_.get(), period.data(), filled);
    check(api().cuMemcpyHtoDAsync(CUdeviceptr(to.data()), staging_.get(), filled, stream()),
          "filling a buffer");
    for (; filled < to.size(); filled *= 2) {
      copy(to.data() + filled, to.data(), std::min(filled, to.size() - filled));
    }
    check(api().cuStreamSynchronize(stream()), "filling a buffer");
  }

  std::span<const std::byte> view(std::span<const std::byte> from) override {
    check(api().cuMemcpyDtoHAsync(staging_.get(), CUdeviceptr(from.data()), from.size(), stream()),
          "reading a buffer");
    check(api().cuStreamSynchronize(stream()), "reading a buffer");
    return {static_cast<const std::byte*>(staging_.get()), from.size()};
  }

  // Spinning on cuStreamQuery instead would take the driver's lock from ranks that still launch.
  void mark() override {
    check(api().cuStreamWriteValue32(stream(), mark_on_gpu_, ++last_mark_, 0), "marking a stream");
  }
  bool passed_mark() const override { return reached_mark().load() == last_mark_; }

  bool is_idle() override {
    const CUresult result = api().cuStreamQuery(stream());
    if (result != CUDA_ERROR_NOT_READY) check(result, "running the stream's work");
    return result == CUDA_SUCCESS;
  }

  void begin_capture() override {
    // A thread with several ranks instantiates one graph while the others are still captured.
    check(api().cuStreamBeginCapture(stream(), CU_STREAM_CAPTURE_MODE_RELAXED),
          "beginning a capture");
  }

  std::unique_ptr<Graph> end_capture() override {
    CUgraph graph = nullptr;
    check(api().cuStreamEndCapture(stream(), &graph), "ending a capture");
    return std::make_unique<GpuGraph>(OwnedGraph(graph, api().cuGraphDestroy), stream());
  }

 private:
  std::atomic_ref<uint32_t> reached_mark() const {
    return std::atomic_ref(*static_cast<uint32_t*>(mark_word_.get()));
  }

  int number_;
  CUcontext context_;  // Entered before the members below are made.
  OwnedStream stream_ = create_stream();
  PinnedMemory staging_ = allocate_pinned(kLargestView);
  PinnedMemory mark_word_ = allocate_pinned(sizeof(uint32_t));
  CUdeviceptr mark_on_gpu_ = 0;
  uint32_t last_mark_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_gpu(int local_rank) {
  const int gpus = driver::device_count();
  if (gpus == 0) refuse("no GPU is visible; use --device host");
  return std::make_unique<GpuDevice>(local_rank % gpus);
}

}  // namespace tutti::cli::bench

#endif

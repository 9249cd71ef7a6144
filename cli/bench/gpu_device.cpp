#include <algorithm>
#include <atomic>
#include <cstring>

#include "bench/device.h"
#include "common/input_error.h"
#include "common/units.h"
#include "driver/handles.h"
#include "driver/launch_turn.h"
#include "driver/probe.h"

namespace tutti::cli::bench {
namespace {

using driver::check;
using driver::runtime;

template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, driver::Result (*)(Handle)>;
using OwnedGraph = Owned<driver::GraphHandle>;
using OwnedExecutable = Owned<driver::Executable>;
using PinnedMemory = Owned<void*>;

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(runtime().allocate_pinned(&memory, bytes), "allocating pinned memory");
  return {memory, runtime().free_pinned};
}

driver::ContextHandle enter_gpu(int number) {
  driver::ContextHandle context = driver::primary_context(number);
  check(runtime().set_context(context), "entering the GPU's context");
  return context;
}

class GpuGraph final : public Graph {
 public:
  GpuGraph(OwnedGraph graph, driver::Stream stream) : graph_(std::move(graph)), stream_(stream) {
    driver::Executable executable = nullptr;
    check(runtime().instantiate(&executable, graph_.get(), 0), "instantiating a graph");
    executable_.reset(executable);
    // Otherwise the first launch would allocate, while other ranks' kernels spin.
    check(runtime().upload_graph(executable, stream), "uploading a graph");
    check(runtime().synchronize_stream(stream), "uploading a graph");
  }

  void launch(bool takes_turn) override {
    const auto turn = takes_turn ? driver::LaunchTurn(stream_, true) : driver::LaunchTurn();
    check(runtime().launch_graph(executable_.get(), stream_), "launching a graph");
  }

 private:
  OwnedGraph graph_;
  OwnedExecutable executable_{nullptr, runtime().destroy_executable};
  driver::Stream stream_;
};

class GpuDevice final : public Device {
 public:
  explicit GpuDevice(int number) : number_(number), context_(enter_gpu(number)) {
    reached_mark().store(0);
    check(runtime().pinned_address(&mark_on_gpu_, mark_word_.get(), 0), "mapping a flag");
  }

  DeviceInfo info() const override {
    DeviceInfo found{.is_gpu = true, .number = number_};
    int device = 0;
    driver::Uuid uuid{};
    constexpr const char* kAction = "describing the GPU";
    check(runtime().device_at(&device, number_), kAction);
    check(runtime().device_name(found.name.data(), int(found.name.size()) - 1, device), kAction);
    check(runtime().device_uuid(&uuid, device), kAction);
    check(runtime().attribute(&found.multiprocessors, driver::Attribute::Multiprocessors, device),
          kAction);
    std::memcpy(found.uuid.data(), uuid.data(), found.uuid.size());
    // Only for show, so a failure leaves it empty.
    runtime().device_bus_id(found.bus.data(), int(found.bus.size()) - 1, device);
    return found;
  }

  void enter() override { check(runtime().set_context(context_), "entering the GPU's context"); }
  cudaStream_t stream() const override { return stream_.get(); }

  Memory allocate(size_t bytes) override {
    void* address = nullptr;
    const driver::Result result = runtime().allocate(&address, bytes);
    if (result == driver::kOutOfMemory) {
      refuse("GPU {} has no room for a buffer of {}; lower -e", number_,
             format_size(double(bytes)));
    }
    check(result, "allocating a buffer");
    return {static_cast<std::byte*>(address), [](std::byte* base) { runtime().deallocate(base); }};
  }

  size_t free_gpu_bytes() override {
    size_t available = 0;
    size_t total = 0;
    check(runtime().memory_info(&available, &total), "reading the free memory");
    return available;
  }

  void copy(std::byte* to, const std::byte* from, size_t bytes) override {
    check(runtime().copy_on_device(to, from, bytes, stream()), "copying");
  }

  void fill(std::span<std::byte> to, std::span<const std::byte> period) override {
    size_t filled = std::min(period.size(), to.size());
    if (filled == 0) return;
    std::memcpy(staging_.get(), period.data(), filled);
    check(runtime().copy_to_device(to.data(), staging_.get(), filled, stream()),
          "filling a buffer");
    for (; filled < to.size(); filled *= 2) {
      copy(to.data() + filled, to.data(), std::min(filled, to.size() - filled));
    }
    check(runtime().synchronize_stream(stream()), "filling a buffer");
  }

  std::span<const std::byte> view(std::span<const std::byte> from) override {
    check(runtime().copy_to_host(staging_.get(), from.data(), from.size(), stream()),
          "reading a buffer");
    check(runtime().synchronize_stream(stream()), "reading a buffer");
    return {static_cast<const std::byte*>(staging_.get()), from.size()};
  }

  // Spinning on a query instead would take the driver's lock from ranks that still launch.
  void mark() override {
    check(runtime().write_word(stream(), mark_on_gpu_, ++last_mark_, 0), "marking a stream");
  }
  bool passed_mark() const override { return reached_mark().load() == last_mark_; }

  bool is_idle() override {
    const driver::Result result = runtime().query_stream(stream());
    if (result != driver::kNotReady) check(result, "running the stream's work");
    return result == driver::kSuccess;
  }

  void begin_capture() override {
    // A thread with several ranks instantiates one graph while the others are still captured.
    check(runtime().begin_capture(stream(), driver::CaptureMode::Relaxed), "beginning a capture");
  }

  std::unique_ptr<Graph> end_capture() override {
    driver::GraphHandle graph = nullptr;
    check(runtime().end_capture(stream(), &graph), "ending a capture");
    return std::make_unique<GpuGraph>(OwnedGraph(graph, runtime().destroy_graph), stream());
  }

 private:
  std::atomic_ref<uint32_t> reached_mark() const {
    return std::atomic_ref(*static_cast<uint32_t*>(mark_word_.get()));
  }

  int number_;
  driver::ContextHandle context_;  // Entered before the members below are made.
  driver::OwnedStream stream_ = driver::create_stream();
  PinnedMemory staging_ = allocate_pinned(kLargestView);
  PinnedMemory mark_word_ = allocate_pinned(sizeof(uint32_t));
  void* mark_on_gpu_ = nullptr;
  uint32_t last_mark_ = 0;
};

}  // namespace

std::unique_ptr<Device> open_gpu(int local_rank) {
  const int gpus = driver::device_count();
  if (gpus == 0) refuse("no GPU is visible; use --device host");
  return std::make_unique<GpuDevice>(local_rank % gpus);
}

}  // namespace tutti::cli::bench

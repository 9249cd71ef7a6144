#include "cuda/setup/context.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "driver/handles.h"
#include "protocol/gpu_launch.h"

// Defined by the assembler file that layer.cmake writes.
extern "C" const char tutti_one_shot_image[], tutti_bulk_image[], tutti_transfers_image[];

namespace tutti::cuda {
namespace {

CUmodule load_module(const char* image) {
  CUmodule module = nullptr;
  driver::check(driver::api().cuModuleLoadData(&module, image),
                "loading Tutti's kernels, which need a driver as new as the nvcc that built them");
  return module;
}

CUfunction load_kernel(CUmodule module, const char* name) {
  CUfunction kernel = nullptr;
  driver::check(driver::api().cuModuleGetFunction(&kernel, module, name),
                fmt::format("loading kernel {}", name));
  return kernel;
}

// Only code for sm_90 or later waits for the kernel before it, and graphs need CUDA 12.3.
bool can_overlap_launches(CUfunction kernel) {
  int architecture = 0;
  int driver_version = 0;
  driver::api().cuFuncGetAttribute(&architecture, CU_FUNC_ATTRIBUTE_PTX_VERSION, kernel);
  driver::api().cuDriverGetVersion(&driver_version);
  return architecture >= 90 && driver_version >= 12030;
}

}  // namespace

Context& Context::of(const Binding& binding) {
  // Never destroyed: at exit the driver may have gone first. A reset context keeps its handle but
  // gets a new id.
  static auto& mutex = *new std::mutex;
  static auto& contexts = *new std::map<uint64_t, std::unique_ptr<Context>>;
  unsigned long long id = 0;
  driver::check(driver::api().cuCtxGetId(static_cast<CUcontext>(binding.context), &id),
                "identifying the CUDA context");
  const std::lock_guard lock(mutex);
  std::unique_ptr<Context>& context = contexts[id];
  if (!context) context.reset(new Context(binding, id));
  return *context;
}

Context::Context(const Binding& binding, uint64_t id)
    : handle_(static_cast<CUcontext>(binding.context)),
      id_(id),
      device_(binding.device),
      multiprocessors_(driver::attribute_of(device_, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)) {
  if (driver::attribute_of(device_, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) == 0) {
    fail(ncclUnhandledCudaError, "GPU {} lacks CUDA's virtual memory management, which Tutti needs",
         device_);
  }
  CUmodule one_shot = load_module(tutti_one_shot_image);
  CUmodule transfers = load_module(tutti_transfers_image);
  kernels_ = {load_kernel(one_shot, "tutti_one_shot"),
              load_kernel(one_shot, "tutti_sum_2"),
              load_kernel(one_shot, "tutti_sum_4"),
              load_kernel(one_shot, "tutti_sum_8"),
              load_kernel(one_shot, "tutti_one_shot_batch"),
              load_kernel(load_module(tutti_bulk_image), "tutti_bulk"),
              load_kernel(transfers, "tutti_transfer"),
              load_kernel(transfers, "tutti_transfer_batch"),
              load_kernel(transfers, "tutti_upload_transfers")};
  driver::check(driver::api().cuStreamCreate(&setup_stream_, CU_STREAM_NON_BLOCKING),
                "creating a stream");
  overlaps_launches_ = can_overlap_launches(kernels_[0]);
  // A kernel's first launch can make the driver wait for the GPU to go idle.
  std::array<uint64_t, kMaxArgumentBytes / sizeof(uint64_t)> zeros{};
  for (size_t kernel = 0; kernel < kernels_.size(); ++kernel) {
    launch(Kernel(kernel), {1, 1, 32, false}, zeros.data(), setup_stream_);
  }
  finish();
}

int Context::free_blocks() const noexcept {
  return multiprocessors_ * kBlocksPerMultiprocessor - reserved_blocks_;
}

void Context::launch(Kernel kernel, Grid grid, void* argument, CUstream stream) const {
  CUlaunchAttribute overlap{};
  overlap.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  overlap.value.programmaticStreamSerializationAllowed = 1;
  const unsigned attributes = overlaps_launches_ && grid.may_overlap ? 1 : 0;
  const CUlaunchConfig config{grid.blocks, grid.ranks,        1,      grid.threads, 1,
                              1,           grid.shared_bytes, stream, &overlap,     attributes};
  driver::check(
      driver::api().cuLaunchKernelEx(&config, kernels_[size_t(kernel)], &argument, nullptr),
      "launching a kernel; the stream must belong to the communicator's GPU");
}

void Context::fill(std::byte* target, uint8_t value, size_t bytes) const {
  driver::check(
      driver::api().cuMemsetD8Async(driver::to_device(target), value, bytes, setup_stream_),
      "filling GPU memory");
}

void Context::upload(void* target, std::span<const std::byte> source) const {
  if (source.empty()) return;
  driver::check(driver::api().cuMemcpyHtoDAsync(driver::to_device(target), source.data(),
                                                source.size(), setup_stream_),
                "copying a table to the GPU");
}

void Context::finish() const {
  driver::check(driver::api().cuStreamSynchronize(setup_stream_), "preparing GPU memory");
}

bool Context::finished() const noexcept {
  return driver::api().cuStreamQuery(setup_stream_) != CUDA_ERROR_NOT_READY;
}

}  // namespace tutti::cuda

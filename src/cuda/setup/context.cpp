#include "cuda/setup/context.h"

#include <cstring>
#include <map>
#include <mutex>

#include "base/error.h"
#include "driver/handles.h"
#include "protocol/gpu_launch.h"
#include "protocol/gpu_plan.h"

// Defined by the assembler file that layer.cmake writes.
extern "C" const char tutti_one_shot_image[], tutti_bulk_image[], tutti_transfers_image[],
    tutti_two_shot_image[], tutti_one_sided_image[], tutti_chores_image[];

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
bool has_launch_attributes(CUfunction kernel) {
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
  CUmodule two_shot = load_module(tutti_two_shot_image);
  CUmodule one_sided = load_module(tutti_one_sided_image);
  CUmodule chores = load_module(tutti_chores_image);
  kernels_ = {load_kernel(one_shot, "tutti_one_shot"),
              load_kernel(one_shot, "tutti_sum_2"),
              load_kernel(one_shot, "tutti_sum_4"),
              load_kernel(one_shot, "tutti_sum_8"),
              load_kernel(one_shot, "tutti_one_shot_batch"),
              load_kernel(two_shot, "tutti_two_shot_2"),
              load_kernel(two_shot, "tutti_two_shot_4"),
              load_kernel(two_shot, "tutti_two_shot_8"),
              load_kernel(load_module(tutti_bulk_image), "tutti_bulk"),
              load_kernel(load_module(tutti_transfers_image), "tutti_transfer"),
              load_kernel(one_sided, "tutti_put"),
              load_kernel(one_sided, "tutti_wait_for_signals"),
              load_kernel(chores, "tutti_upload"),
              load_kernel(chores, "tutti_test_peers"),
              load_kernel(chores, "tutti_end_hold")};
  driver::check(driver::api().cuFuncSetAttribute(kernels_[size_t(Kernel::Bulk)],
                                                 CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                                 kMostSharedBytes),
                "reserving shared memory for a kernel");
  // Its work must not queue behind a stream that is held, and the driver keeps priorities apart.
  constexpr int kHighestPriority = -100;  // The driver clamps it.
  driver::check(driver::api().cuStreamCreateWithPriority(&side_stream_, CU_STREAM_NON_BLOCKING,
                                                         kHighestPriority),
                "creating a stream");
  is_hopper_or_later_ = has_launch_attributes(kernels_[0]);
  // A kernel's first launch can make the driver wait for the GPU to go idle.
  std::array<uint64_t, kMaxArgumentBytes / sizeof(uint64_t)> zeros{};
  for (size_t kernel = 0; kernel < kernels_.size(); ++kernel) {
    launch_aside(Kernel(kernel), kWarpThreads, zeros.data());
  }
  finish();
}

int Context::free_threads() const noexcept {
  return multiprocessors_ * kMostBlockThreads - reserved_threads_;
}

void Context::launch(Kernel kernel, Grid grid, void* argument, CUstream stream) const {
  std::array<CUlaunchAttribute, 2> attributes{};
  // A fence waits only for the writes of its own domain. So the program's kernels never wait for
  // those that Tutti has sent over a link.
  attributes[0].id = CU_LAUNCH_ATTRIBUTE_MEM_SYNC_DOMAIN;
  attributes[0].value.memSyncDomain = CU_LAUNCH_MEM_SYNC_DOMAIN_REMOTE;
  attributes[1].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attributes[1].value.programmaticStreamSerializationAllowed = 1;
  const unsigned count = !is_hopper_or_later_ ? 0 : grid.may_overlap ? 2 : 1;
  const CUlaunchConfig config{grid.blocks, grid.ranks,        1,      grid.threads,      1,
                              1,           grid.shared_bytes, stream, attributes.data(), count};
  driver::check(
      driver::api().cuLaunchKernelEx(&config, kernels_[size_t(kernel)], &argument, nullptr),
      "launching a kernel; the stream must belong to the communicator's GPU");
}

void Context::upload_in_stream(void* target, std::span<const std::byte> source,
                               CUstream stream) const {
  Upload upload;
  for (size_t at = 0; at < source.size(); at += sizeof upload.words) {
    const size_t bytes = std::min(source.size() - at, sizeof upload.words);
    upload.target = reinterpret_cast<uint64_t*>(static_cast<std::byte*>(target) + at);
    upload.count = uint32_t(bytes / sizeof(uint64_t));
    std::memcpy(upload.words, &source[at], bytes);
    launch(Kernel::Upload, {1, 1, kBlockThreads, false}, &upload, stream);
  }
}

void Context::launch_aside(Kernel kernel, uint32_t threads, void* argument, uint32_t blocks) const {
  launch(kernel, {blocks, 1, threads, false}, argument, side_stream_);
}

void Context::fill(std::byte* target, uint8_t value, size_t bytes) const {
  driver::check(
      driver::api().cuMemsetD8Async(driver::to_device(target), value, bytes, side_stream_),
      "filling GPU memory");
}

void Context::upload(void* target, std::span<const std::byte> source) const {
  if (source.empty()) return;
  driver::check(driver::api().cuMemcpyHtoDAsync(driver::to_device(target), source.data(),
                                                source.size(), side_stream_),
                "copying a table to the GPU");
}

void Context::download(std::span<std::byte> target, const void* source) const {
  driver::check(driver::api().cuMemcpyDtoHAsync(target.data(), driver::to_device(source),
                                                target.size(), side_stream_),
                "copying a table from the GPU");
}

void Context::copy(void* target, const void* source, size_t bytes) const {
  driver::check(driver::api().cuMemcpyAsync(driver::to_device(target), driver::to_device(source),
                                            bytes, side_stream_),
                "copying a message from or to the GPU");
}

void Context::finish() const {
  driver::check(driver::api().cuStreamSynchronize(side_stream_), "preparing GPU memory");
}

bool Context::finished() const noexcept {
  return driver::api().cuStreamQuery(side_stream_) != CUDA_ERROR_NOT_READY;
}

}  // namespace tutti::cuda

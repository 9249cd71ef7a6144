#include "cuda/rank/context.h"

#include <cstring>
#include <map>
#include <mutex>

#include "base/error.h"
#include "driver/handles.h"
#include "protocol/gpu_launch.h"
#include "protocol/gpu_plan.h"

// Defined by the assembler file that layer.cmake writes.
extern "C" const char tutti_one_shot_image[], tutti_bulk_image[], tutti_transfers_image[],
    tutti_unrolled_image[], tutti_one_sided_image[], tutti_chores_image[];

namespace tutti::cuda {
namespace {

driver::Module load_module(const char* image) {
  driver::Module module = nullptr;
  driver::check(
      driver::runtime().load_module(&module, image),
      kIsAmd ? "loading Tutti's kernels, which are for gfx90a, gfx942 and gfx950"
             : "loading Tutti's kernels, which need a driver as new as the nvcc that built them");
  return module;
}

driver::Function load_kernel(driver::Module module, const char* name) {
  driver::Function kernel = nullptr;
  driver::check(driver::runtime().find_kernel(&kernel, module, name),
                fmt::format("loading kernel {}", name));
  return kernel;
}

}  // namespace

Context& Context::of(const Binding& binding) {
  // Never destroyed: at exit the driver may have gone first. A reset context keeps its handle but
  // gets a new id.
  static auto& mutex = *new std::mutex;
  static auto& contexts = *new std::map<uint64_t, std::unique_ptr<Context>>;
  unsigned long long id = 0;
  driver::check(
      driver::runtime().context_id(static_cast<driver::ContextHandle>(binding.context), &id),
      "identifying the GPU context");
  const std::lock_guard lock(mutex);
  std::unique_ptr<Context>& context = contexts[id];
  if (!context) context.reset(new Context(binding, id));
  return *context;
}

Context::Context(const Binding& binding, uint64_t id)
    : handle_(static_cast<driver::ContextHandle>(binding.context)),
      id_(id),
      device_(binding.device),
      multiprocessors_(driver::attribute_of(device_, driver::Attribute::Multiprocessors)) {
  if (driver::attribute_of(device_, driver::Attribute::HasVirtualMemory) == 0) {
    fail(ncclUnhandledCudaError, "GPU {} lacks virtual memory management, which Tutti needs",
         device_);
  }
  driver::Module one_shot = load_module(tutti_one_shot_image);
  driver::Module transfers = load_module(tutti_transfers_image);
  driver::Module one_sided = load_module(tutti_one_sided_image);
  driver::Module chores = load_module(tutti_chores_image);
  kernels_ = {load_kernel(one_shot, "tutti_one_shot"),
              load_kernel(one_shot, "tutti_among_few"),
              load_kernel(one_shot, "tutti_sum_2"),
              load_kernel(one_shot, "tutti_sum_4"),
              load_kernel(one_shot, "tutti_sum_8"),
              load_kernel(one_shot, "tutti_one_shot_batch"),
              load_kernel(one_shot, "tutti_among_few_batch"),
              load_kernel(one_shot, "tutti_sum_batch"),
              load_kernel(load_module(tutti_unrolled_image), "tutti_unrolled"),
              load_kernel(load_module(tutti_bulk_image), "tutti_bulk"),
              load_kernel(transfers, "tutti_transfer"),
              load_kernel(transfers, "tutti_parcels"),
              load_kernel(one_sided, "tutti_put"),
              load_kernel(one_sided, "tutti_wait_for_signals"),
              load_kernel(one_sided, "tutti_relay"),
              load_kernel(chores, "tutti_add_bias"),
              load_kernel(chores, "tutti_upload"),
              load_kernel(chores, "tutti_test_peers"),
              load_kernel(chores, "tutti_end_hold")};
  driver::check(
      driver::runtime().reserve_shared_memory(kernels_[size_t(Kernel::Bulk)], kMostSharedBytes),
      "reserving shared memory for a kernel");
  // Its work must not queue behind a stream that is held, and the driver keeps priorities apart.
  constexpr int kHighestPriority = -100;  // The driver clamps it.
  driver::check(driver::runtime().create_stream_with_priority(&side_stream_, driver::kNonBlocking,
                                                              kHighestPriority),
                "creating a stream");
  has_launch_attributes_ = driver::runtime().has_launch_attributes(kernels_[0]);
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

void Context::launch(Kernel kernel, Grid grid, void* argument, driver::Stream stream) const {
  // With fences of its own, the program's kernels never wait for what Tutti has sent over a link.
  driver::check(
      driver::runtime().launch({kernels_[size_t(kernel)], grid.blocks, grid.ranks, grid.threads,
                                grid.shared_bytes, stream, argument, has_launch_attributes_,
                                has_launch_attributes_ && grid.may_overlap}),
      "launching a kernel; the stream must belong to the communicator's GPU");
}

void Context::upload_in_stream(void* target, std::span<const std::byte> source,
                               driver::Stream stream) const {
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
  driver::check(driver::runtime().fill(target, value, bytes, side_stream_), "filling GPU memory");
}

void Context::upload(void* target, std::span<const std::byte> source) const {
  if (source.empty()) return;
  driver::check(
      driver::runtime().copy_to_device(target, source.data(), source.size(), side_stream_),
      "copying a table to the GPU");
}

void Context::download(std::span<std::byte> target, const void* source) const {
  driver::check(driver::runtime().copy_to_host(target.data(), source, target.size(), side_stream_),
                "copying a table from the GPU");
}

void Context::copy(void* target, const void* source, size_t bytes) const {
  driver::check(driver::runtime().copy(target, source, bytes, side_stream_),
                "copying a message from or to the GPU");
}

void Context::finish() const {
  driver::check(driver::runtime().synchronize_stream(side_stream_), "preparing GPU memory");
}

bool Context::finished() const noexcept {
  const driver::RelaxedCapture relaxed;
  return driver::runtime().query_stream(side_stream_) != driver::kNotReady;
}

}  // namespace tutti::cuda

#include "support/rank.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "driver/probe.h"
#include "support/must.h"
#include "support/options.h"

namespace tutti::test {
namespace {

void sleep_microseconds(void* amount) { sleep_seconds(1e-6 * double(uintptr_t(amount))); }

}  // namespace

Rank::Rank(int number, [[maybe_unused]] bool on_gpu) : number_(number) {
#if TUTTI_HAS_CUDA
  if (!on_gpu) return;
  driver::api();  // Throws where there is no GPU.
  context_ = driver::primary_context(number % driver::device_count());
  stream(tuttiKindDevice, Lane::First);
#endif
}

Rank::~Rank() {
  for (tuttiStream_t stream : host_streams_) {
    if (stream != nullptr) tuttiStreamDestroy(stream);
  }
  enter();
  for (cudaStream_t stream : gpu_streams_) {
    if (stream != nullptr) MUST_CUDA(cuStreamDestroy(stream));
  }
}

void Rank::enter() const {
  if (context_ != nullptr) MUST_CUDA(cuCtxSetCurrent(context_));
}

cudaStream_t Rank::stream(tuttiKind_t kind, Lane lane) {
  const size_t index = lane == Lane::Second ? 1 : 0;
  if (kind == tuttiKindDevice) {
    if (lane == Lane::Null) {
      used_null_gpu_stream_ = true;
      return nullptr;
    }
    if (gpu_streams_[index] == nullptr) {
      enter();
      MUST_CUDA(cuStreamCreate(&gpu_streams_[index], CU_STREAM_NON_BLOCKING));
    }
    return gpu_streams_[index];
  }
  if (lane == Lane::Usual || lane == Lane::Null) return nullptr;
  if (host_streams_[index] == nullptr) MUST(tuttiStreamCreate(&host_streams_[index]));
  return host_streams_[index];
}

void Rank::delay(tuttiKind_t kind, Lane lane, double seconds) {
  void* amount = reinterpret_cast<void*>(uintptr_t(seconds * 1e6));
  enter();
  if (kind == tuttiKindDevice) {
    MUST_CUDA(cuLaunchHostFunc(stream(kind, lane), sleep_microseconds, amount));
  } else {
    const auto callback = [](ncclResult_t, void* data) { sleep_microseconds(data); };
    MUST(tuttiStreamAddCallback(stream(kind, lane), callback, amount));
  }
}

void Rank::wait() {
  for (tuttiStream_t& stream : host_streams_) {
    // A host stream keeps its first error, so one that has failed is replaced.
    if (stream != nullptr && tuttiStreamSynchronize(stream) != ncclSuccess) {
      tuttiStreamDestroy(std::exchange(stream, nullptr));
    }
  }
  enter();
  for (cudaStream_t stream : gpu_streams_) {
    if (stream != nullptr) MUST_CUDA(cuStreamSynchronize(stream));
  }
  if (std::exchange(used_null_gpu_stream_, false)) MUST_CUDA(cuStreamSynchronize(nullptr));
}

bool Rank::is_busy() const {
#if TUTTI_HAS_CUDA
  enter();
  const auto has_work = [](cudaStream_t stream) {
    return driver::api().cuStreamQuery(stream) == CUDA_ERROR_NOT_READY;
  };
  return (used_null_gpu_stream_ && has_work(nullptr)) ||
         std::any_of(gpu_streams_.begin(), gpu_streams_.end(),
                     [&](cudaStream_t stream) { return stream != nullptr && has_work(stream); });
#else
  return false;
#endif
}

bool Rank::wait_unless(const std::function<bool()>& has_failed) {
  for (; is_busy(); sleep_seconds(1e-4)) {
    if (has_failed()) return false;
  }
  wait();
  return true;
}

void Rank::wait_asleep() {
  while (is_busy()) sleep_seconds(0.02);
  wait();
}

}  // namespace tutti::test

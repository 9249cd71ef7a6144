// What the files that implement the driver's API share. The rules are those of cuda.h's comments.
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <algorithm>
#include <source_location>
#include <utility>

#include "virtual_gpu/driver/gpu.h"

// NOLINTBEGIN(readability-identifier-naming): cuda.h fixes these names.
struct CUctx_st {
  CUctx_st(int its_ordinal, int number) : ordinal(its_ordinal), gpu(number) {}

  int ordinal;
  vgpu::Gpu gpu;
  CUstream legacy_stream = nullptr;
  std::vector<CUstream> blocking_streams;
};

struct CUfunc_st {
  CUcontext context;
  vgpu::Kernel kernel;
  size_t most_shared_bytes = size_t{48} << 10;
};
// NOLINTEND(readability-identifier-naming)

namespace vgpu {

struct Refusal {
  CUresult result;
  const char* misuse;  // Printed, unless a correct program may meet this error too.
};

inline void require(bool holds, CUresult otherwise, const char* misuse = nullptr) {
  if (!holds) throw Refusal{otherwise, misuse};
}

// Runs the body of a function of the API, with the driver's lock. The body may return a CUresult.
CUresult answer_with(const std::function<CUresult(Lock&)>& body, const char* function);
template <typename Body>
CUresult answer(Body&& body, std::source_location caller = std::source_location::current()) {
  const auto run = [&](Lock& lock) {
    if constexpr (std::is_invocable_v<Body, Lock&>) {
      return body(lock);
    } else {
      return body();
    }
  };
  const auto with_result = [&](Lock& lock) {
    if constexpr (std::is_void_v<decltype(run(lock))>) {
      return run(lock), CUDA_SUCCESS;
    } else {
      return run(lock);
    }
  };
  return answer_with(with_result, caller.function_name());
}

int gpu_of(CUdevice ordinal);
int ordinal_of(int gpu);  // Negative if the process does not see it.
CUcontext primary_context_of(CUdevice ordinal);
// These two refuse with the error of a context whose kernel has failed.
CUcontext current_context();
CUcontext healthy(CUcontext context);
void wait_for_context(CUcontext context, Lock& lock);

inline std::byte* to_pointer(CUdeviceptr address) { return reinterpret_cast<std::byte*>(address); }

}  // namespace vgpu

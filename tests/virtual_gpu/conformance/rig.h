// The driver as these tests use it. They run on real GPUs and on virtual ones, with the same
// expectations, which keeps the virtual ones honest.
#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <vector>

#include "driver/api.h"
#include "driver/handles.h"
#include "driver/probe.h"
#include "support/options.h"
#include "virtual_gpu/conformance/probes.h"

// Any function of the driver, also those that the library has no use for.
#define QUOTED(name) #name
#define CU(name) reinterpret_cast<decltype(&::name)>(dlsym(driver::library(), QUOTED(name)))
#define OK(call) driver::check(call, #call)

namespace tutti::probes {

// It stays current until the next is made or entered.
class Gpu {
 public:
  explicit Gpu(int ordinal) : context(driver::primary_context(ordinal)) {
    enter();
    OK(CU(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING));
    OK(CU(cuModuleLoadData)(&module_, image()));
  }
  void enter() const { OK(CU(cuCtxSetCurrent)(context)); }

  // Filled with zeros, and never freed.
  template <typename T = uint32_t>
  T* allocate(size_t count = 1) const {
    enter();
    CUdeviceptr address = 0;
    OK(CU(cuMemAlloc)(&address, count * sizeof(T)));
    OK(CU(cuMemsetD8Async)(address, 0, count * sizeof(T), stream));
    OK(finish());
    return reinterpret_cast<T*>(address);
  }

  template <typename T>
  std::vector<T> read(const T* place, size_t count) const {
    enter();
    std::vector<T> copy(count);
    OK(CU(cuMemcpyDtoHAsync)(copy.data(), driver::to_device(place), count * sizeof(T), stream));
    OK(finish());
    return copy;
  }
  uint32_t read(const uint32_t* place) const { return read(place, 1)[0]; }

  CUfunction kernel(const char* name) const {
    CUfunction function = nullptr;
    OK(CU(cuModuleGetFunction)(&function, module_, name));
    return function;
  }
  CUresult launch(const char* name, auto argument, unsigned blocks = 1,
                  unsigned threads = 1) const {
    enter();
    void* arguments = &argument;
    return CU(cuLaunchKernel)(kernel(name), blocks, 1, 1, threads, 1, 1, 0, stream, &arguments,
                              nullptr);
  }
  void store(uint32_t* place, uint32_t value) const {
    OK(launch("probe_store", Store{place, value, false}));
  }
  CUresult finish() const { return CU(cuStreamSynchronize)(stream); }

  CUcontext context;
  CUstream stream = nullptr;

 private:
  static const void* image();
  CUmodule module_ = nullptr;
};

class OneGpu : public testing::Test {
 protected:
  void SetUp() override;
};

// The first two, with peer access.
class TwoGpus : public testing::Test {
 protected:
  void SetUp() override;
};

// A real GPU fails the context, and a virtual one ends the process with a message. So `fault` runs
// in a process of its own, and gives the result of synchronizing.
void expect_fault(CUresult (*fault)(), CUresult on_real_gpu, const char* on_virtual_gpu);

}  // namespace tutti::probes

#include "virtual_gpu/conformance/rig.h"

extern "C" const char tutti_probes_image[];

namespace tutti::probes {

const void* Gpu::image() { return tutti_probes_image; }

void OneGpu::SetUp() {
  if (driver::device_count() == 0) GTEST_SKIP() << "This machine has no GPU.";
}

void TwoGpus::SetUp() {
  int has_access = 0;
  if (driver::device_count() >= 2) OK(CU(cuDeviceCanAccessPeer)(&has_access, 0, 1));
  if (has_access == 0) GTEST_SKIP() << "This machine has no two GPUs with peer access.";
}

void expect_fault(CUresult (*fault)(), CUresult on_real_gpu, const char* on_virtual_gpu) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // CUDA does not survive a fork.
  if (test::gpus_are_virtual() && on_virtual_gpu != nullptr) {
    EXPECT_DEATH(fault(), on_virtual_gpu);
  } else {
    EXPECT_EXIT(_exit(fault() == on_real_gpu ? 0 : 1), testing::ExitedWithCode(0), "");
  }
}

}  // namespace tutti::probes

#include <atomic>

#include "virtual_gpu/conformance/rig.h"

namespace tutti::probes {
namespace {

// Holds a stream until it is opened.
class Gate {
 public:
  Gate() {
    OK(CU(cuMemAllocHost)(reinterpret_cast<void**>(&word_), sizeof *word_));
    *word_ = 0;
  }
  void hold(CUstream stream) const {
    OK(CU(cuStreamWaitValue32)(stream, driver::to_device(word_), 1, CU_STREAM_WAIT_VALUE_GEQ));
  }
  void open() const { std::atomic_ref(*word_).store(1); }

 private:
  uint32_t* word_ = nullptr;
};

CUstream make_stream(unsigned flags) {
  CUstream stream = nullptr;
  OK(CU(cuStreamCreate)(&stream, flags));
  return stream;
}

TEST_F(OneGpu, AnEventCarriesAWaitToAnotherStream) {
  const Gpu gpu(0);
  const Gate gate;
  CUstream held = make_stream(CU_STREAM_NON_BLOCKING);
  const driver::Event event = driver::create_event();
  EXPECT_EQ(CU(cuEventQuery)(event.get()), CUDA_SUCCESS);
  gate.hold(held);
  OK(CU(cuEventRecord)(event.get(), held));
  OK(CU(cuStreamWaitEvent)(gpu.stream, event.get(), 0));
  test::sleep_seconds(0.05);
  EXPECT_EQ(CU(cuEventQuery)(event.get()), CUDA_ERROR_NOT_READY);
  EXPECT_EQ(CU(cuStreamQuery)(gpu.stream), CUDA_ERROR_NOT_READY);
  gate.open();
  OK(gpu.finish());
  EXPECT_EQ(CU(cuEventQuery)(event.get()), CUDA_SUCCESS);
}

TEST_F(OneGpu, OnlyBlockingStreamsWaitForTheLegacyStream) {
  const Gpu gpu(0);
  const Gate gate;
  CUstream blocking = make_stream(CU_STREAM_DEFAULT);
  const CUdeviceptr words = driver::to_device(gpu.allocate(2));
  gate.hold(nullptr);
  OK(CU(cuStreamWriteValue32)(blocking, words, 1, 0));
  OK(CU(cuStreamWriteValue32)(gpu.stream, words + 4, 1, 0));
  test::sleep_seconds(0.05);
  EXPECT_EQ(CU(cuStreamQuery)(blocking), CUDA_ERROR_NOT_READY);
  if (test::gpus_are_virtual()) OK(gpu.finish());  // Real streams may share a hardware queue.
  gate.open();
  OK(CU(cuStreamSynchronize)(blocking));
}

TEST_F(OneGpu, AGraphRunsOnlyWhenLaunchedAndKeepsItsObjects) {
  const Gpu gpu(0);
  uint32_t* const word = gpu.allocate();
  gpu.kernel("probe_store");
  CUgraph graph = nullptr;
  OK(CU(cuStreamBeginCapture)(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  gpu.store(word, 7);
  OK(CU(cuStreamEndCapture)(gpu.stream, &graph));
  EXPECT_EQ(gpu.read(word), 0);

  static std::atomic<bool> is_released;
  is_released = false;
  CUuserObject object = nullptr;
  OK(CU(cuUserObjectCreate)(
      &object, &is_released, [](void*) { is_released = true; }, 1,
      CU_USER_OBJECT_NO_DESTRUCTOR_SYNC));
  OK(CU(cuGraphRetainUserObject)(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE));
  CUgraphExec executable = nullptr;
  OK(CU(cuGraphInstantiateWithFlags)(&executable, graph, 0));
  OK(CU(cuGraphDestroy)(graph));
  OK(CU(cuGraphLaunch)(executable, gpu.stream));
  EXPECT_EQ(gpu.read(word), 7);
  EXPECT_FALSE(is_released);
  OK(CU(cuGraphExecDestroy)(executable));
  for (int tries = 0; tries < 1000 && !is_released; ++tries) test::sleep_seconds(0.01);
  EXPECT_TRUE(is_released);
}

TEST_F(OneGpu, AllocatingSpoilsACaptureUnlessRelaxed) {
  const Gpu gpu(0);
  CUdeviceptr address = 0;
  CUgraph graph = nullptr;
  OK(CU(cuStreamBeginCapture)(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  {
    const driver::RelaxedCapture relaxed;
    EXPECT_EQ(CU(cuMemAlloc)(&address, 4), CUDA_SUCCESS);
  }
  EXPECT_EQ(CU(cuMemAlloc)(&address, 4), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  EXPECT_EQ(CU(cuStreamEndCapture)(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

TEST_F(OneGpu, ACaptureMustJoinItsStreams) {
  const Gpu gpu(0);
  const Gpu side(0);
  uint32_t* const word = side.allocate();
  side.kernel("probe_store");
  const driver::Event event = driver::create_event();
  CUgraph graph = nullptr;
  OK(CU(cuStreamBeginCapture)(gpu.stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  OK(CU(cuEventRecord)(event.get(), gpu.stream));
  OK(CU(cuStreamWaitEvent)(side.stream, event.get(), 0));
  side.store(word, 1);
  EXPECT_EQ(CU(cuStreamEndCapture)(gpu.stream, &graph), CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

TEST_F(TwoGpus, HandlesBelongToTheirContext) {
  const Gpu other(1);
  const Gpu gpu(0);
  const driver::Event event = driver::create_event();
  Store job{gpu.allocate(), 1, false};
  void* arguments = &job;
  EXPECT_EQ(CU(cuEventRecord)(event.get(), other.stream), CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(CU(cuLaunchKernel)(gpu.kernel("probe_store"), 1, 1, 1, 1, 1, 1, 0, other.stream,
                               &arguments, nullptr),
            CUDA_ERROR_INVALID_HANDLE);
  EXPECT_EQ(CU(cuStreamWaitEvent)(other.stream, event.get(), 0), CUDA_SUCCESS);
}

}  // namespace
}  // namespace tutti::probes

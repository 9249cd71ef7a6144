// A kernel for each primitive, so that test_code.py can see its instructions alone.
#include "cuda/device/memory_order.cuh"

using namespace tutti::cuda;

#define PROBE(name) extern "C" __global__ void name(uint64_t* flag, uint64_t* data)

PROBE(relaxed_load) { *data = load_relaxed(*flag); }
PROBE(relaxed_store) { store_relaxed(*flag, 1); }
PROBE(acquiring_load) { *data = load_acquire(*flag); }
PROBE(line_load) { *reinterpret_cast<Line*>(data) = load_line(reinterpret_cast<Line*>(flag)); }
PROBE(line_store) { store_line(reinterpret_cast<Line*>(flag), Line::of(uintptr_t(data), 1)); }

PROBE(slot_load) {
  *reinterpret_cast<uint4*>(data) = load_vector_if<true>(true, reinterpret_cast<std::byte*>(flag));
}
PROBE(slot_store) {
  store_vector_if<true>(true, reinterpret_cast<std::byte*>(flag), {uint32_t(uintptr_t(data))});
}

PROBE(flag_after_fence) {
  *data = 1;
  fence(true);
  store_relaxed(*flag, 1);
}

PROBE(load_after_full_fence) {
  store_relaxed(*data, 1);
  full_fence(true);
  load_line(reinterpret_cast<Line*>(flag));
}

PROBE(barrier_after_store) {
  *data = 1;
  __syncthreads();
  *flag = 1;
}

#include "bench/contender.h"

namespace tutti::cli::bench {

void Contender::select(const Workload& workload) {
  workload_ = workload;
  const size_t bytes = workload.series.bytes_for(workload.count);
  places_ = crew_.plan.places_in_group(bytes);
  stride_ = stride_in_group(bytes);
}

size_t Contender::shift() const {
  return size_t(crew_.plan.method.unaligned_elements) * width_of(workload_.series.type);
}

std::byte* Contender::input_of(size_t index) const {
  const Buffers& buffers = buffers_of(index);
  const Memory& memory = workload_.placement == Placement::InPlace ? buffers.output : buffers.input;
  return memory.get() + shift() + workload_.input_offset(crew_.ranks[index].rank);
}

std::byte* Contender::output_of(size_t index) const {
  return buffers_of(index).output.get() + shift() +
         workload_.output_offset(crew_.ranks[index].rank);
}

void CopyFloor::enqueue(int calls) {
  const size_t bytes = workload_.series.bytes_for(workload_.count);
  for (int call = 0; call < calls; ++call) {
    crew_.for_each_rank([&](size_t, LocalRank& own) {
      own.device->copy(own.plain.output.get() + offset_of_call(call),
                       own.plain.input.get() + offset_of_call(call), bytes);
    });
  }
}

}  // namespace tutti::cli::bench

// Streams, events, and the work that streams take.
#include <cstring>
#include <map>

#include "virtual_gpu/driver/streams.h"

namespace vgpu {
namespace {

constexpr size_t kQueueDepth = 1024;

CUstream make_stream(CUcontext context, bool is_blocking) {
  static uint64_t ids = 0;
  auto* stream = new CUstream_st{context, ++ids, is_blocking};
  if (is_blocking) context->blocking_streams.push_back(stream);
  return stream;
}

void append(Tasks& tasks, const Tasks& more) {
  tasks.insert(tasks.end(), more.begin(), more.end());
  std::erase_if(tasks, [](const auto& task) { return task->has_ended; });
  std::ranges::sort(tasks);
  tasks.erase(std::unique(tasks.begin(), tasks.end()), tasks.end());
}

void refuse_if_captured(CUstream stream) {
  if (!stream->capture) return;
  spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
}

void refuse_if_captured(CUevent event) {
  if (const auto capture = event->capture.lock()) {
    spoil(*capture, CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
  }
}

CUresult readiness(CUcontext context, const Tasks& tasks) {
  refuse_during_capture();
  healthy(context);
  return have_ended(tasks) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void launch(CUfunction function, CUstream stream, Launch shape, void** arguments, Lock& lock) {
  require(function->context == stream->context, CUDA_ERROR_INVALID_HANDLE,
          "the kernel was loaded in another context than the stream's");
  require(shape.blocks() > 0 && shape.threads() > 0 && shape.grid.y <= 65535 &&
              shape.threads() <= function->kernel.traits.most_threads &&
              shape.shared_bytes <= function->most_shared_bytes,
          CUDA_ERROR_INVALID_VALUE, "the kernel cannot have this grid, block or shared memory");
  const auto* argument = static_cast<const std::byte*>(arguments[0]);
  shape.argument.assign(argument, argument + function->kernel.traits.argument_bytes);
  enqueue(stream, CU_GRAPH_NODE_TYPE_KERNEL, {std::make_shared<Launch>(std::move(shape))}, lock);
}

std::function<bool()> memory_operation(const CUstreamBatchMemOpParams& operation, int gpu) {
  const CUstreamBatchMemOpType type = operation.operation;
  const bool waits =
      type == CU_STREAM_MEM_OP_WAIT_VALUE_32 || type == CU_STREAM_MEM_OP_WAIT_VALUE_64;
  const bool is_wide =
      type == CU_STREAM_MEM_OP_WAIT_VALUE_64 || type == CU_STREAM_MEM_OP_WRITE_VALUE_64;
  if (!waits && !is_wide && type != CU_STREAM_MEM_OP_WRITE_VALUE_32) return [] { return true; };
  // A write has its fields where a wait has them.
  const CUdeviceptr address = operation.waitValue.address;
  const uint64_t value = is_wide ? operation.waitValue.value64 : operation.waitValue.value;
  const size_t bytes = is_wide ? 8 : 4;
  PageTable pages(gpu);
  const PageTable::Entry* region = pages.find(to_pointer(address));
  require(region != nullptr && region->is_allowed && region->kind != Region::Kind::Managed &&
              address % bytes == 0,
          CUDA_ERROR_INVALID_VALUE, "the stream's GPU cannot use this address");
  return [=, place = to_pointer(address), test = operation.waitValue.flags & 3] {
    if (!waits) return write_now(place, value, bytes), true;
    const auto seen = uint64_t(read_now(place, bytes));
    if (test == CU_STREAM_WAIT_VALUE_EQ) return seen == value;
    if (test == CU_STREAM_WAIT_VALUE_AND) return (seen & value) != 0;
    if (test == CU_STREAM_WAIT_VALUE_NOR) return ~(seen | value) << (64 - 8 * bytes) != 0;
    return int64_t((seen - value) << (64 - 8 * bytes)) >= 0;
  };
}

CUresult operate_on_word(CUstream stream, CUstreamBatchMemOpType type, CUdeviceptr address,
                         uint64_t value, unsigned flags) {
  CUstreamBatchMemOpParams operation{};
  operation.waitValue = {type, address, {}, flags, 0};
  operation.waitValue.value64 = value;
  return cuStreamBatchMemOp(stream, 1, &operation, 0);
}

}  // namespace

CUstream resolve(CUstream stream) {
  if (stream == CU_STREAM_PER_THREAD) {
    thread_local std::map<CUcontext, CUstream> own;
    CUstream& found = own[current_context()];
    return found != nullptr ? found : found = make_stream(current_context(), true);
  }
  if (stream != nullptr && stream != CU_STREAM_LEGACY) return stream;
  CUstream& legacy = current_context()->legacy_stream;
  return legacy != nullptr ? legacy : legacy = make_stream(current_context(), false);
}

// The legacy stream and the blocking streams of its context wait for each other.
Tasks tasks_before_next(CUstream stream) {
  Tasks tasks = stream->tail;
  CUstream legacy = stream->context->legacy_stream;
  if (stream->is_blocking && legacy != nullptr) append(tasks, legacy->tail);
  if (stream != legacy) return tasks;
  for (CUstream other : stream->context->blocking_streams) {
    if (other->capture) {
      spoil(*other->capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "the legacy stream would wait for a stream that is being captured");
    }
    append(tasks, other->tail);
  }
  return tasks;
}

void wait_for_room(CUstream stream, Lock& lock) {
  healthy(stream->context);
  driver().task_ended.wait(lock, [&] {
    while (!stream->queue.empty() && stream->queue.front()->has_ended) stream->queue.pop_front();
    return stream->queue.size() < kQueueDepth;
  });
}

void enqueue(CUstream stream, CUgraphNodeType type, const Work& work, Lock& lock) {
  if (stream->capture) return capture_node(stream, {type, stream->context, work});
  wait_for_room(stream, lock);
  stream->tail = {submit(stream->context->gpu, work, tasks_before_next(stream))};
  stream->queue.push_back(stream->tail[0]);
}

void wait_for_stream(CUstream stream, Lock& lock) {
  refuse_if_captured(stream);
  CUcontext context = stream->context;
  wait_for(tasks_before_next(stream), lock);
  healthy(context);
}

}  // namespace vgpu

using namespace vgpu;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return answer([&] { *stream = make_stream(current_context(), flags != CU_STREAM_NON_BLOCKING); });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream stream) {
  return answer([&] {
    refuse_if_captured(stream);
    CUcontext context = stream->context;
    std::erase(context->blocking_streams, stream);
    delete stream;
    return context->gpu.error;
  });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return answer([&] { *id = resolve(stream)->id; });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return answer([&] { *context = resolve(stream)->context; });
}

CUresult cuStreamQuery(CUstream stream) {
  return answer([&] {
    refuse_if_captured(stream = resolve(stream));
    return readiness(stream->context, tasks_before_next(stream));
  });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return answer([&](Lock& lock) {
    refuse_during_capture();
    wait_for_stream(resolve(stream), lock);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  return answer([&] {
    healthy((stream = resolve(stream))->context);
    if (stream->capture && flags == CU_EVENT_WAIT_EXTERNAL) {
      capture_node(stream,
                   {CU_GRAPH_NODE_TYPE_WAIT_EVENT, stream->context, {}, event->shared_from_this()});
    } else if (const auto capture = event->capture.lock()) {
      join_capture(stream, capture, event->nodes);
    } else if (!stream->capture) {
      append(stream->tail, event->tasks);
    } else if (!event->tasks.empty()) {
      spoil(*stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
            "a captured stream waits for work outside its capture");
    }
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return answer([&] {
    const auto made = std::make_shared<CUevent_st>();
    made->context = current_context();
    made->is_timed = (flags & CU_EVENT_DISABLE_TIMING) == 0;
    *event = (made->until_destroyed = made).get();
  });
}

CUresult cuEventDestroy(CUevent event) {
  return answer([&] { std::exchange(event->until_destroyed, nullptr); });
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
  return answer([&](Lock& lock) {
    require(healthy((stream = resolve(stream))->context) == event->context,
            CUDA_ERROR_INVALID_HANDLE, "the event belongs to another context than the stream's");
    if (stream->capture && flags == CU_EVENT_RECORD_EXTERNAL) {
      return capture_node(
          stream,
          {CU_GRAPH_NODE_TYPE_EVENT_RECORD, stream->context, {}, event->shared_from_this()});
    }
    event->capture = stream->capture;
    event->nodes = stream->captured_tail;
    if (stream->capture) return;
    if (event->is_timed) {
      const auto time = event->time = std::make_shared<Clock::time_point>();
      const auto note_time = [time] { return *time = Clock::now(), true; };
      enqueue(stream, CU_GRAPH_NODE_TYPE_EMPTY, {.on_gpu = note_time}, lock);
    }
    event->tasks = tasks_before_next(stream);
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return cuEventRecordWithFlags(event, stream, 0);
}

CUresult cuEventQuery(CUevent event) {
  return answer([&] {
    refuse_if_captured(event);
    return readiness(event->context, event->tasks);
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return answer([&](Lock& lock) {
    refuse_if_captured(event);
    refuse_during_capture();
    CUcontext context = event->context;
    wait_for(event->tasks, lock);
    return context->gpu.error;
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return answer([&] {
    require(start->time && end->time, CUDA_ERROR_INVALID_HANDLE);
    require(have_ended(start->tasks) && have_ended(end->tasks), CUDA_ERROR_NOT_READY);
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** arguments,
                          void** /*extra*/) {
  return answer([&](Lock& lock) {
    bool may_start_early = false;
    for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
      may_start_early |= attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                         attribute.value.programmaticStreamSerializationAllowed != 0;
    }
    launch(function, resolve(config->hStream),
           {&function->kernel,
            {config->gridDimX, config->gridDimY, config->gridDimZ},
            {config->blockDimX, config->blockDimY, config->blockDimZ},
            config->sharedMemBytes,
            may_start_early,
            {}},
           arguments, lock);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  const CUlaunchConfig config{grid_x,  grid_y,       grid_z, block_x, block_y,
                              block_z, shared_bytes, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, arguments, extra);
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return answer([&](Lock& lock) {
    enqueue(resolve(stream), CU_GRAPH_NODE_TYPE_HOST, {.on_host = [=] { function(data); }}, lock);
  });
}

CUresult cuStreamBatchMemOp(CUstream stream, unsigned count, CUstreamBatchMemOpParams* operations,
                            unsigned /*flags*/) {
  return answer([&](Lock& lock) {
    require(count < 256, CUDA_ERROR_INVALID_VALUE, "a batch has fewer than 256 operations");
    stream = resolve(stream);
    std::vector<std::function<bool()>> steps;
    for (const CUstreamBatchMemOpParams& operation : std::span(operations, count)) {
      steps.push_back(memory_operation(operation, stream->context->gpu.number()));
    }
    const auto run = [steps, done = size_t{0}]() mutable {
      while (done < steps.size() && steps[done]()) ++done;
      return done == steps.size();
    };
    enqueue(stream, CU_GRAPH_NODE_TYPE_BATCH_MEM_OP, {.on_gpu = run}, lock);
  });
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  return operate_on_word(stream, CU_STREAM_MEM_OP_WAIT_VALUE_32, address, value, flags);
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr address, cuuint64_t value,
                             unsigned flags) {
  return operate_on_word(stream, CU_STREAM_MEM_OP_WAIT_VALUE_64, address, value, flags);
}

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags) {
  return operate_on_word(stream, CU_STREAM_MEM_OP_WRITE_VALUE_32, address, value, flags);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr address, cuuint64_t value,
                              unsigned flags) {
  return operate_on_word(stream, CU_STREAM_MEM_OP_WRITE_VALUE_64, address, value, flags);
}

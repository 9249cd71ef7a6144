// Entry points for one-sided calls.
#include "api/boundary.h"
#include "comm/communicator.h"
#include "comm/group.h"
#include "comm/tracing.h"
#include "comm/windows.h"
#include "plugin/nvtx.h"

namespace tutti::api {
namespace {

// Above any use, and small enough for both to share a word.
constexpr int kMostSignalContexts = 1 << 15;

void check_gpu_reach(comm::Communicator& own, int peer, int index, int context) {
  if (own.executor().maps_memory_of(peer, own.rank())) {
    if (!own.executor().symmetric_memory()->has_signals()) {
      own.refuse(ncclInvalidUsage,
                 "signals on GPUs need shared memory; first register a window from ncclMemAlloc");
    }
  } else if (!own.executor().relays_puts()) {
    own.refuse(ncclInvalidUsage,
               "in a communicator of one host, one-sided calls on GPUs stay within an LSA team, "
               "and this rank shares none with rank {}; use ncclSend and ncclRecv",
               peer);
  } else if (!own.registrations().has_had_window()) {
    own.refuse(ncclInvalidUsage, "signals on GPUs come with windows; first register a window");
  }
  if (index >= kGpuSignalsPerContext || context >= kGpuSignalContexts) {
    own.refuse(ncclInvalidArgument, "sigIdx {} and ctx {} must be below {} and {} on GPUs", index,
               context, kGpuSignalsPerContext, kGpuSignalContexts);
  }
}

// Checks what all three calls have.
Call one_sided_call(comm::Communicator& own, Collective kind, int peer, int index, int context,
                    void* stream) {
  if (peer < 0 || peer >= own.size()) {
    own.refuse(ncclInvalidArgument, "peer {} is outside 0 to {}", peer, own.size() - 1);
  }
  const auto check_below = [&](const char* name, int value, int end, const char* field) {
    if (value >= 0 && value < end) return;
    own.refuse(ncclInvalidArgument, "{} {} is out of range, as config.{} is {}", name, value, field,
               end);
  };
  const comm::Config& config = own.setup().config;
  check_below("sigIdx", index, std::min(config.signals_per_context, OneSided::kSignalsPerContext),
              "numRmaSig");
  check_below("ctx", context, std::min(config.signal_contexts, kMostSignalContexts), "numRmaCtx");
  if (own.kind() == comm::Kind::Device) check_gpu_reach(own, peer, index, context);
  comm::check_stream(own, stream);
  Call call;
  call.kind = kind;
  call.root = peer;
  call.stream = stream;
  call.one_sided.signal = context * OneSided::kSignalsPerContext + index;
  return call;
}

void check_no_flags(const comm::Communicator& own, unsigned flags) {
  if (flags != 0) own.refuse(ncclInvalidArgument, "flags is {}; give 0", flags);
}

// As in NCCL, the source must lie in a symmetric window.
void add_payload(comm::Communicator& own, Call& put, const void* source, size_t count, int type,
                 ncclWindow_t handle, size_t offset) {
  put.type = comm::check_type(own, type);
  const auto window = own.registrations().find_window(handle);
  if (!window) {
    own.refuse(ncclInvalidArgument,
               "peerWin {} is no window of this communicator; pass this rank's own handle from "
               "ncclCommWindowRegister",
               static_cast<void*>(handle));
  }
  // A GPU writes straight to a teammate's window, whose size it knows. Any other peer checks again.
  size_t room = window->bytes;
  if (own.executor().maps_memory_of(put.root, own.rank())) {
    const comm::DeviceWindow mapped = comm::find_device_window(handle);
    room = mapped.memory.bytes[put.root % mapped.lsa_size];
    put.output = mapped.memory.address(put.root % mapped.lsa_size, std::min(offset, room));
  }
  if (offset > room || count > (room - offset) / width_of(put.type)) {
    own.refuse(ncclInvalidArgument,
               "a put of {} {} at offset {} ends outside the window, which has {} bytes", count,
               name_of(put.type), offset, room);
  }
  put.input = source;
  put.count = count;
  put.one_sided.offset = offset;
  put.one_sided.window = window->number;
  if (put.segment_bytes() > kMaxSegmentBytes) {
    own.refuse(ncclInvalidArgument, "count {} of {} is 1 TiB or more, the limit of one call", count,
               name_of(put.type));
  }
  if (count > 0 && !own.registrations().is_in_symmetric_window(source, put.segment_bytes())) {
    own.refuse(ncclInvalidArgument,
               "localbuff {} of {} bytes is not inside a window with NCCL_WIN_COLL_SYMMETRIC",
               source, put.segment_bytes());
  }
}

// `body` checks and issues the calls.
template <typename Body>
ncclResult_t on_usable_rank(const char* name, ncclComm_t handle, const Body& body) noexcept {
  return at_c_boundary(name, Role::Work, [&] {
    const comm::Visit own(handle);
    own->require_usable();
    const nvtx::Range range(own->tracer() && own->tracer()->has_ranges ? name : nullptr, 0);
    body(*own);
  });
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclPutSignal)
ncclResult_t ncclPutSignal(const void* source, size_t count, ncclDataType_t type, int peer,
                           ncclWindow_t window, size_t offset, int index, int context,
                           unsigned flags, ncclComm_t handle, cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclPutSignal, source, count, type, peer, window, offset, index, context, flags,
                  handle, stream);
  return on_usable_rank(__func__, handle, [&](comm::Communicator& own) {
    check_no_flags(own, flags);
    Call put = one_sided_call(own, Collective::Send, peer, index, context, stream);
    add_payload(own, put, source, count, type, window, offset);
    comm::issue_checked(own, {&put, 1});
  });
}

TUTTI_WITH_TWIN(ncclSignal)
ncclResult_t ncclSignal(int peer, int index, int context, unsigned flags, ncclComm_t handle,
                        cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclSignal, peer, index, context, flags, handle, stream);
  return on_usable_rank(__func__, handle, [&](comm::Communicator& own) {
    check_no_flags(own, flags);
    const Call signal = one_sided_call(own, Collective::Send, peer, index, context, stream);
    comm::issue_checked(own, {&signal, 1});
  });
}

TUTTI_WITH_TWIN(ncclWaitSignal)
ncclResult_t ncclWaitSignal(int count, ncclWaitSignalDesc_t* descriptors, ncclComm_t handle,
                            cudaStream_t stream) {
  TUTTI_HAND_BACK(ncclWaitSignal, count, descriptors, handle, stream);
  return on_usable_rank(__func__, handle, [&](comm::Communicator& own) {
    if (count < 1) own.refuse(ncclInvalidArgument, "nDesc is {}; give 1 or more", count);
    std::vector<Call> waits;
    for (const ncclWaitSignalDesc_t& each :
         std::span(&required(descriptors, "signalDescs"), size_t(count))) {
      if (each.opCnt < 1) {
        own.refuse(ncclInvalidArgument, "opCnt of descriptor {} is {}; give 1 or more",
                   waits.size(), each.opCnt);
      }
      waits.push_back(
          one_sided_call(own, Collective::Recv, each.peer, each.sigIdx, each.ctx, stream));
      waits.back().one_sided.awaited_signals = uint64_t(each.opCnt);
    }
    comm::issue_checked(own, waits);
  });
}

}  // extern "C"
}  // namespace tutti::api

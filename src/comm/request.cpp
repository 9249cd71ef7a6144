#include "comm/request.h"

#include <tutti.h>

#include "base/log.h"
#include "comm/communicator.h"
#include "host/host.h"
#include "host/submit/streams.h"
#include "schedule/footprint.h"

namespace tutti::comm {
namespace {

// How many segments of each buffer a rank uses.
struct Footprint {
  size_t input;
  size_t output;
};

Footprint footprint_of(Collective kind, bool is_root, size_t ranks) noexcept {
  const size_t at_root = is_root ? 1 : 0;
  switch (kind) {
    case Collective::AllReduce:
      return {1, 1};
    case Collective::Broadcast:
      return {at_root, 1};
    case Collective::Reduce:
      return {1, at_root};
    case Collective::AllGather:
      return {1, ranks};
    case Collective::ReduceScatter:
      return {ranks, 1};
    case Collective::AlltoAll:
      return {ranks, ranks};
    case Collective::Gather:
      return {1, at_root * ranks};
    case Collective::Scatter:
      return {at_root * ranks, 1};
    case Collective::Send:
      return {1, 0};
    case Collective::Recv:
      return {0, 1};
    default:
      return {0, 0};
  }
}

constexpr bool takes_operator(Collective kind) noexcept {
  return kind == Collective::AllReduce || kind == Collective::Reduce ||
         kind == Collective::ReduceScatter;
}

void resolve_operator(const Communicator& comm, int op, Call& call) {
  if (op >= ncclSum && op < ncclNumOps) [[likely]] {
    call.op = ReduceOp(op);
    return;
  }
  if (op >= tuttiBitAnd && op <= tuttiBitXor) {
    call.op = ReduceOp(int(ReduceOp::BitAnd) + (op - tuttiBitAnd));
    if (is_float(call.type)) {
      comm.refuse(ncclInvalidArgument, "op {} takes an integer datatype, not {}", name_of(call.op),
                  name_of(call.type));
    }
    return;
  }
  if (op == tuttiMaximum || op == tuttiMinimum) {
    call.op = op == tuttiMaximum ? ReduceOp::Maximum : ReduceOp::Minimum;
    if (comm.kind() != Kind::Host) {
      comm.refuse(ncclInvalidArgument, "op {} needs a host communicator", name_of(call.op));
    }
    return;
  }
  const UserOperator* user = comm.operators().find(op);
  if (user == nullptr) {
    comm.refuse(ncclInvalidArgument,
                "op {} is neither built in (0 to {}) nor a live operator of this communicator", op,
                ncclNumOps - 1);
  }
  if (user->type != call.type) {
    comm.refuse(ncclInvalidArgument, "op {} was created for datatype {}, not {}", op,
                name_of(user->type), name_of(call.type));
  }
  call.op = ReduceOp::PreMulSum;
  call.scalar = user->scalar;
}

void check_buffer(const Communicator& comm, const Call& call, const void* buffer, size_t bytes,
                  const char* argument) {
  if (buffer == nullptr) {
    comm.refuse(ncclInvalidArgument,
                "{} is NULL, where this {} communicator needs {} bytes of {} memory", argument,
                name_of(comm.kind()), bytes, name_of(comm.kind()));
  }
  const auto address = reinterpret_cast<uintptr_t>(buffer);
  if (address + bytes < address) {
    comm.refuse(ncclInvalidArgument, "{} {} cannot hold {} bytes", argument, buffer, bytes);
  }
  // A misaligned load ends a GPU's whole context.
  if (comm.kind() == Kind::Device && takes_operator(call.kind) &&
      address % width_of(call.type) != 0) {
    comm.refuse(ncclInvalidArgument, "{} {} is not aligned to the {} bytes of a {}", argument,
                buffer, width_of(call.type), name_of(call.type));
  }
  comm.executor().check_buffer(buffer, bytes, argument, call.stream);
}

// Buffers that overlap in any way but in place would give wrong numbers with no error.
void check_overlap(const Communicator& comm, const Call& call, Footprint segments) {
  const size_t segment = call.segment_bytes();
  const auto input = reinterpret_cast<uintptr_t>(call.input);
  const auto output = reinterpret_cast<uintptr_t>(call.output);
  if (input + segments.input * segment <= output || output + segments.output * segment <= input) {
    return;
  }
  const size_t own = size_t(comm.rank()) * segment;
  if (segments.input < segments.output) {
    if (input == output + own) return;
    comm.refuse(ncclInvalidArgument,
                "sendbuff lies inside recvbuff, but not at the in-place offset of {} bytes", own);
  }
  if (segments.input > segments.output) {
    if (output == input + own) return;
    comm.refuse(ncclInvalidArgument,
                "recvbuff lies inside sendbuff, but not at the in-place offset of {} bytes", own);
  }
  // This passes AlltoAll too: it has no in-place form, yet nccl-tests times one.
  if (input == output) return;
  comm.refuse(ncclInvalidArgument, "sendbuff and recvbuff overlap; keep them apart, or equal");
}

void take_buffers(const Communicator& comm, const Request& request, Call& call) {
  const Footprint segments = footprint_of(call.kind, call.root == comm.rank(), size_t(comm.size()));
  const size_t segment = call.segment_bytes();
  if (segments.input > 0) {
    call.input = request.send;
    check_buffer(comm, call, call.input, segments.input * segment, "sendbuff");
  }
  if (segments.output > 0) {
    call.output = request.receive;
    if (call.output != call.input || segments.output > segments.input) {
      check_buffer(comm, call, call.output, segments.output * segment, "recvbuff");
    }
  }
  if (segments.input > 0 && segments.output > 0) check_overlap(comm, call, segments);
}

[[gnu::cold]] void take_bias(const Communicator& comm, const void* bias, Call& call) {
  const size_t bytes = call.segment_bytes();
  check_buffer(comm, call, bias, bytes, "acc");
  if (overlap(bias, bytes, call.output, bytes)) {
    comm.refuse(ncclInvalidArgument, "acc and recvbuff overlap; keep them apart");
  }
  call.bias = bias;
}

void* event_of(const Communicator& comm, const ncclCollConfig_t& config) {
  void* event = read_collective_config(config);
  if (event != nullptr && comm.kind() == Kind::Host) {
    comm.refuse(ncclInvalidArgument,
                "a host communicator cannot record config.launchCompletionEvent; use "
                "tuttiStreamAddCallback");
  }
  return event;
}

[[gnu::cold]] void log_request(const Communicator& comm, const Request& request, uint64_t number) {
  log::set_device(comm.setup().binding.device);
  log::info(log::Subsystem::Coll,
            "{}: opCount {:x} sendbuff {} recvbuff {} count {} datatype {} op {} root {} comm {} "
            "[nranks={}] stream {} by Tutti",
            name_of(request.kind), number, request.send, request.receive, request.count,
            request.type, request.op, request.root, static_cast<void*>(comm.handle()), comm.size(),
            request.stream);
}

}  // namespace

DataType check_type(const Communicator& comm, int type) {
  if (type < 0 || type >= kDataTypeCount) {
    comm.refuse(ncclInvalidArgument, "datatype {} is outside 0 to {}", type, kDataTypeCount - 1);
  }
  return DataType(type);
}

void check_stream(const Communicator& comm, void* stream) {
  const bool on_host = comm.kind() == Kind::Host;
  if (!host::names_a_stream(stream) || host::is_stream(stream) == on_host) return;
  comm.refuse(ncclInvalidArgument, "stream {} is {} host stream, and this {} communicator takes {}",
              stream, on_host ? "no live" : "a", name_of(comm.kind()),
              on_host ? "NULL or one from tuttiStreamCreate" : "a CUDA stream");
}

CheckedCall check_request(Communicator& comm, const Request& request) {
  comm.require_usable();
  CheckedCall checked;
  Call& call = checked.call;
  call.kind = request.kind;
  call.type = check_type(comm, request.type);
  resolve_operator(comm, request.op, call);
  if (request.root < 0 || request.root >= comm.size()) {
    comm.refuse(ncclInvalidArgument, "{} {} is outside 0 to {}",
                is_point_to_point(call.kind) ? "peer" : "root", request.root, comm.size() - 1);
  }
  call.root = request.root;
  call.count = request.count;
  if (call.count > kMaxSegmentBytes || call.segment_bytes() > kMaxSegmentBytes) {
    comm.refuse(ncclInvalidArgument, "count {} of {} is 1 TiB or more, the limit of one call",
                call.count, name_of(call.type));
  }
  check_stream(comm, request.stream);
  call.stream = request.stream;
  if (request.config != nullptr) checked.event = event_of(comm, *request.config);
  if (call.count > 0) take_buffers(comm, request, call);
  if (request.bias && call.count > 0) take_bias(comm, *request.bias, call);

  const uint64_t number = comm.count_call();
  if (log::enabled(log::Subsystem::Coll)) log_request(comm, request, number);
  return checked;
}

}  // namespace tutti::comm

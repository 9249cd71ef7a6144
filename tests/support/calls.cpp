#include "support/calls.h"

#include "support/communicator.h"

namespace tutti::test {
namespace {

struct Arguments {
  void* input;
  void* output;
  ncclRedOp_t op;
  ncclComm_t comm;
  cudaStream_t stream;
};

ncclRedOp_t built_in(Operator op) {
  if (op == Operator::And) return tuttiBitAnd;
  if (op == Operator::Or) return tuttiBitOr;
  if (op == Operator::Xor) return tuttiBitXor;
  return is_scaled(op) ? ncclSum : ncclRedOp_t(op);
}

ncclResult_t call_collective(const Operation& operation, const Arguments& given) {
  const ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
  const auto either = [&](auto plain, auto configured, auto... middle) {
    if (operation.with_config) {
      return configured(given.input, given.output, operation.count, operation.type, middle...,
                        given.comm, given.stream, &config);
    }
    return plain(given.input, given.output, operation.count, operation.type, middle..., given.comm,
                 given.stream);
  };
  switch (operation.verb) {
    case Verb::AllReduce:
      return either(ncclAllReduce, ncclAllReduceConfig, given.op);
    case Verb::Reduce:
      return either(ncclReduce, ncclReduceConfig, given.op, operation.root);
    case Verb::ReduceScatter:
      return either(ncclReduceScatter, ncclReduceScatterConfig, given.op);
    case Verb::Broadcast:
      return either(ncclBroadcast, ncclBroadcastConfig, operation.root);
    case Verb::AllGather:
      return either(ncclAllGather, ncclAllGatherConfig);
    case Verb::Gather:
      return either(ncclGather, ncclGatherConfig, operation.root);
    case Verb::Scatter:
      return either(ncclScatter, ncclScatterConfig, operation.root);
    case Verb::AlltoAll:
      return either(ncclAlltoAll, ncclAlltoAllConfig);
    case Verb::Bcast:
      return ncclBcast(given.output, operation.count, operation.type, operation.root, given.comm,
                       given.stream);
    default:
      return tuttiBarrier(given.comm, given.stream);
  }
}

ncclResult_t call_ragged(const Operation& operation, int position, const Arguments& given) {
  const Blocks inputs = input_blocks(operation, position, operation.comm->size());
  const Blocks outputs = output_blocks(operation, position, operation.comm->size());
  const size_t* input_offsets = operation.with_offsets ? inputs.offsets.data() : nullptr;
  const size_t* output_offsets = operation.with_offsets ? outputs.offsets.data() : nullptr;
  if (operation.verb == Verb::AllGatherv) {
    return tuttiAllGatherv(given.input, given.output, outputs.counts.data(), output_offsets,
                           operation.type, given.comm, given.stream);
  }
  if (operation.verb == Verb::ReduceScatterv) {
    return tuttiReduceScatterv(given.input, inputs.counts.data(), input_offsets, given.output,
                               operation.type, given.op, given.comm, given.stream);
  }
  return tuttiAlltoAllv(given.input, inputs.counts.data(), input_offsets, given.output,
                        outputs.counts.data(), output_offsets, operation.type, given.comm,
                        given.stream);
}

ncclResult_t call_transfer(const Operation& operation, int position, const Arguments& given) {
  const auto send = [&] {
    return ncclSend(given.input, operation.count, operation.type, operation.peer, given.comm,
                    given.stream);
  };
  const auto receive = [&] {
    return ncclRecv(given.output, operation.count, operation.type, operation.root, given.comm,
                    given.stream);
  };
  if (position == operation.root && position == operation.peer) {
    return in_group([&] {
      const ncclResult_t result = send();
      return result == ncclSuccess ? receive() : result;
    });
  }
  if (position == operation.root) return send();
  return position == operation.peer ? receive() : ncclSuccess;
}

}  // namespace

ncclResult_t call_library(const Model& model, size_t index, Rank& rank, std::byte* image) {
  const Operation& operation = model.operations()[index];
  const int position = operation.comm->position_of(rank);
  if (position < 0) return ncclSuccess;
  const Site& site = model.site(index, rank.number());
  Arguments given{site.input.used ? image + site.input.start : nullptr,
                  site.output.used ? image + site.output.start : nullptr, built_in(operation.op),
                  operation.comm->handle(rank),
                  rank.stream(operation.comm->kind(), operation.lane)};
  // A program that works in place passes its one buffer twice on every rank, root or not.
  if (runs_in_place(operation) && given.input == nullptr) given.input = given.output;
  if (runs_in_place(operation) && given.output == nullptr) given.output = given.input;

  rank.enter();
  if (operation.verb == Verb::Transfer) return call_transfer(operation, position, given);
  const bool scaled = traits_of(operation.verb).reduces && is_scaled(operation.op);
  if (scaled) {
    uint64_t value = model.host_scalar(index, rank.number());
    const bool on_host = operation.op == Operator::PreMulHost;
    const ncclResult_t created = ncclRedOpCreatePreMulSum(
        &given.op, on_host ? static_cast<void*>(&value) : image + site.scalar, operation.type,
        on_host ? ncclScalarHostImmediate : ncclScalarDevice, given.comm);
    if (created != ncclSuccess) return created;
  }
  const ncclResult_t result = traits_of(operation.verb).ragged
                                  ? call_ragged(operation, position, given)
                                  : call_collective(operation, given);
  // Even inside a group, the operator need not outlive the call.
  const ncclResult_t destroyed = scaled ? ncclRedOpDestroy(given.op, given.comm) : ncclSuccess;
  return result == ncclSuccess ? destroyed : result;
}

}  // namespace tutti::test

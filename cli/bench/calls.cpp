#include "bench/calls.h"

namespace tutti::cli::bench {
namespace {

// sendrecv, and the collectives that libraries before 2.28 lack.
void issue_transfers(const Library& nccl, const Workload& workload, const Arguments& own) {
  const Series& series = workload.series;
  const auto type = ncclDataType_t(series.type);
  const auto send = [&](int peer, int segment) {
    const std::byte* from = own.input + size_t(segment) * workload.segment_bytes();
    nccl.check(nccl.ncclSend(from, workload.count, type, peer, own.comm, own.stream), "ncclSend");
  };
  const auto receive = [&](int peer, int segment) {
    std::byte* to = own.output + size_t(segment) * workload.segment_bytes();
    nccl.check(nccl.ncclRecv(to, workload.count, type, peer, own.comm, own.stream), "ncclRecv");
  };

  nccl.check(nccl.ncclGroupStart(), "ncclGroupStart");
  if (series.benchmark == Benchmark::SendRecv) {
    send(series.receiver_for(own.rank), 0);
    receive(series.sender_for(own.rank), 0);
  } else {
    const bool gathers = series.benchmark == Benchmark::Gather;
    const bool scatters = series.benchmark == Benchmark::Scatter;
    if (gathers) send(series.root, 0);
    if (scatters) receive(series.root, 0);
    const bool meets_all = own.rank == series.root || series.benchmark == Benchmark::AlltoAll;
    for (int peer = 0; meets_all && peer < series.ranks; ++peer) {
      if (!gathers) send(peer, peer);
      if (!scatters) receive(peer, peer);
    }
  }
  nccl.check(nccl.ncclGroupEnd(), "ncclGroupEnd");
}

void issue_put(const Library& nccl, const Workload& workload, const Arguments& own) {
  const Series& series = workload.series;
  nccl.check(
      nccl.ncclPutSignal(own.input, workload.count, ncclDataType_t(series.type),
                         series.receiver_for(own.rank), own.window,
                         size_t(own.output - own.window_start), 0, 0, 0, own.comm, own.stream),
      "ncclPutSignal");
  ncclWaitSignalDesc_t signal{
      .opCnt = 1, .peer = series.sender_for(own.rank), .sigIdx = 0, .ctx = 0};
  nccl.check(nccl.ncclWaitSignal(1, &signal, own.comm, own.stream), "ncclWaitSignal");
}

}  // namespace

void issue_call(const Library& nccl, const Workload& workload, const Arguments& own) {
  const auto call = [&](auto function, const char* name, auto... extra) {
    if (function == nullptr) return issue_transfers(nccl, workload, own);
    const auto type = ncclDataType_t(workload.series.type);
    nccl.check(
        function(own.input, own.output, workload.count, type, extra..., own.comm, own.stream),
        name);
  };
  const int root = workload.series.root;
  switch (workload.series.benchmark) {
    case Benchmark::AllReduce:
      return call(nccl.ncclAllReduce, "ncclAllReduce", own.op);
    case Benchmark::AllGather:
      return call(nccl.ncclAllGather, "ncclAllGather");
    case Benchmark::ReduceScatter:
      return call(nccl.ncclReduceScatter, "ncclReduceScatter", own.op);
    case Benchmark::Broadcast:
      return call(nccl.ncclBroadcast, "ncclBroadcast", root);
    case Benchmark::Reduce:
      return call(nccl.ncclReduce, "ncclReduce", own.op, root);
    case Benchmark::AlltoAll:
      return call(nccl.ncclAlltoAll, "ncclAlltoAll");
    case Benchmark::Gather:
      return call(nccl.ncclGather, "ncclGather", root);
    case Benchmark::Scatter:
      return call(nccl.ncclScatter, "ncclScatter", root);
    default:
      return (own.window != nullptr ? issue_put : issue_transfers)(nccl, workload, own);
  }
}

}  // namespace tutti::cli::bench

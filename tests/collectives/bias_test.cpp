// RCCL's all-reduce with a bias. These programs load librccl on AMD's virtual GPUs.
#include <dlfcn.h>

#include "collectives/scenario.h"
#include "support/values.h"
#include "support/world.h"

namespace tutti::test {
namespace {

using AllReduceWithBias = ncclResult_t(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t,
                                       ncclComm_t, cudaStream_t, const void*);
using Bytes = std::vector<std::byte>;

AllReduceWithBias* find_call() {
  return reinterpret_cast<AllReduceWithBias*>(dlsym(RTLD_DEFAULT, "ncclAllReduceWithBias"));
}

Bytes values_of(const Operation& call, int stream) {
  Bytes values(call.count * format_of(call.type).width);
  fill_input(call, stream, Random(call.count, stream), values.data(), call.count);
  return values;
}

Bytes expected_of(const Operation& call, const Placement& placement, const Bytes& bias) {
  std::vector<Bytes> inputs(placement.ranks());
  std::vector<Contribution> ranks;
  for (int rank = 0; rank < placement.ranks(); ++rank) {
    inputs[rank] = values_of(call, rank);
    ranks.push_back({inputs[rank].data(), 0, placement.hosts.empty() ? 0 : placement.hosts[rank]});
  }
  Bytes result(bias.size());
  reduce_serially(call.type, call.op, ranks, call.count, result.data());
  const std::array<Contribution, 2> both{{{result.data()}, {bias.data()}}};
  reduce_serially(call.type, call.op == Operator::Avg ? Operator::Sum : call.op, both, call.count,
                  result.data());
  return result;
}

// The buffer holds the input, the bias and the output, in that order.
void expect_biased(Worker& worker, Buffer& buffer, const Operation& call, bool is_grouped) {
  Rank& rank = worker.first_rank();
  const Bytes bias = values_of(call, worker.world_size() + rank.number());
  Bytes contents = values_of(call, rank.number());
  contents.insert(contents.end(), bias.begin(), bias.end());
  buffer.write(contents.data(), contents.size());
  const size_t output = call.in_place ? 0 : contents.size();
  const auto issue = [&] {
    return find_call()(buffer.data(), buffer.data() + output, call.count, call.type,
                       ncclRedOp_t(call.op), worker.everyone().handle(), rank.stream(worker.kind()),
                       buffer.data() + bias.size());
  };
  MUST(is_grouped ? in_group(issue) : issue());
  buffer.fetch(output + bias.size(), Lane::Usual);
  rank.wait();
  const Bytes expected = expected_of(call, worker.placement(), bias);
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), buffer.fetched() + output))
      << describe(call);
}

// The Broadcast reads rank 0's output, and puts it behind the output of every rank.
void expect_bias_before_next_call(Worker& worker, Buffer& buffer, bool in_place) {
  Rank& rank = worker.first_rank();
  const Operation call{.type = ncclInt32, .op = Operator::Sum, .count = 1000};
  const Bytes bias = values_of(call, worker.world_size() + rank.number());
  Bytes contents = values_of(call, rank.number());
  contents.insert(contents.end(), bias.begin(), bias.end());
  buffer.write(contents.data(), contents.size());
  std::byte* const output = buffer.data() + (in_place ? 0 : contents.size());
  const size_t copy = 3 * bias.size();
  MUST(in_group([&] {
    ncclComm_t comm = worker.everyone().handle();
    const cudaStream_t stream = rank.stream(worker.kind());
    MUST(find_call()(buffer.data(), output, call.count, call.type, ncclSum, comm, stream,
                     buffer.data() + bias.size()));
    return ncclBroadcast(output, buffer.data() + copy, call.count, call.type, 0, comm, stream);
  }));
  buffer.fetch(copy + bias.size(), Lane::Usual);
  rank.wait();
  const Bytes expected =
      expected_of(call, worker.placement(), values_of(call, worker.world_size()));
  EXPECT_TRUE(std::equal(expected.begin(), expected.end(), buffer.fetched() + copy)) << in_place;
}

void expect_every_type_and_operator(const Placement& placement) {
  if (find_call() == nullptr) GTEST_SKIP() << "It needs scripts/virtual-gpus --machine xgmi.";
  run_world(placement, [](Worker& worker) {
    Random& random = worker.random();
    worker.everyone();
    Buffer buffer(worker.first_rank(),
                  worker.placement().on_gpu() ? Memory::Device : Memory::Pageable, kMiB);
    for (const ncclDataType_t type : kAllTypes) {
      // The reference has the GPU's fp8 formats here, which are not the CPU's.
      if (type >= ncclFloat8e4m3 && !worker.placement().on_gpu()) continue;
      for (const Operator op :
           {Operator::Sum, Operator::Prod, Operator::Max, Operator::Min, Operator::Avg}) {
        const size_t count = 1 + random.below(random.one_in(8) ? 40'000 : 100);
        const Operation call{.type = type, .op = op, .count = count, .in_place = random.one_in(2)};
        expect_biased(worker, buffer, call, random.one_in(2));
      }
    }
    for (const bool in_place : {false, true})
      expect_bias_before_next_call(worker, buffer, in_place);
    worker.barrier();
  });
}

TEST(Bias, OnCpus) { expect_every_type_and_operator({.processes = 3}); }

TEST(Bias, OnOneGpu) { expect_every_type_and_operator({.kind = tuttiKindDevice}); }

TEST(Bias, OnGpusOfTwoHosts) {
  expect_every_type_and_operator({.kind = tuttiKindDevice, .processes = 3, .hosts = {0, 0, 1}});
}

}  // namespace
}  // namespace tutti::test

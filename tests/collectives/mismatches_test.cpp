// One rank makes another call than the rest, or a call that cannot be right.
#include "collectives/scenario.h"
#include "support/faults.h"
#include "support/graph.h"

namespace tutti::test {
namespace {

constexpr int kOddRank = 2;

struct Disagreement {
  Operation usual;
  Operation odd;
  std::vector<std::string> words;
};

// A call that works comes first, so each new communicator also shows that the last fault is over.
void expect_mismatch(Worker& worker, const Disagreement& calls) {
  Communicator comm(worker);
  verify(comm, {{.count = 10}});
  Run run(comm, {calls.usual, calls.odd});
  const auto index_of = [](const Rank& rank) { return rank.number() == kOddRank ? 1 : 0; };

  const double start = now_seconds();
  note_activity(describe(calls.usual) + " against " + describe(calls.odd));
  const ncclResult_t returned =
      comm.for_each_grouped([&](Rank& rank, ncclComm_t) { return run.call(index_of(rank), rank); });
  Failure mismatch{ncclInvalidUsage, calls.words, kOddRank};
  mismatch.words.emplace_back("call 2");
  expect_failure(comm, returned, mismatch, start);

  // A rank that needs nothing from the odd one may have finished.
  const bool may_finish = traits_of(calls.usual.verb).only_root_sends;
  for (Rank& rank : worker.ranks()) {
    run.check_failed(index_of(rank), rank, {may_finish, returned != ncclSuccess});
  }
  worker.barrier();
  expect_prompt_end(comm, worker.index() % 2 == 1);
}

void expect_mismatches(Worker& worker, const std::vector<Disagreement>& cases) {
  for (const Disagreement& calls : worker.sample(cases, 2)) expect_mismatch(worker, calls);
}

void expect_refused(Communicator& comm, const void* input, void* output, size_t count,
                    const std::vector<std::string>& words) {
  cudaStream_t stream = comm.worker().first_rank().stream(comm.kind());
  EXPECT_EQ(ncclAllReduce(input, output, count, ncclFloat32, ncclSum, comm.handle(), stream),
            ncclInvalidArgument);
  const std::string message = ncclGetLastError(nullptr);
  EXPECT_TRUE(names_rank(message, comm.position())) << message;
  for (const std::string& word : words) EXPECT_THAT(message, testing::HasSubstr(word));
}

}  // namespace

SCENARIO(F1_AnotherCall, kEachSort | kFault) {
  const Operation sum{.count = 1024};
  expect_mismatches(worker,
                    {{sum, {.verb = Verb::AllGather, .count = 1024}, {"AllReduce", "AllGather"}},
                     {sum, {.op = Operator::Max, .count = 1024}, {"sum", "max"}},
                     {{.verb = Verb::Broadcast, .count = 1024},
                      {.verb = Verb::Broadcast, .count = 1024, .root = kOddRank},
                      {"root"}},
                     {sum, {.verb = Verb::Barrier}, {"AllReduce", "Barrier"}}});
}

SCENARIO(F2_AnotherCountOrType, kEachSort | kFault) {
  const Operation sum{.count = 1024};
  const size_t huge = bulk(worker.world_size() <= 4 ? 16 * kMiB : kMiB);
  expect_mismatches(
      worker, {{sum, {.count = 1023}, {"count", "1023", "1024"}},
               {{.count = 16}, {.count = huge, .in_place = true}, {"count", std::to_string(huge)}},
               {{.count = 300'000}, {.count = 300'001}, {"count", "300000", "300001"}},
               {sum, {.type = ncclInt32, .count = 1024}, {"type", "int32", "float32"}},
               {sum, {.type = ncclBfloat16, .count = 2048}, {"float32", "bfloat16"}}});
}

// The odd rank leaves out the group's third call, so all later ones differ too.
SCENARIO(F2_FirstMismatchOfAGroupIsNamed, kThreads5 | kProcesses4 | kOneHost | kFault) {
  Communicator comm(worker);
  std::vector<Operation> calls;
  for (size_t count = 11; count < 20; ++count) calls.push_back({.count = count});
  Program program;
  program.add_group(calls);
  Run run(comm, program);
  Rank& rank = worker.first_rank();
  const double start = now_seconds();
  const ncclResult_t returned = in_group([&] {
    for (size_t index = 0; index + 1 < calls.size(); ++index) {
      MUST(run.call(index + size_t(rank.number() == kOddRank && index >= 2), rank));
    }
    return ncclSuccess;
  });
  expect_failure(comm, returned, {ncclInvalidUsage, {"call 3", "13", "14"}, kOddRank}, start);
  worker.barrier();
  expect_prompt_end(comm, true);
}

SCENARIO(F2_CopyOfAnotherTypeWithEqualBytes, kEachSort | kFault) {
  std::vector<Disagreement> cases;
  for (const Verb verb : {Verb::AllGather, Verb::AlltoAll}) {
    for (const size_t count : {2, 100'000}) {
      cases.push_back({{.verb = verb, .type = ncclBfloat16, .count = count},
                       {.verb = verb, .type = ncclFloat16, .count = count},
                       {"data type", "bfloat16", " float16"}});
    }
  }
  cases.push_back({{.verb = Verb::Broadcast, .count = 64},
                   {.verb = Verb::Broadcast, .type = ncclInt64, .count = 32},
                   {"data type", "float32", "int64"}});
  expect_mismatches(worker, cases);
}

SCENARIO(F2_SendOfAnotherType, kThreads2 | kProcesses2 | kFault) {
  for (const size_t count : {4, 400'000}) {
    Communicator comm(worker);
    Run run(comm, {{.verb = Verb::Transfer, .type = ncclInt32, .count = count, .peer = 1},
                   {.verb = Verb::Transfer, .count = count, .peer = 1}});
    const auto index = size_t(comm.position());
    const double start = now_seconds();
    expect_failure(comm, run.try_issue({index, index + 1}),
                   {ncclInvalidUsage, {"data type", "int32", "float32"}, 0}, start);
    run.check_failed(index, worker.first_rank());
  }
}

// What follows a failed call in its stream would otherwise run on an output that is no result.
SCENARIO(F1_HoldsTheStreamUntilAborted, kThreads2 | kProcesses2 | kGpuOnly | kFault) {
  for (const size_t count : {4, 400'000}) {
    Communicator comm(worker);
    Run run(comm, {{.count = count}, {.count = count + 4}});
    const auto index = size_t(comm.position());
    const double start = now_seconds();
    expect_failure(comm, run.try_issue({index, index + 1}), {ncclInvalidUsage}, start);
    sleep_seconds(0.3);
    EXPECT_TRUE(worker.first_rank().is_busy());
    worker.barrier();
    expect_prompt_end(comm, true);
    EXPECT_TRUE(holds_within(prompt_seconds(), [&] { return !worker.first_rank().is_busy(); }));
  }
}

// The ranks take turns at calling their floats bytes. The journals are compared within the pause.
SCENARIO(PlainBytesMatchAnyType, kThreads2 | kProcesses2 | kProcesses4) {
  Communicator comm(worker);
  Rank& rank = worker.first_rank();
  const int own = comm.position();
  const auto size = size_t(comm.size());
  cudaStream_t stream = rank.stream(comm.kind());
  int turn = 0;
  for (const size_t count : {3, 70'001}) {
    const size_t bytes = count * sizeof(float);
    worker.arena().reserve((size + 1) * bytes);
    std::byte* const input = worker.arena().of(rank).data();
    for (const ncclDataType_t plain : {ncclInt8, ncclUint8}) {
      const bool uses_bytes = ++turn % 2 == own % 2;
      const ncclDataType_t type = uses_bytes ? plain : ncclFloat32;
      const size_t length = uses_bytes ? bytes : count;
      MUST(ncclAllGather(input, input + bytes, length, type, comm.handle(), stream));
      MUST(ncclBroadcast(input, input, length, type, 0, comm.handle(), stream));
      MUST(in_group([&] {
        MUST(ncclSend(input, length, type, own ^ 1, comm.handle(), stream));
        return ncclRecv(input + bytes, length, type, own ^ 1, comm.handle(), stream);
      }));
    }
    verify(comm, {{.count = 10}});
  }
  sleep_seconds(0.3);
  EXPECT_EQ(comm.async_error(), ncclSuccess);
}

SCENARIO(F2_SendOfAnotherSize, kThreads2 | kProcesses2 | kFault) {
  for (const size_t sent : {101, 400'000}) {
    Communicator comm(worker);
    Run run(comm, {{.verb = Verb::Transfer, .count = sent, .peer = 1},
                   {.verb = Verb::Transfer, .count = 100, .peer = 1}});
    const auto index = size_t(comm.position());
    const double start = now_seconds();
    expect_failure(comm, run.try_issue({index, index + 1}), {ncclInvalidUsage, {"400"}, 0}, start);
    run.check_failed(index, worker.first_rank());
  }
}

// The Send beside it ends first, and the Recv must still be left without numbers.
SCENARIO(F2_RecvOfAnotherSizeBesideASend, kThreads2 | kProcesses2 | kFault) {
  Communicator comm(worker);
  Program program;
  for (const size_t count : {101, 100}) {
    program.add_group({{.verb = Verb::Transfer, .count = 8, .root = 1, .peer = 0},
                       {.verb = Verb::Transfer, .count = count, .peer = 1}});
  }
  Run run(comm, program);
  const double start = now_seconds();
  expect_failure(comm, run.try_issue(program.steps()[comm.position()]),
                 {ncclInvalidUsage, {"400"}, 0}, start);
  if (comm.position() == 1) run.check_failed(3, worker.first_rank());
}

SCENARIO(F3_SkipsTheFirstCall, kThreads5 | kProcesses4 | kFault) {
  Communicator comm(worker);
  Run run(comm, {{.count = 100}, {.count = 200}});
  const size_t first = worker.drives(1) ? 1 : 0;
  const double start = now_seconds();
  ncclResult_t returned = run.try_issue({first, first + 1});
  if (returned == ncclSuccess && first == 0) returned = run.try_issue({1, 2});
  expect_failure(comm, returned, {ncclInvalidUsage, {"call 1", "100", "200"}, 1}, start);
}

SCENARIO(F4_OneThreadForgetsTheGroup, kGrouped3 | kFault) {
  Communicator comm(worker, {.members = {0, 1}, .settings = short_waits(true)});
  const Program program{{.count = bulk(16 * kMiB), .in_place = true}};
  verify(comm, program);
  Run run(comm, program);
  ncclResult_t returned = run.call(0, worker.ranks()[0]);
  if (returned == ncclSuccess) returned = run.call(0, worker.ranks()[1]);
  comm.wait();
  if (returned == ncclSuccess && comm.async_error() == ncclSuccess) {
    run.check();
  } else {
    EXPECT_EQ(comm.async_error(), ncclTimeout);
    EXPECT_THAT(wait_for_stall_report(worker, 1), testing::HasSubstr("ncclGroupStart"));
  }
}

SCENARIO(F15_CountThatOverflows, kProcesses2) {
  Communicator& comm = worker.everyone();
  Run run(comm, {{.count = 16}});
  std::byte* buffer = worker.arena().of(worker.first_rank()).data();
  expect_refused(comm, buffer, buffer, SIZE_MAX / 2, {std::to_string(SIZE_MAX / 2)});
  run.check_untouched();
  verify(comm, {{.count = 16}});
}

SCENARIO(F21_EagerCallAgainstAReplay, kThreads5 | kProcesses4 | kGpuOnly | kFault) {
  Communicator comm(worker);
  Run run(comm, {{.count = 1024}, {.count = 777}});
  Graph graph(run, {{0, 1}});
  graph.launch();
  run.issue({1, 2});
  run.check();

  run.prepare();
  const double start = now_seconds();
  ncclResult_t returned = ncclSuccess;
  if (worker.drives(1)) {
    returned = run.try_issue({1, 2});
  } else {
    graph.launch();
  }
  expect_failure(comm, returned, {ncclInvalidUsage, {"1024", "777"}, 1}, start);
  run.check_failed(worker.drives(1) ? 1 : 0, worker.first_rank(),
                   {.may_be_refused = returned != ncclSuccess});
}

SCENARIO(F23_NullBuffer, kProcesses2) {
  Communicator& comm = worker.everyone();
  Run run(comm, {{.count = 16}});
  std::byte* buffer = worker.arena().of(worker.first_rank()).data();
  expect_refused(comm, nullptr, buffer, 16, {"sendbuff", "NULL"});
  expect_refused(comm, buffer, nullptr, 16, {"recvbuff", "NULL"});
  run.check_untouched();
  verify(comm, {{.count = 16}});
}

SCENARIO(F23_MemoryOfTheOtherKind, kProcesses2 | kGpuOnly) {
  Communicator& on_gpu = worker.everyone();
  Communicator on_host(worker, {.kind = tuttiKindHost});
  Run run(on_gpu, {{.count = 16}});
  std::byte* device_memory = worker.arena().of(worker.first_rank()).data();
  std::vector<float> pageable(16, 1);

  expect_refused(on_host, device_memory, pageable.data(), 16,
                 {"sendbuff", "device memory", "host comm"});
  int gpu_reaches_pageable = 0;
  MUST_CUDA(cuDeviceGetAttribute(
      &gpu_reaches_pageable, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, 0));
  if (gpu_reaches_pageable == 0) {
    expect_refused(on_gpu, device_memory, pageable.data(), 16,
                   {"recvbuff", "host memory", "device comm"});
  }
  run.check_untouched();
  EXPECT_EQ(pageable, std::vector<float>(16, 1));

  verify(on_gpu, {{.count = 16}});
  Arena host_arena(worker, Memory::Pageable);
  verify(on_host, {{.count = 16}}, &host_arena);
}

}  // namespace tutti::test

// Each collective by itself: sizes, roots, placement and alignment.
#include "collectives/scenario.h"

namespace tutti::test {

SCENARIO(SmallSum, kCore) {
  verify(worker.everyone(), {{.count = 2}, {.count = 1024, .in_place = true}});
}

SCENARIO(EveryCall, kCore) {
  std::vector<Operation> cases;
  for (const size_t bytes : {1000 * size_t{1}, 40 * kKiB, kMiB + 40}) {
    for (const Verb verb : kDataVerbs) {
      for (const bool in_place : {false, true}) {
        cases.push_back({.verb = verb,
                         .count = count_for_bytes(verb, ncclFloat32, bytes, worker.world_size()),
                         .root = 1,
                         .in_place = in_place,
                         .with_offsets = in_place});
      }
    }
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(EveryRoot, kCore) {
  std::vector<Operation> cases;
  for (const Verb verb :
       {Verb::Broadcast, Verb::Bcast, Verb::Reduce, Verb::Gather, Verb::Scatter}) {
    for (int root = 0; root < worker.world_size(); ++root) {
      for (const size_t bytes : {300 * size_t{1}, 600 * kKiB}) {
        cases.push_back(random_call(worker.random(), verb, bytes, worker.world_size()));
        cases.back().root = root;
      }
    }
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(CountsAroundPowersOfTwo, kCore) {
  std::vector<Operation> cases;
  for (size_t bytes = 1; bytes <= kMiB; bytes *= 2) {
    for (const Verb verb : kDataVerbs) {
      if (traits_of(verb).ragged || verb == Verb::Bcast) continue;
      for (const size_t beyond : {0, 1, 2}) {
        Operation call = random_call(worker.random(), verb, bytes, worker.world_size());
        // Thresholds may be per block or for the whole buffer.
        if (bytes <= 256 * kKiB && !worker.random().one_in(3)) {
          call.count = std::max<size_t>(1, bytes / format_of(call.type).width);
        }
        call.count += beyond - 1;
        cases.push_back(call);
      }
    }
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(RaggedCounts, kCore) {
  Random& random = worker.random();
  std::vector<Operation> cases;
  for (int i = 0; i < 200; ++i) {
    cases.push_back(random_call(random, random.pick(kDataVerbs), random_bytes(random, 3 * kMiB),
                                worker.world_size()));
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(EmptyCallsTouchNothing, kCore) {
  std::vector<Operation> cases;
  for (const Verb verb : kDataVerbs) {
    cases.push_back({.verb = verb, .count = 0, .root = 1});
    cases.push_back({.count = 3});
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(EmptyCollectiveNeedsNoPeer, kThreads2 | kProcesses2) {
  Run run(worker.everyone(), {{.count = 0}, {.count = 5}});
  if (worker.drives(0)) run.issue({0, 1});
  run.issue({1, 2});
  run.check();
}

SCENARIO(VariableBlocks, kCore) {
  std::vector<Operation> cases;
  for (const Verb verb : kRaggedVerbs) {
    for (size_t bytes = 8; bytes <= 4 * kMiB; bytes *= 3) {
      cases.push_back(random_call(worker.random(), verb, bytes, worker.world_size()));
    }
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(BarrierWaitsForTheLastRank, kThreads5 | kProcesses4 | kMixed8) {
  std::atomic<double>& arrival = worker.board().marked_time;
  for (const int late : {0, worker.world_size() - 1}) {
    worker.barrier();
    arrival = 0;
    Run run(worker.everyone(), {{.verb = Verb::Barrier}});
    if (worker.drives(late)) {
      sleep_seconds(0.03);
      arrival = now_seconds();
    }
    run.issue();
    run.check();
    EXPECT_NE(arrival, 0) << "passed the barrier before rank " << late << " reached it";
  }
}

// A root that runs ahead must not overwrite what a slow rank has yet to read.
SCENARIO(LateRank, kThreads2 | kThreads5 | kProcesses2 | kProcesses4) {
  for (const Verb verb : worker.sample(std::vector(kPlainVerbs.begin(), kPlainVerbs.end()))) {
    Program program;
    for (size_t i = 0; i < worker.scaled(40, 6); ++i)
      program.add({.verb = verb, .count = 7 + i % 3});
    Run run(worker.everyone(), program);
    if (worker.drives(verb == Verb::Reduce || verb == Verb::Gather ? 0 : 1)) sleep_seconds(0.01);
    run.issue();
    run.check();
  }
}

SCENARIO(OneRank, kThreads2) {
  Communicator alone(worker, {.members = {1}});
  std::vector<Operation> cases = every_verb(worker.random(), 1);
  for (const ncclDataType_t type : kAllTypes) {
    for (const Operator op : kAllOperators) {
      if (!applies_to(op, type)) continue;
      cases.push_back({.verb = worker.random().pick(kReducingVerbs),
                       .type = type,
                       .op = op,
                       .count = 1001,
                       .in_place = worker.random().one_in(2),
                       .values = Values::Special});
    }
  }
  verify_each(alone, cases);
}

// Past any staging buffer, so that a call goes in slices.
SCENARIO(LargeBuffers, kCore) {
  const size_t bytes = bulk((worker.placement().on_gpu() ? 40 : 20) * kMiB) + 100;
  const double part = worker.world_size() == 2 ? 0.7 : 0.5;
  std::vector<Operation> cases;
  for (const Verb verb : kDataVerbs) {
    Operation call = random_call(worker.random(), verb, bytes, worker.world_size());
    call.type = worker.random().pick(std::array{ncclFloat32, ncclInt64, ncclFloat64});
    call.op = worker.random().pick(std::array{Operator::Sum, Operator::Avg, Operator::PreMulHost});
    call.count = count_for_bytes(verb, call.type, bytes, worker.world_size());
    cases.push_back(call);
  }
  cases = worker.sample(cases, part);
  cases.push_back({.count = bytes / 4, .in_place = true});
  verify_each(worker.everyone(), cases);
}

// Processes that share a GPU move 64 MiB in a round.
SCENARIO(SeveralRounds, kProcesses2 | kProcesses4 | kGpuOnly | kOneHost) {
  const auto call_of = [&](Verb verb) {
    return Operation{
        .verb = verb,
        .count = count_for_bytes(verb, ncclFloat32, 136 * kMiB, worker.world_size()) + 3,
        .root = 1,
        .in_place = true};
  };
  std::vector<Operation> cases{call_of(Verb::AllReduce)};
  if (worker.world_size() == 2) {
    for (const Verb verb : worker.sample(
             std::vector{Verb::AllGather, Verb::ReduceScatter, Verb::Broadcast, Verb::Transfer})) {
      cases.push_back(call_of(verb));
    }
  }
  verify_each(worker.everyone(), cases);
}

SCENARIO(F15_CountsBeyond32Bits, kProcesses2 | kFullOnly) {
  for (const Verb verb : {Verb::AllReduce, Verb::Broadcast, Verb::AllGather}) {
    const size_t count = (size_t{1} << 31) + 5;
    verify(worker.everyone(),
           {{.verb = verb, .type = ncclUint8, .count = count, .in_place = true}});
  }
}

SCENARIO(F16_Misaligned, kCore) {
  std::vector<Operation> cases;
  for (const ncclDataType_t type : {ncclInt8, ncclBfloat16, ncclFloat64}) {
    for (const size_t count : {1, 7, 4097, 1000003}) {
      for (const bool in_place : {false, true}) {
        const Operation sum{.type = type, .count = count, .in_place = in_place, .misaligned = true};
        cases.push_back(sum);
        for (const Verb verb : kDataVerbs) {
          if (count > 4097 && !worker.random().one_in(8)) continue;
          cases.push_back(sum);
          cases.back().verb = verb;
          cases.back().root = 1;
          if (count > 4097) cases.back().count = count / worker.world_size() / 2 * 2 + 1;
        }
      }
    }
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

}  // namespace tutti::test

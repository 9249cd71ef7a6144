// The exact bits of every type and operator.
#include <cmath>

#include "collectives/scenario.h"
#include "support/programs.h"
#include "support/tuning_log.h"

namespace tutti::test {
namespace {

// Small sizes reach the one-shot paths, and large ones the direct paths.
std::vector<Operation> every_type_and_operator(Worker& worker, Values values) {
  std::vector<Operation> cases;
  for (const ncclDataType_t type : kAllTypes) {
    for (const Operator op : kAllOperators) {
      if (!applies_to(op, type)) continue;
      for (const size_t bytes : {4 * kKiB, 280 * kKiB}) {
        const Verb verb =
            worker.random().one_in(2) ? Verb::AllReduce : worker.random().pick(kReducingVerbs);
        cases.push_back({.verb = verb,
                         .type = type,
                         .op = op,
                         .count = count_for_bytes(verb, type, bytes, worker.world_size()) + 13,
                         .root = worker.random().below(worker.world_size()),
                         .in_place = worker.random().one_in(2),
                         .misaligned = worker.random().one_in(4),
                         .values = values});
      }
    }
  }
  return worker.sample(cases);
}

// Each buffer repeats the same 1000 values, and the reference knows nothing of size or offset.
void expect_same_bits_everywhere(Communicator& comm) {
  const Rank& rank = comm.worker().first_rank();
  const size_t largest = bulk((options().full ? 64 : 4) * kMiB);
  for (const ncclDataType_t type : {ncclFloat32, ncclBfloat16}) {
    const size_t width = format_of(type).width;
    Program program;
    for (const size_t count : {size_t{1000}, bulk(kMiB) / width, largest / width}) {
      program.add({.type = type, .count = count, .in_place = true, .values = Values::Repeating});
    }
    Run run(comm, program);
    run.issue();
    run.check();
    if (comm.position() < 0) continue;
    const std::byte* inside = run.fetched_output(2, rank) + 77'000 * width;
    EXPECT_EQ(std::memcmp(run.fetched_output(0, rank), inside, 1000 * width), 0);
  }
}

}  // namespace

SCENARIO(EveryTypeAndOperator, kCore) {
  verify_each(worker.everyone(), every_type_and_operator(worker, Values::Ordinary));
}

SCENARIO(Float8OfEveryPair, kThreads2) {
  if (gpus_are_virtual_amd()) {
    // The reference has gfx942's formats there.
    EXPECT_EQ(value_of(ncclFloat8e4m3, 0x7f), 240);
    EXPECT_EQ(value_of(ncclFloat8e4m3, 0x01), 0x1p-10);
    EXPECT_EQ(value_of(ncclFloat8e5m2, 0xff), -57344);
    EXPECT_EQ(value_of(ncclFloat8e5m2, 0x01), 0x1p-17);
    EXPECT_TRUE(std::isnan(value_of(ncclFloat8e5m2, 0x80)));
  }
  std::vector<Operation> cases;
  for (const ncclDataType_t type : {ncclFloat8e4m3, ncclFloat8e5m2}) {
    for (const Operator op :
         {Operator::Sum, Operator::Prod, Operator::Max, Operator::Min, Operator::Avg}) {
      cases.push_back(
          {.type = type, .op = op, .count = size_t{1} << 16, .values = Values::EveryByte});
    }
  }
  verify_each(worker.everyone(), cases);
}

SCENARIO(SpecialValues, kCore) {
  verify_each(worker.everyone(), every_type_and_operator(worker, Values::Special));
}

SCENARIO(AnyBitPattern, kThreads2 | kGrouped3 | kProcesses2) {
  verify_each(worker.everyone(), every_type_and_operator(worker, Values::AnyBits));
}

SCENARIO(CopiesKeepEveryBit, kCore) {
  std::vector<Operation> cases;
  for (const ncclDataType_t type : kAllTypes) {
    for (const Verb verb : kDataVerbs) {
      if (traits_of(verb).reduces) continue;
      cases.push_back({.verb = verb, .type = type, .count = 2051, .root = 1});
    }
  }
  verify_each(worker.everyone(), worker.sample(cases));
}

SCENARIO(F17_RoundsOnce, kBareThreads8 | kBareProcesses8) {
  struct Case {
    Operation call;
    double result;
  };
  const std::array<Case, 3> cases{{
      {{.type = ncclBfloat16, .values = Values::Spike, .level = 256}, 264},
      {{.type = ncclFloat16, .values = Values::Spike, .level = 2048}, 2056},
      {{.type = ncclFloat16, .op = Operator::Avg, .values = Values::Constant, .level = 60000},
       60000},
  }};
  for (Case known : cases) {
    Program program;
    for (const size_t count : worker.sample(std::vector<size_t>{8, 4099, 70001, bulk(600011)}, 2)) {
      known.call.count = count;
      program.add(known.call);
    }
    Run run(worker.everyone(), program);
    run.issue();
    run.check();
    for (size_t index = 0; index < program.steps().size(); ++index) {
      const std::byte* output = run.fetched_output(index, worker.first_rank());
      EXPECT_EQ(value_of(known.call.type, load_element(known.call.type, output, 7)), known.result);
    }
  }
}

SCENARIO(F18_BitsDependOnNoSizeOrOffset, kGrouped3 | kProcesses4 | kBareThreads8 | kOneHost) {
  expect_same_bits_everywhere(worker.everyone());
}

SCENARIO(F18_SameBitsOverHosts, kNet8) {
  for (const size_t size : {3, 4, 8}) {
    const Environment settings{{"NCCL_PROTO", kProtocols[(size + options().seed) % 3]}};
    // Ranks 0 to 2 have a host each, and the others join theirs.
    Communicator comm(worker, {.members = worker.living_ranks(size), .settings = settings});
    expect_same_bits_everywhere(comm);
  }
}

SCENARIO(F18_SameBitsBeyondEightHosts, kNet11) {
  // Nine hosts with a rank each, and ten with one or two in mixed order.
  const std::vector<std::vector<int>> teams{{0, 2, 4, 6, 8, 10, 12, 14, 16},
                                            {20, 3, 5, 0, 21, 9, 8, 11, 12, 15, 2, 16, 19, 13}};
  for (const std::vector<int>& members : teams) {
    Communicator comm(worker, {.members = members});
    expect_same_bits_everywhere(comm);
  }
  verify_each(worker.everyone(), every_type_and_operator(worker, Values::Ordinary));
}

SCENARIO(F18_SameBitsWithoutSharedMemory, kProcesses16 | kNet8 | kHostOnly) {
  Communicator comm(worker, {.settings = {{"NCCL_SHM_DISABLE", "1"}}});
  std::vector<Operation> calls;
  for (const Verb verb : kReducingVerbs) {
    for (const size_t count : {131, 20'011}) {
      calls.push_back({.verb = verb, .type = ncclBfloat16, .count = count, .root = 5});
    }
  }
  verify_each(comm, calls);
}

// With the settings that inference servers use to get reproducible sums from NCCL.
SCENARIO(F18_NcclAlgoCannotChangeTheBits, kProcesses4 | kNet8) {
  for (const char* algorithm : {"allreduce:tree", "Ring"}) {
    const TuningLog log(worker);
    Communicator comm(worker, {.settings = {{"NCCL_ALGO", algorithm}, {"NCCL_PROTO", "Simple"}}});
    expect_same_bits_everywhere(comm);
    EXPECT_THAT(log.text(), testing::AnyOf(testing::HasSubstr("is overruled for floating-point"),
                                           testing::HasSubstr("only OneShot is used")));
  }
}

SCENARIO(AverageOfTheLargestValues, kThreads5 | kProcesses4 | kNet8 | kNet11) {
  std::vector<Environment> choices{{}};
  for (const char* algorithm : worker.sample(std::vector(kAlgorithms.begin(), kAlgorithms.end()))) {
    choices.push_back({{"NCCL_ALGO", algorithm}, {"TUTTI_DETERMINISTIC", "0"}});
  }
  for (const Environment& settings : choices) {
    Communicator comm(worker, {.settings = settings});
    Program program;
    for (const ncclDataType_t type : {ncclFloat16, ncclBfloat16, ncclFloat32, ncclFloat64}) {
      // The largest power of two, whose partial sums are exact in any order.
      const double level = std::ldexp(1.0, format_of(type).bias());
      for (const size_t count : {5, 40'001}) {
        program.add({.type = type,
                     .op = Operator::Avg,
                     .count = count,
                     .values = Values::Constant,
                     .level = level});
      }
    }
    Run run(comm, program);
    run.issue();
    run.check();
  }
}

}  // namespace tutti::test

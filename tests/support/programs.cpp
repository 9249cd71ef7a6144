#include "support/programs.h"

#include "support/system.h"

namespace tutti::test {
namespace {

Operation any_call(Random& random, const ProgramShape& shape) {
  Team* team = random.pick(shape.teams);
  Verb verb = random.one_in(4) ? Verb::Transfer : random.pick(kDataVerbs);
  if (random.one_in(30)) verb = Verb::Barrier;
  Operation call = random_call(random, verb, random_bytes(random, shape.most_bytes), team->size());
  if (random.one_in(30)) call.count = 0;
  if (random.one_in(5)) call.values = Values::Special;
  call.comm = team;
  return call;
}

// Where every rank got an output from `earlier`, makes `call` work on it.
void depend_on(const Operation& earlier, Operation& call, Random& random) {
  constexpr std::array kFeeding{Verb::AllReduce,     Verb::Broadcast, Verb::AllGather,
                                Verb::ReduceScatter, Verb::Scatter,   Verb::AlltoAll};
  if (std::count(kFeeding.begin(), kFeeding.end(), earlier.verb) == 0) return;
  const int size = earlier.comm->size();
  call = {.verb = random.pick(
              std::array{Verb::AllReduce, Verb::Reduce, Verb::Broadcast, Verb::Transfer}),
          .type = earlier.type,
          .op = earlier.op,
          .count = earlier.count,
          .root = random.below(size),
          .peer = random.below(size),
          .in_place = random.one_in(2),
          .lane = call.lane,
          .reads_back = 1,
          .comm = earlier.comm};
}

}  // namespace

void add_random_steps(Program& program, size_t steps, Random& random, const ProgramShape& shape) {
  const bool two_streams = random.one_in(3);
  for (size_t step = 0; step < steps; ++step) {
    std::vector<Operation> group(random.one_in(3) ? 2 + random.below(6) : 1);
    const Lane lane =
        two_streams ? random.pick(std::array{Lane::First, Lane::Second}) : Lane::Usual;
    for (Operation& call : group) {
      call = any_call(random, shape);
      call.lane = lane;
    }
    if (!shape.independent && group.size() == 1 && step > 0 && random.one_in(2)) {
      depend_on(program.operations().back(), group[0], random);
    }
    program.add_group(group);
  }
}

SplitArguments random_split(Random& random, int size) {
  SplitArguments split{std::vector<int>(size), std::vector<int>(size)};
  for (int& color : split.colors) color = random.one_in(8) ? NCCL_SPLIT_NOCOLOR : random.below(2);
  for (int& key : split.keys) key = random.below(4);
  return split;
}

Environment forcing(const char* algorithm, const char* protocol, const char* channels) {
  const std::string_view name = algorithm;
  const bool keeps_order =
      name == "OneShot" || name == "Hierarchical" || name.starts_with("Nested");
  return {{"NCCL_ALGO", algorithm},
          {"TUTTI_DETERMINISTIC", keeps_order ? "1" : "0"},
          {"NCCL_PROTO", protocol},
          {"NCCL_MIN_NCHANNELS", channels},
          {"NCCL_MAX_NCHANNELS", channels}};
}

Environment with_verbs() {
  if (std::getenv("TUTTI_TEST_RDMA_PREFIX") != nullptr) return {{"NCCL_NET", "IB"}};
  return {{"NCCL_IBVERBS_LIB", folder_of_program() + "/../lib/libfake_verbs.so"},
          {"NCCL_NET", "IB"}};
}

void take_rdma_ports_of_host(int host) {
  const char* const prefix = std::getenv("TUTTI_TEST_RDMA_PREFIX");
  if (prefix != nullptr) setenv("NCCL_IB_HCA", (prefix + std::to_string(host) + "r").c_str(), 1);
}

Environment with_strict_plugin() {
  return {{"NCCL_NET_PLUGIN", folder_of_program() + "/../lib/libnccl-net-strict.so"},
          {"NCCL_NET", "Strict"}};
}

Environment with_plugin() {
  const char* const path = std::getenv("TUTTI_TEST_PLUGIN");
  const char* const network = std::getenv("TUTTI_TEST_PLUGIN_NET");
  if (path == nullptr || network == nullptr) return with_strict_plugin();
  return {{"NCCL_NET_PLUGIN", path}, {"NCCL_NET", network}};
}

}  // namespace tutti::test

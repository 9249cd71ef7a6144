// Seeded random programs of collectives, transfers, groups, streams and split communicators.
#pragma once

#include "support/cases.h"

namespace tutti::test {

struct ProgramShape {
  std::vector<Team*> teams;  // One that is listed twice gets twice the calls.
  size_t most_bytes;
  bool independent = false;  // No call reads another's output.
};

void add_random_steps(Program& program, size_t steps, Random& random, const ProgramShape& shape);

struct SplitArguments {
  std::vector<int> colors;
  std::vector<int> keys;
};
SplitArguments random_split(Random& random, int size);

// Settings that force an algorithm, a protocol and a number of channels. They give up the order of
// sums only for an algorithm that may not keep it.
inline constexpr std::array kAlgorithms{
    "OneShot",      "Direct",          "Ring",      "Tree",
    "Hierarchical", "Butterfly",       "Nested",    "NestedNarrow",
    "NestedTree",   "NestedButterfly", "NestedDeep"};
inline constexpr std::array kProtocols{"LL", "LL128", "Simple"};
inline constexpr std::array kChannelCounts{"1", "2", "3"};
Environment forcing(const char* algorithm, const char* protocol, const char* channels);

// Settings under which hosts talk through the plugin that checks its caller, and what it prints
// then.
Environment with_strict_plugin();
inline constexpr const char* kPluginsComplaint = "strict plugin: broken rule";
// The same, unless TUTTI_TEST_PLUGIN and TUTTI_TEST_PLUGIN_NET name another plugin and its network.
Environment with_plugin();
// Settings for the built-in RDMA transport: on the stand-in for libibverbs, or with
// TUTTI_TEST_RDMA_PREFIX on the devices whose names are that prefix, a host's number and "r".
Environment with_verbs();
void take_rdma_ports_of_host(int host);

}  // namespace tutti::test

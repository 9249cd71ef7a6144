// Rings through all of a few GPUs, which are numbered from 0.
#pragma once

#include <vector>

namespace tutti::topology {

using Cycle = std::vector<int>;
using Matrix = std::vector<std::vector<int>>;  // Square and symmetric.

// As many cycles as a bounded search finds, up to `most`, that together pass between no two GPUs
// more often than `links` says.
std::vector<Cycle> disjoint_cycles(Matrix links, int most);

// A cycle of low total cost. Where costs tie, it keeps to the GPUs' order.
Cycle cheap_cycle(const Matrix& costs);

}  // namespace tutti::topology

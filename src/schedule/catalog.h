// The table of algorithms. X(Name) stands for the `kName` that the algorithm's own file defines,
// and gives it Algorithm::Name and its name in NCCL_ALGO, the log and the tools. Where the cost
// model finds two equally fast, the earlier one wins.
#pragma once

#define TUTTI_FOR_EACH_ALGORITHM(X) \
  X(OneShot)                        \
  X(Direct)                         \
  X(Ring)                           \
  X(Tree)                           \
  X(Hierarchical)                   \
  X(Butterfly)                      \
  X(Nested)                         \
  X(NestedNarrow)                   \
  X(NestedTree)                     \
  X(NestedButterfly)                \
  X(NestedDeep)

// One call as all ranks of a communicator make it, and the shape of its buffers.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "support/rank.h"
#include "support/reference.h"

namespace tutti::test {

class Team;

// A Transfer is the root's Send together with the peer's Recv.
enum class Verb {
  AllReduce,
  Reduce,
  ReduceScatter,
  ReduceScatterv,
  Broadcast,
  Bcast,
  AllGather,
  AllGatherv,
  Gather,
  Scatter,
  AlltoAll,
  AlltoAllv,
  Transfer,
  Barrier,
};

inline constexpr std::array kReducingVerbs{Verb::AllReduce, Verb::Reduce, Verb::ReduceScatter};
inline constexpr std::array kPlainVerbs{Verb::AllReduce, Verb::Reduce,    Verb::ReduceScatter,
                                        Verb::Broadcast, Verb::AllGather, Verb::Gather,
                                        Verb::Scatter,   Verb::AlltoAll};
inline constexpr std::array kRaggedVerbs{Verb::ReduceScatterv, Verb::AllGatherv, Verb::AlltoAllv};

// What a reduction's inputs hold. Copies always get AnyBits.
enum class Values {
  Ordinary,   // Floats near 1 with full mantissas, so that order and rounding show.
  AnyBits,    //
  EveryByte,  // Between them, an even and an odd rank have each pair of bytes in 65,536 elements.
  Special,    // Zeros, denormals, extremes, infinities and NaNs.
  Exact,      // -1, 0 and 1, which give the same result in any order on up to 8 ranks.
  Repeating,  // The same 1000 ordinary values per rank, in every call and at every offset.
  Constant,   // `level` everywhere.
  Spike,      // Element i is `level` on rank i modulo the size, and 1 on the others.
};

struct Operation {
  Verb verb = Verb::AllReduce;
  ncclDataType_t type = ncclFloat32;
  Operator op = Operator::Sum;
  size_t count = 0;  // For a v-collective, the most that a block holds.
  int root = 0;
  int peer = 0;
  bool in_place = false;      // Where the verb has such a form.
  bool misaligned = false;    // Buffers start 1 to 15 elements late, differently on each rank.
  bool with_config = false;   // Through the ncclXConfig entry point.
  bool with_offsets = false;  // A v-collective's blocks are reversed, with gaps between them.
  Values values = Values::Ordinary;
  double level = 0;
  Lane lane = Lane::Usual;
  size_t reads_back = 0;  // If not 0, the input is the output of that many calls ago.
  Team* comm = nullptr;   // By default, the one given for the whole run.
};

struct VerbTraits {
  const char* name;
  bool reduces = false;
  bool input_per_rank = false;  // The buffer has a block for each rank.
  bool output_per_rank = false;
  bool only_root_sends = false;
  bool only_root_receives = false;
  bool ragged = false;
};
const VerbTraits& traits_of(Verb verb);

// In elements.
struct Blocks {
  std::vector<size_t> counts;
  std::vector<size_t> offsets;
  size_t extent = 0;
};

// The buffers of the rank at `position`. One that the rank does not use has no blocks.
Blocks input_blocks(const Operation& operation, int position, int size);
Blocks output_blocks(const Operation& operation, int position, int size);
bool runs_in_place(const Operation& operation);

// The count at which the larger buffer holds about `bytes`.
size_t count_for_bytes(Verb verb, ncclDataType_t type, size_t bytes, int size);

std::string describe(const Operation& operation);

}  // namespace tutti::test

// Lists of calls that several scenarios use.
#pragma once

#include <vector>

#include "support/options.h"
#include "support/run.h"

namespace tutti::test {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = kKiB * kKiB;

// A large count or size. Sanitizers are slow, and a tenth still takes the host's large paths.
constexpr size_t bulk(size_t amount) { return kSanitized ? amount / 10 : amount; }

// Every verb but Barrier.
inline constexpr std::array kDataVerbs{
    Verb::AllReduce, Verb::Reduce,    Verb::ReduceScatter, Verb::ReduceScatterv, Verb::Broadcast,
    Verb::Bcast,     Verb::AllGather, Verb::AllGatherv,    Verb::Gather,         Verb::Scatter,
    Verb::AlltoAll,  Verb::AlltoAllv, Verb::Transfer};

// A call whose larger buffer holds about `bytes`, with everything else drawn at random.
Operation random_call(Random& random, Verb verb, size_t bytes, int size);

// From 1 to `most`, with each power of two about as likely.
size_t random_bytes(Random& random, size_t most);

// Each verb at a size for the one-shot paths, and at one for the direct paths.
std::vector<Operation> every_verb(Random& random, int size);

// Together. A sample of every_verb, to show that a communicator works.
void verify_works(Communicator& comm, double part = 1, Arena* arena = nullptr);

// Every rank sends to the next one.
std::vector<Operation> ring_of_transfers(Operation transfer, int size);

}  // namespace tutti::test

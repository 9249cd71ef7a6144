#include "cuda/submit/phases.h"

#include <gtest/gtest.h>

#include <map>
#include <set>
#include <tuple>

#include "cuda/proxy/messages.h"

namespace tutti::cuda {
namespace {

// A part of one segment of a rank's input, and the sum of several.
using Term = std::tuple<int, int, int>;
using Value = std::multiset<Term>;
using Output = std::map<std::pair<int, int>, Value>;  // By segment and part.

bool has(uint32_t columns, int column) { return (columns >> column & 1) != 0; }
int nibble(uint32_t nibbles, int column) { return int(nibbles >> 4 * column & 15); }

Plan plan_of(PlanKey key, int rank, int ranks) {
  Layout layout;
  layout.host_of_rank.assign(size_t(ranks), 0);
  return PlanSite{layout, rank, [](int peer) { return peer; }}.lower(key, 0);
}

// Does with symbols what the kernel does with one slice.
class Symbolic {
 public:
  explicit Symbolic(std::vector<Phases> all) : all_(std::move(all)), ranks_(int(all_.size())) {}

  Output output_of(int rank) const {
    const Phases& own = all_[rank];
    Output output;
    for (int column = 0; column < ranks_; ++column) {
      if (!has(own.stores, column)) continue;
      const bool is_middle = column == rank && own.middle != Phases::Middle::None;
      output[{nibble(own.output_segments, column), nibble(own.parts, column)}] =
          is_middle                  ? middle_of(rank)
          : has(own.gathers, column) ? message(column, rank, own.is_two_shot != 0)
                                     : loaded(rank, column);
    }
    return output;
  }

 private:
  Value loaded(int rank, int column) const {
    const Phases& own = all_[rank];
    EXPECT_TRUE(has(own.loads, column));
    return {{rank, nibble(own.input_segments, column), nibble(own.parts, column)}};
  }

  Value message(int from, int to, bool is_second) const {
    if (!is_second && has(all_[from].scatters, to)) return loaded(from, to);
    EXPECT_TRUE(has(all_[from].shares, to));
    return middle_of(from);
  }

  Value middle_of(int rank) const {
    const Phases& own = all_[rank];
    Value sum = own.middle == Phases::Middle::Relay ? Value{} : loaded(rank, rank);
    for (int peer = 0; peer < ranks_; ++peer) {
      if (has(own.terms, peer)) sum.merge(message(peer, rank, false));
    }
    return sum;
  }

  std::vector<Phases> all_;
  int ranks_;
};

Output defined_output(Collective kind, int rank, int root, int ranks, int parts) {
  const Pattern pattern = pattern_of(kind);
  Output output;
  for (int giver = 0; giver < ranks && pattern.gets(rank, root); ++giver) {
    for (int part = 0; part < parts && pattern.gives(giver, root); ++part) {
      output[{pattern.output_segment_from(giver), part}].insert(
          {giver, pattern.input_segment_for(rank), part});
    }
  }
  return output;
}

void expect_unrolled(Collective kind, int root, int ranks) {
  SCOPED_TRACE(testing::Message() << name_of(kind) << ", root " << root << " of " << ranks);
  const PlanKey key{kind, Algorithm::Direct, root};
  std::vector<Phases> all;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::optional<Phases> phases = phases_of(plan_of(key, rank, ranks), rank, ranks);
    ASSERT_TRUE(phases.has_value()) << "rank " << rank;
    all.push_back(phases.value_or(Phases{}));
    EXPECT_EQ(all.back().gathers_late, kind == Collective::Reduce && rank == root && ranks > 2);
  }
  const Symbolic job(all);
  for (int rank = 0; rank < ranks; ++rank) {
    EXPECT_EQ(job.output_of(rank),
              defined_output(kind, rank, root, ranks, plan_of(key, rank, ranks).parts));
  }
}

TEST(Phases, GiveEveryCollectivesResultUnderDirect) {
  for (int ranks = 2; ranks <= kMostUnrolledRanks; ++ranks) {
    for (int index = 0; index < kScheduledCollectiveCount; ++index) {
      const Pattern pattern = pattern_of(Collective(index));
      for (int root = 0; root < (pattern.root_gives || pattern.root_gets ? ranks : 1); ++root) {
        expect_unrolled(Collective(index), root, ranks);
      }
    }
  }
}

TEST(Phases, AreNotFoundInARingOrAmongTooManyRanks) {
  EXPECT_FALSE(phases_of(plan_of({Collective::AllReduce, Algorithm::Ring, 0}, 1, 4), 1, 4));
  EXPECT_FALSE(phases_of(plan_of({Collective::AllReduce, Algorithm::Direct, 0}, 1, 9), 1, 9));
}

}  // namespace
}  // namespace tutti::cuda

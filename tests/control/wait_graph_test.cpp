#include "control/health/wait_graph.h"

#include <gmock/gmock.h>

namespace tutti::test {
namespace {

// Rank 0 waits for rank 1, whose host is silent. Rank 2 has left, with no call that is known.
Diagnosis diagnose_beside_a_leaver(Presence leaver) {
  WaitGraph graph(3, true, [leaver](int rank) {
    RankReport report;
    report.rank = rank;
    report.first_hand = rank == 0;
    report.tally.collectives = rank == 0 ? 1 : 0;
    if (rank == 2) report.standing = {leaver};
    return report;
  });
  return graph.diagnose(0, {1, Collective::Scatter, 1}, std::array{1});
}

TEST(WaitGraphs, BlameALeaverOnlyIfItIsKnownToHaveSkippedTheCall) {
  EXPECT_THAT(diagnose_beside_a_leaver(Presence::Destroyed).missing, testing::ElementsAre(2));
  EXPECT_THAT(diagnose_beside_a_leaver(Presence::Gone).missing, testing::ElementsAre(1));
}

}  // namespace
}  // namespace tutti::test

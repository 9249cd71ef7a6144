#include "control/job.h"
#include "control/session/rank_session.h"

namespace tutti::test {
namespace {

TEST(Split, OrdersByKeyAndWorksOnARevokedParent) {
  for (const Layout& layout : {Layout{3, 2}, Layout{6, 1, 4}}) {
    run_job(layout, [](Actor& actor) {
      auto parent = actor.join();
      const int color = actor.rank == 0 ? NCCL_SPLIT_NOCOLOR : -7 * (actor.rank % 2);
      const int key = actor.rank == 5 ? -1 : 0;
      for (const bool revoked : {false, true}) {
        if (revoked) parent->revoke();
        const auto child = parent->split(color, key, actor.settings, {});
        if (revoked) parent.reset();
        ASSERT_EQ(child == nullptr, actor.rank == 0);
        if (!child) continue;
        EXPECT_EQ(child->all_gather(actor.rank),
                  (color == 0 ? std::vector{2, 4} : std::vector{5, 1, 3}));
      }
    });
  }
}

TEST(Split, NamesARankThatHasLeft) {
  run_job({3}, [](Actor& actor) {
    const auto parent = actor.join();
    if (actor.rank == 1) return;
    EXPECT_THAT(error_of([&] { parent->split(0, 0, actor.settings, {}); }),
                is_error(ncclRemoteError, "rank 1", "destroyed", "Split"));
    actor.barrier();
  });
}

TEST(Shrink, GoesOnWithoutWhicheverRankDied) {
  for (const int hosts : {1, 2, 4}) {
    const int victim = hosts == 2 ? 2 : 0;
    run_job({4, 1, hosts}, [&](Actor& actor) {
      auto parent = actor.join();
      EXPECT_THAT(parent->failed_ranks(), testing::IsEmpty());
      actor.barrier();
      if (actor.rank == victim) actor.die();
      wait_for_ranks(*parent, {victim});
      const std::vector<int> failed = parent->failed_ranks();
      EXPECT_THAT(failed, testing::ElementsAre(victim));
      parent->revoke();
      const auto child = parent->shrink(failed, actor.settings, {});
      parent.reset();
      EXPECT_EQ(child->all_gather(actor.rank),
                (std::vector{victim == 0 ? 1 : 0, victim == 0 ? 2 : 1, 3}));
    });
  }
}

TEST(Shrink, SurvivesASecondDeath) {
  run_job({4}, [](Actor& actor) {
    const auto parent = actor.join();
    if (actor.rank == 3) actor.die();
    wait_for_ranks(*parent, {3});
    EXPECT_THAT(parent->failed_ranks(), testing::ElementsAre(3));
    if (actor.rank == 0) actor.die();
    EXPECT_THAT(error_of([&] { parent->shrink(parent->failed_ranks(), actor.settings, {}); }),
                is_error(ncclRemoteError, "rank 0", "died"));
    EXPECT_THAT(parent->failed_ranks(), testing::ElementsAre(0, 3));
    EXPECT_THAT(parent->shrink(parent->failed_ranks(), actor.settings, {})->all_gather(actor.rank),
                testing::ElementsAre(1, 2));
  });
}

// The order of the two is a race in a real job, so this hands them to the site itself.
TEST(FailedRanks, IncludeACulpritWhoseProbeFailsAfterTheFaultHasArrived) {
  run_job({2, 1, 2}, [](Actor& actor) {
    const auto session = actor.join();
    actor.barrier();
    if (actor.rank == 0) {
      {
        const ControlLock lock = lock_control();
        Site& site = dynamic_cast<RankSession&>(*session).site();
        site.raise({ncclRemoteError, 1, "rank 1 has left or died"});
        site.neighbours().lose_contact(1, {Presence::Gone}, {LinkEnd::Cause::Refused, ""});
      }
      EXPECT_THAT(session->failed_ranks(), testing::ElementsAre(1));
    }
    actor.barrier();
  });
}

TEST(FailedRanks, AreTheSameForSurvivorsThatAskLateAndAlone) {
  run_job({4, 1, 4}, [](Actor& actor) {
    auto session = actor.join();
    if (actor.rank == 1) actor.die();
    wait_for_ranks(*session, {1});
    for (int turn = 0; turn < actor.size; ++turn) {
      if (turn == actor.rank) {
        EXPECT_THAT(session->failed_ranks(), testing::ElementsAre(1));
        session->abort();
        session.reset();
      }
      actor.barrier();
    }
  });
}

TEST(Grow, KeepsOldRanksAndNeedsTheIdOnOneOnly) {
  run_job({5, 1, 2}, [](Actor& actor) {
    const ncclUniqueId first = actor.next_id();
    const ncclUniqueId second = actor.next_id();
    std::unique_ptr<Membership> grown;
    if (actor.rank < 3) {
      const auto parent = join(first, actor.rank, 3, actor.settings);
      EXPECT_THAT(error_of([&] { parent->grow(nullptr, 5, actor.settings, {}); }),
                  is_error(ncclInvalidUsage, "no rank passed a unique id"));
      grown = parent->grow(actor.rank == 1 ? &second : nullptr, 5, actor.settings, {});
      parent->barrier();
    } else {
      grown = join(second, actor.rank, 5, actor.settings);
    }
    EXPECT_THAT(grown->all_gather(actor.rank), testing::ElementsAre(0, 1, 2, 3, 4));
  });
}

TEST(Grow, ThatFailsAmongTheOldRanksFailsTheNewOnes) {
  run_job({3, 1, 3}, [](Actor& actor) {
    const ncclUniqueId first = actor.next_id();
    const ncclUniqueId second = actor.next_id();
    const auto parent = actor.rank < 2 ? join(first, actor.rank, 2, actor.settings) : nullptr;
    if (actor.rank == 1) actor.die();
    EXPECT_THAT(error_of([&] {
                  parent ? parent->grow(&second, 3, actor.settings, {})
                         : join(second, 2, 3, actor.settings);
                }),
                is_error(ncclRemoteError, "rank 1", "died"));
    actor.barrier();
  });
}

}  // namespace
}  // namespace tutti::test

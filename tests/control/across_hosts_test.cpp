// Mismatches, stalls and departures that only the control plane can see.
#include <csignal>
#include <random>

#include "control/job.h"
#include "control/messages/call_chain.h"

namespace tutti::test {
namespace {

std::unique_ptr<Membership> join_and_compare(Actor& actor) {
  auto session = actor.join();
  session->compare_journals();
  return session;
}

void record_all_reduce(Session& session, size_t count, int times = 1) {
  for (int i = 0; i < times; ++i) {
    session.record_call(Collective::AllReduce, all_reduce_stamp(count), 0);
  }
}

TEST(CallChain, FindsTheFirstDifferenceThatAPlainListShows) {
  std::mt19937 random(5);
  for (int round = 0; round < 40; ++round) {
    std::array<std::vector<size_t>, 2> counts;
    for (unsigned left = 1 + random() % 50; left > 0; --left) counts[0].push_back(random() % 3);
    counts[1] = counts[0];
    counts[1].resize(1 + random() % counts[0].size());
    for (unsigned left = random() % 3; left > 0; --left) ++counts[1][random() % counts[1].size()];
    const auto chains = std::make_unique<std::array<CallChain, 2>>();
    for (const size_t side : {0, 1}) {
      for (const size_t count : counts[side]) (*chains)[side].append(all_reduce_stamp(count));
    }
    const Comparison found = compare((*chains)[0], 0, (*chains)[1].excerpt(1, 0, 99));
    const auto [theirs, ours] =
        std::mismatch(counts[1].begin(), counts[1].end(), counts[0].begin());
    if (theirs == counts[1].end()) {
      EXPECT_EQ(found.agreed, counts[1].size());
      continue;
    }
    EXPECT_TRUE(found.names_first_difference);
    EXPECT_THAT(found.fault.value().message,
                testing::HasSubstr(
                    fmt::format("call {} (AllReduce): the count is {} on rank 0 but {} on rank 1",
                                ours - counts[0].begin() + 1, *ours, *theirs)));
  }
}

TEST(CallChain, RemembersADifferenceBeyondItsLength) {
  const auto chains = std::make_unique<std::array<CallChain, 2>>();
  for (const size_t side : {0, 1}) {
    (*chains)[side].append(all_reduce_stamp(side));
    for (size_t i = 0; i < CallChain::kCapacity; ++i) (*chains)[side].append(Stamp{7});
  }
  EXPECT_THAT(compare((*chains)[0], 0, (*chains)[1].excerpt(1, 0, ~0U)).fault.value().message,
              testing::HasSubstr("or before: ranks 0 and 1 differed"));
}

TEST(Journals, ShowAMismatchToRanksThatNeverWaitAndRunFarAhead) {
  for (const Layout& layout : {Layout{6, 1, 6}, Layout{3, 2, 2}, Layout{6}}) {
    run_job(layout, [](Actor& actor) {
      const auto session = join_and_compare(actor);
      record_all_reduce(*session, 8, 100);
      record_all_reduce(*session, actor.rank == 5 ? 9 : 8);
      record_all_reduce(*session, 8, 1000 * (1 + actor.rank));
      EXPECT_TRUE(eventually([&] { return session->failed(); }));
      EXPECT_THAT(fault_of(*session), is_error(ncclInvalidUsage, "mismatch in call 101 (AllReduce)",
                                               "count is 8 on rank", "but 9 on rank 5"));
      actor.barrier();
    });
  }
}

TEST(Journals, AgreeAtAnyDistanceAndOutliveTheirRank) {
  run_job({2, 1, 2}, [](Actor& actor) {
    auto session = join_and_compare(actor);
    record_all_reduce(*session, 8, actor.rank == 0 ? 500 : 3);
    session->settle();
    EXPECT_EQ(fault_of(*session), "none");
    if (actor.rank == 0) session.reset();
    actor.barrier();
    if (actor.rank == 0) return;
    record_all_reduce(*session, 16);
    EXPECT_TRUE(eventually([&] { return session->failed(); }));
    EXPECT_THAT(fault_of(*session), is_error(ncclInvalidUsage, "call 4", "16 on rank 1"));
  });
}

TEST(Leaving, SparesAPeerThatOnlyHasItsLastBytesToRead) {
  run_job({2, 1, 2}, [](Actor& actor) {
    const auto session = join_and_compare(actor);
    record_all_reduce(*session, 200);
    if (actor.rank == 1) return session->record_call(Collective::Send, Stamp{}, 0);
    actor.barrier();
    wait_for_ranks(*session, {1}, 0.3);
    wait_for_ranks(*session, {1}, 0.3, Collective::Recv);
    EXPECT_EQ(fault_of(*session), "none");
    wait_for_ranks(*session, {1}, 5, Collective::AllReduce, 2);
    EXPECT_THAT(fault_of(*session), is_error(ncclRemoteError, "rank 1", "missing from call 2"));
  });
}

// Each rank of a ring waits for both of its neighbours, and rank 3 is not there.
void expect_timeout_in_ring(int hosts, bool stops, const char* expected) {
  run_job({6, 1, hosts}, [&](Actor& actor) {
    actor.settings.timeout_seconds = actor.rank == 0 ? 0.9 : 0;
    const auto session = join_and_compare(actor);
    record_all_reduce(*session, 200, actor.rank == 3 && !stops ? 1 : 2);
    session->settle();
    actor.barrier();
    if (actor.rank == 0 && stops) kill(actor.pid_of(3), SIGSTOP);
    if (actor.rank != 3) {
      wait_for_ranks(*session, {(actor.rank + 5) % 6, (actor.rank + 1) % 6}, 20,
                     Collective::AllReduce, 2);
    }
    if (actor.rank == 0) kill(actor.pid_of(3), SIGCONT);
    EXPECT_TRUE(eventually([&] { return session->failed(); }));
    EXPECT_THAT(fault_of(*session), is_error(ncclTimeout, "on rank 0 for rank 3; ", expected));
    EXPECT_EQ(session->fault().value().culprit, 3);
  });
}

TEST(Ring, NamesARankThatIsBehind) { expect_timeout_in_ring(6, false, ") was call 1 (AllReduce"); }
TEST(Ring, NamesAStoppedProcess) { expect_timeout_in_ring(2, true, "process has not run for"); }
TEST(Ring, NamesAStoppedHost) {
  expect_timeout_in_ring(6, true, "stopped or cut off, and its last call that is known was call 2");
}

TEST(Stall, FollowsAWaitIntoAnotherCommunicator) {
  run_job({2, 1, 2}, [](Actor& actor) {
    const auto second = actor.join();
    actor.settings.timeout_seconds = 0.9;
    const auto first = actor.join();
    actor.barrier();
    if (actor.rank == 0) wait_for_ranks(*first, {1});
    while (!first->failed()) wait_for_ranks(*second, {0}, 0.2);
    EXPECT_THAT(fault_of(*first), is_error(ncclTimeout, "ranks 0, 1 wait for each other",
                                           fmt::format("of communicator {:#x}", second->id())));
    actor.barrier();
  });
}

}  // namespace
}  // namespace tutti::test

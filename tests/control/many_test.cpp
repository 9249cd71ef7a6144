// A process that has a great many communicators.
#include "control/job.h"
#include "control/process/lifeline.h"
#include "transport/shared_memory.h"

namespace tutti::test {
namespace {

TEST(Lifelines, AreAllCutBeyondTheKernelsLimitForOneThread) {
  constexpr size_t kCount = 2 * ROBUST_LIST_LIMIT + 100;
  const size_t bytes = kCount * sizeof(Lifeline);
  const Mapping memory = map_shared_memory(create_shared_memory("lifelines", bytes), bytes);
  const std::span lifelines(reinterpret_cast<Lifeline*>(memory.get()), kCount);
  const auto is_released = [](size_t index) { return index % 1000 == 7; };
  run_job({1}, [&](Actor& actor) {
    LifelineHolder holder;
    holder.bind_to_this_thread();
    for (Lifeline& lifeline : lifelines) holder.hold(lifeline);
    for (size_t index = 0; index < kCount; ++index) {
      if (is_released(index)) holder.release(lifelines[index]);
    }
    actor.die();
  });
  for (size_t index = 0; index < kCount; ++index) {
    ASSERT_EQ(lifelines[index].cut(), !is_released(index)) << index;
  }
}

// With so many, the control thread no longer looks at each in every turn.
TEST(ManyCommunicators, StillCarryNotesAndFaultsOnTheOldest) {
  for (const int hosts : {1, 2}) {
    run_job({2, 1, hosts}, [](Actor& actor) {
      std::vector<std::unique_ptr<Membership>> sessions;
      sessions.push_back(actor.join());
      while (sessions.size() < 150)
        sessions.push_back(sessions[0]->split(0, 0, actor.settings, {}));
      for (const std::byte word : {std::byte{1}, std::byte{2}}) {
        sessions[1]->post_note(1 - actor.rank, {&word, 1});
        EXPECT_THAT(sessions[1]->take_note(std::chrono::seconds(30)).value().body,
                    testing::ElementsAre(word));
        sleep_seconds(0.15);  // The link goes quiet.
      }
      actor.barrier();
      if (actor.rank == 1) sessions[2]->abort();
      EXPECT_TRUE(eventually([&] { return sessions[2]->failed(); }));
      EXPECT_EQ(fault_of(*sessions[3]), "none");
      actor.barrier();
      if (actor.rank == 1) actor.die();
      EXPECT_TRUE(eventually([&] { return sessions[0]->failed(); }));
      EXPECT_THAT(fault_of(*sessions[0]), is_error(ncclRemoteError, "rank 1", "died"));
    });
  }
}

}  // namespace
}  // namespace tutti::test

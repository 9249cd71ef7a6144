// Time in which a job did not run counts against no one.
#include <csignal>
#include <list>

#include "guest/job.h"

namespace tutti::guest {
namespace {

constexpr double kTimeoutSeconds = 4;

// Rank 1 arrives only once the job has been resumed.
void wait_in(bool is_init, Rank& rank, const std::function<void()>& arrive) {
  setenv("TUTTI_STALL_REPORT", std::to_string(kTimeoutSeconds).c_str(), 1);
  setenv("TUTTI_TIMEOUT", std::to_string(kTimeoutSeconds).c_str(), 1);
  const ncclUniqueId id = rank.next_id();
  ncclComm_t comm = nullptr;
  if (is_init) arrive();
  ASSERT_OK(ncclCommInitRank(&comm, 2, id, rank.number));
  if (!is_init) arrive();
  expect_sum(comm);
}

TEST(Suspension, TimesOutNeitherInitNorACall) {
  auto& waiting = shared<std::atomic<size_t>>();
  auto& is_resumed = shared<std::atomic<bool>>();
  std::list<Job> jobs;
  for (const Hosts& hosts : kOneHostAndTwo) {
    for (const bool is_init : {false, true}) {
      jobs.emplace_back(hosts, [&](Rank& rank) {
        wait_in(is_init, rank, [&] {
          if (!is_init) rank.barrier();
          ++waiting;
          if (rank.number == 0) return;
          eventually([&] { return is_resumed.load(); });
          sleep_seconds(0.3);
        });
      });
    }
  }
  ASSERT_TRUE(eventually([&] { return waiting == 2 * jobs.size(); }));
  sleep_seconds(0.1);
  for (const Job& job : jobs) job.signal_all(SIGSTOP);
  sleep_seconds(kTimeoutSeconds);
  for (const Job& job : jobs) job.signal_all(SIGCONT);
  is_resumed = true;
  for (Job& job : jobs) {
    job.expect_success();
    EXPECT_THAT(job.output(), testing::Not(HasSubstr("stall")));
  }
}

TEST(Suspension, StillLetsARankTimeOutLater) {
  run_job({0, 0}, [](Rank& rank) {
    ncclComm_t comm = rank.join();
    if (rank.number == 0) {
      EXPECT_OK(tuttiCommSetTimeout(comm, 0.5));
      EXPECT_EQ(tuttiBarrier(comm, nullptr), ncclTimeout);
    } else {
      stop_process(rank.pid_of(0));
      sleep_seconds(0.5);
      kill(rank.pid_of(0), SIGCONT);
    }
    rank.barrier();
  });
}

}  // namespace
}  // namespace tutti::guest

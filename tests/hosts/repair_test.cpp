// Connections that break between live ranks, who must see no more than a delay.
#include <atomic>
#include <csignal>
#include <thread>

#include "hosts/cluster.h"
#include "hosts/trial.h"

namespace tutti::test {
namespace {

void work_while(Worker& worker, const std::function<void()>& trouble) {
  verify(worker.everyone(), {{.count = 3}});
  worker.barrier();
  std::thread troublemaker;
  std::atomic<bool> has_ended = false;
  if (worker.drives(0)) {
    troublemaker = std::thread([&] {
      trouble();
      has_ended = true;
    });
  }
  for (bool is_over = false; !is_over;) {
    verify(worker.everyone(), {{.count = 3}, {.count = bulk(kMiB) + 1}});
    // Not between the barriers, where the ranks could read different values.
    if (has_ended) worker.board().marked_time = now_seconds();
    worker.barrier();
    is_over = worker.board().marked_time != 0;
    worker.barrier();
  }
  if (troublemaker.joinable()) troublemaker.join();
  verify_works(worker.everyone(), 0.2);
}

void expect_resumptions(Worker& worker, const char* words) {
  EXPECT_THAT(lines_of(worker.board().log_of_round(), "Resumed a connection"),
              testing::Contains(testing::HasSubstr(words)));
  EXPECT_THAT(worker.board().log_of_round(), testing::Not(testing::HasSubstr("WARN")));
}

const Environment kWatchful{{"NCCL_DEBUG", "INFO"}, {"TUTTI_TIMEOUT", ""}};

}  // namespace

TRIAL(ResetsLoseNothing) {
  for (const char* encrypts : {"0", "1"}) {
    const Cluster cluster({.hosts = 3});
    REQUIRE_CLUSTER(cluster);
    Environment settings = kWatchful;
    settings.emplace_back("TUTTI_ENCRYPT", encrypts);
    run_world(cluster.place(kind, {0, 1, 1, 2}, settings), [&](Worker& worker) {
      work_while(worker, [&] {
        for (int i = 0; i < 24; ++i, sleep_seconds(0.01))
          cluster.on_host(i % 3, [] { reset_connections(); });
      });
      expect_resumptions(worker, "10.77.0.");
    });
  }
}

TRIAL(TrafficMovesToTheLinkThatIsLeft) {
  const Cluster cluster({.second_link = true});
  REQUIRE_CLUSTER(cluster);
  Environment settings = kWatchful;
  settings.insert(settings.end(),
                  {{"NCCL_SOCKET_IFNAME", "eth0,eth1"}, {"TUTTI_UNREACHABLE_AFTER", "3"}});
  run_world(cluster.place(kind, {0, 0, 1, 1}, settings), [&](Worker& worker) {
    work_while(worker, [&] { cluster.set_connected(1, false); });
    expect_resumptions(worker, "now at 10.78.0.");
  });
}

// TCP's own next try mostly comes after the limit. Where it does not, nothing needs resuming.
TRIAL(AnOutageJustUnderTheLimitOnlyDelays) {
  const Cluster cluster({});
  REQUIRE_CLUSTER(cluster);
  const int limit = options().full ? 10 : 5;
  Environment settings = kWatchful;
  settings.insert(settings.end(), {{"TUTTI_UNREACHABLE_AFTER", std::to_string(limit)},
                                   {"TUTTI_STALL_REPORT", "0"}});
  run_world(cluster.place(kind, {0, 1}, settings), [&](Worker& worker) {
    work_while(worker, [&] {
      cluster.set_connected(1, false);
      sleep_seconds(limit - 1);
      cluster.set_connected(1, true);
    });
    EXPECT_THAT(worker.board().log_of_round(), testing::Not(testing::HasSubstr("WARN")));
  });
}

TRIAL(AResetOfAStoppedRankIsNoDeath) {
  const Cluster cluster({});
  REQUIRE_CLUSTER(cluster);
  Environment settings = kWatchful;
  settings.insert(settings.end(), {{"TUTTI_UNREACHABLE_AFTER", "1"}, {"TUTTI_STALL_REPORT", "0"}});
  run_world(cluster.place(kind, {0, 1}, settings), [&](Worker& worker) {
    work_while(worker, [&] {
      kill(worker.pid_of(1), SIGSTOP);
      wait_until_stopped(worker.pid_of(1));
      reset_connections();
      sleep_seconds(2.5);
      kill(worker.pid_of(1), SIGCONT);
    });
    expect_resumptions(worker, "10.77.0.");
  });
}

TRIAL(APathThatLosesLargePacketsIsNamed) {
  const Cluster cluster({});
  REQUIRE_CLUSTER(cluster);
  const Environment settings{{"TUTTI_UNREACHABLE_AFTER", "1"}, {"TUTTI_TIMEOUT", ""}};
  run_world(cluster.place(kind, {0, 1}, settings), [&](Worker& worker) {
    Communicator comm(worker);
    worker.barrier();
    if (worker.drives(0)) {
      // Merged segments would pass any limit.
      cluster.on_host(0, [] { run_ip("link set eth0 gso_max_segs 1"); });
      cluster.on_host(1, [] { run_ip("link set eth0 gso_max_segs 1"); });
      cluster.on_bridge([] { run_ip("link set port1 mtu 1000"); });
      worker.board().marked_time = now_seconds();
    }
    worker.barrier();
    Run run(comm, {{.count = 100'000}});
    const ncclResult_t returned = run.try_issue({0, 1});
    comm.wait();
    expect_failure(comm, returned, {ncclRemoteError, {"check the MTU"}},
                   worker.board().marked_time + 10);
    expect_prompt_end(comm, true);
  });
}

}  // namespace tutti::test

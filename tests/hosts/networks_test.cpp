// Hosts with addresses of their own, and what can happen between them.
#include <fmt/core.h>

#include <thread>

#include "hosts/cluster.h"
#include "hosts/trial.h"

namespace tutti::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

void verify_every_call(Placement placement, const char* address_in_log) {
  placement.share = (placement.on_gpu() ? 0.5 : 1) * options().share;
  placement.environment.emplace_back("NCCL_DEBUG", "INFO");
  run_world(placement, [&](Worker& worker) {
    verify_each(worker.everyone(), every_verb(worker.random(), worker.world_size()));
    verify(worker.everyone(), {{.count = bulk(kMiB) + 1, .in_place = true}});
    EXPECT_THAT(worker.board().log_of_round(), HasSubstr(address_in_log));
  });
}

}  // namespace

TRIAL(EveryCallOverIpv4) {
  const Cluster cluster({.hosts = 3});
  REQUIRE_CLUSTER(cluster);
  verify_every_call(cluster.place(kind, {0, 1, 2, 1, 2, 1}), "eth0:10.77.0.3");
}

TRIAL(EveryCallOverIpv6) {
  const Cluster cluster({.hosts = 3, .ipv4 = false, .ipv6 = true});
  REQUIRE_CLUSTER(cluster);
  verify_every_call(cluster.place(kind, {2, 2, 0, 1, 2}), "eth0:fd77::3");
}

TRIAL(FamilyAndCommIdAreHonoured) {
  const Cluster cluster({.ipv6 = true});
  REQUIRE_CLUSTER(cluster);
  const Environment settings{{"NCCL_SOCKET_FAMILY", "AF_INET6"},
                             {"NCCL_COMM_ID", "[fd77::1]:29500"},
                             {"NCCL_DEBUG", "INFO"}};
  run_world(cluster.place(kind, {0, 1, 1}, settings), [](Worker& worker) {
    verify(worker.everyone(), {{.count = 3}, {.count = 100'000}});
    worker.barrier();
    // Of the host's own sockets. A process of the other host keeps its connections open meanwhile.
    EXPECT_THAT(lines_of(contents_of("/proc/thread-self/net/tcp")), testing::SizeIs(1));
    EXPECT_GT(lines_of(contents_of("/proc/thread-self/net/tcp6")).size(), 1);
    worker.barrier();
  });
}

TRIAL(F7_ShortOutage) {
  const Cluster cluster({});
  REQUIRE_CLUSTER(cluster);
  run_world(cluster.place(kind, {0, 0, 1, 1}, {{"TUTTI_TIMEOUT", ""}}), [&](Worker& worker) {
    Program loop;
    for (int i = 0; i < 4; ++i) loop.add({.count = 50'000});
    Run run(worker.everyone(), loop);
    std::thread repair;
    for (const Step& step : loop.steps()) {
      // The other ranks have gone ahead into this call.
      if (step.first == 2 && worker.drives(0)) {
        cluster.set_connected(1, false);
        repair = std::thread([&] {
          sleep_seconds(2);
          worker.board().marked_time = now_seconds();
          cluster.set_connected(1, true);
        });
      }
      run.issue(step);
    }
    run.check();
    EXPECT_NE(worker.board().marked_time, 0) << "the calls ended during the outage";
    if (repair.joinable()) repair.join();
    verify(worker.everyone(), {{.count = 1000}});
  });
}

TRIAL(F7_LastingOutage) {
  const Cluster cluster({});
  REQUIRE_CLUSTER(cluster);
  const double limit = options().full ? 10 : 3;
  const Environment settings{{"TUTTI_UNREACHABLE_AFTER", options().full ? "" : "3"},
                             {"TUTTI_TIMEOUT", ""}};
  run_world(cluster.place(kind, {0, 0, 1, 1}, settings), [&](Worker& worker) {
    Communicator comm(worker);
    Run run(comm, {{.count = 100'000}});
    ncclResult_t returned = ncclSuccess;
    std::thread outage;
    for (int round = 0; returned == ncclSuccess && comm.async_error() == ncclSuccess; ++round) {
      if (round == 2 && worker.drives(0)) {
        outage = std::thread([&] {
          cluster.set_connected(1, false);
          worker.board().marked_time = now_seconds();
        });
      }
      returned = run.try_issue({0, 1});
      comm.wait();
    }
    if (outage.joinable()) outage.join();
    const bool on_first = comm.position() < 2;
    const Failure failure{ncclRemoteError,
                          {"unreachable", on_first ? "ranks 2, 3" : "ranks 0, 1",
                           on_first ? "10.77.0.2" : "10.77.0.1"}};
    // With the default setting, this makes the promised 15 s.
    expect_failure(comm, returned, failure, worker.board().marked_time + limit + 4);
    run.check_failed(0, worker.first_rank(), {.may_have_finished = true});
    expect_prompt_end(comm, comm.position() % 2 == 1);

    worker.barrier();
    if (worker.drives(0)) cluster.set_connected(1, true);
    Communicator next(worker);
    verify(next, {{.count = 1000}});
  });
}

TRIAL(F12_DockerBridgeListedFirst) {
  const Cluster cluster({.docker = true});
  REQUIRE_CLUSTER(cluster);
  run_world(cluster.place(kind, {0, 0, 1, 1}, {{"NCCL_DEBUG", "INFO"}}), [](Worker& worker) {
    for (const auto& [filter, reason] :
         {std::pair("", "container bridge"), {"^docker0", "\\^docker0"}}) {
      const double start = now_seconds();
      Communicator comm(worker, {.settings = {{"NCCL_SOCKET_IFNAME", filter}}});
      EXPECT_LT(now_seconds() - start, with_slack(5));
      verify(comm, {{.count = 3}, {.count = 100'000}});
      EXPECT_THAT(lines_of(worker.board().log_of_round(), "Using eth0:10.77.0."),
                  testing::Contains(ContainsRegex(reason)));
      EXPECT_THAT(worker.board().log_of_round(), testing::Not(HasSubstr("172.17.0.1")));
    }
  });
}

}  // namespace tutti::test

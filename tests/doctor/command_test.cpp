// The built program, on this host alone.
#include <fmt/core.h>

#include "doctor/findings.h"
#include "transport/socket.h"

namespace tutti::cli::doctor {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

TEST(Doctor, AndTopoShowRdmaPortsAndWhetherGpuDirectWorks) {
  const auto run = [](const std::string& command) {
    return run_script("export NCCL_IBVERBS_LIB=" FAKE_VERBS_LIBRARY " NCCL_IB_HCA=fake1\n" +
                      command);
  };
  const std::string port = "fake1:1: active, RoCE, 400 Gb/s, MTU 4096, GID 2 is ::ffff:11.";
  EXPECT_THAT(run("tutti doctor").output, HasSubstr("fake1:1: active, RoCE, 400 Gb/s"));
  EXPECT_THAT(run("tutti topo").output, AllOf(HasSubstr(port), testing::Not(HasSubstr("fake0"))));
  const Json listed = run("tutti topo --json").json()["rdma_ports"].items().at(0);
  EXPECT_EQ(listed["gid_index"].number(), 2);
  EXPECT_EQ(listed["rate"].number(), 400);

  const auto with_gpus = [&](const std::string& variables) {
    return lines_of(
        run(variables +
            " TUTTI_DEVICE=auto TUTTI_TEST_DRIVER=old LD_LIBRARY_PATH=" FAKE_DRIVER_FOLDER
            " tutti doctor --json")
            .json()["checks"]);
  };
  EXPECT_THAT(with_gpus("NCCL_NET_GDR_LEVEL=SYS"),
              Contains(ContainsRegex("^ok rdma .*GPU 2 uses fake1:1, with GPUDirect")));
  EXPECT_THAT(with_gpus("NCCL_NET_GDR_LEVEL=SYS FAKE_VERBS_GPU=none"),
              Contains(ContainsRegex("^note rdma .*host memory, as fake1 has no dma-buf")));
  EXPECT_THAT(with_gpus(""), Contains(ContainsRegex("^note rdma .*path to the card is SYS")));
}

// `rank N OPTION...` starts a process as torchrun would, on a host named by NCCL_HOSTID.
Outcome run_job(int processes, const std::string& script) {
  const int port = Socket::listen_on({false, {127, 0, 0, 1}, 0}).own_address().value().port;
  return run_script(
      fmt::format("export WORLD_SIZE={} MASTER_ADDR=127.0.0.1 MASTER_PORT={}\n"
                  "rank() {{ RANK=$1 tutti doctor --duration 5ms \"${{@:2}}\"; }}\n{}",
                  processes, port - 1, script));
}

TEST(Doctor, ChecksEveryTopicAndIgnoresLogLines) {
  const Outcome outcome =
      run_script("NCCL_DEBUG=INFO NCCL_COMM_ID=127.0.0.1:1 tutti doctor --json");
  EXPECT_THAT(findings_of(outcome), ElementsAre());
  for (const char* expected :
       {"^note driver", "^note interfaces .*lo is chosen", " rdma ", "may open", "locked memory",
        "process_vm_readv", "CPU quota", "^ok settings", "^ok all_reduce .*2 ranks .*CPU"}) {
    EXPECT_THAT(lines_of(outcome.json()["checks"]), Contains(ContainsRegex(expected)));
  }
}

TEST(Doctor, SaysHowToFixEachProblem) {
  const Outcome outcome =
      run_script("ulimit -n 100; NCCL_SOCKET_IFNAME=nosuch NCCL_BUFSIZE=1 tutti doctor");
  EXPECT_EQ(outcome.status, 1);
  for (const char* expected : {"PROBLEM +limits[^\n]*100 files[^\n]*\n +Fix: run ulimit -n",
                               "PROBLEM +interfaces[^\n]*nosuch[^\n]*\n +Fix: ",
                               "PROBLEM +settings[^\n]*NCCL_BUFFSIZE[^\n]*\n +Fix: "}) {
    EXPECT_THAT(outcome.output, ContainsRegex(expected));
  }
}

TEST(Doctor, SurvivesAnAllReduceThatGoesWrong) {
  for (const auto& [fault, words] : {std::pair{"bit", "wrong results"}, {"crash", "rank"}}) {
    const Outcome outcome =
        run_script(fmt::format("TUTTI_TEST_FAULT={} tutti doctor --json --library $FAULTY", fault));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(findings_of(outcome),
                ElementsAre(AllOf(HasSubstr("all_reduce"), HasSubstr(words))));
  }
}

TEST(Doctor, RefusesBadOptionsInOneLine) {
  for (const char* options : {"--wait 3", "--duration 1min", "--rounds 0", "--library /nosuch.so",
                              "--rendezvous 127.0.0.1:1"}) {
    const Outcome outcome = run_script(fmt::format("tutti doctor {}", options));
    EXPECT_EQ(outcome.status, 2) << options;
    EXPECT_THAT(outcome.errors, testing::MatchesRegex("tutti doctor: [^\n]+\n"));
  }
}

std::vector<std::string> checks_with_driver(const char* fault, const char* timeout = "60s") {
  return lines_of(run_script(fmt::format("TUTTI_DEVICE=auto TUTTI_TEST_DRIVER={} "
                                         "LD_LIBRARY_PATH='{}' tutti doctor --json --timeout {}",
                                         fault, FAKE_DRIVER_FOLDER, timeout))
                      .json()["checks"]);
}

TEST(Doctor, DescribesTheGpusOfAFakeDriver) {
  EXPECT_THAT(
      checks_with_driver("old"),
      IsSupersetOf({ContainsRegex("^problem driver .*CUDA 11.4 is too old"),
                    ContainsRegex("^ok gpus .*2 x New .80 GiB.* 9.0., 1 x Old .16 GiB"),
                    ContainsRegex("^note gpus .*GPU 1 takes one process"),
                    ContainsRegex("^problem gpus .*GPU 2 is older"),
                    ContainsRegex("^note peer_access .*2 of 3 GPU pairs lack it .0-2, 1-2")}));
  EXPECT_THAT(checks_with_driver("mismatch"), Contains(ContainsRegex("^problem driver .*803")));
  EXPECT_THAT(checks_with_driver("hang", "100ms"),
              Contains(ContainsRegex("^problem driver .*did not answer")));
}

TEST(DoctorInAJob, GroupsProcessesByHostAndGivesAllOneStatus) {
  const Outcome outcome = run_job(4, R"(
    NCCL_HOSTID=a rank 1 || echo 1 >>failed &
    NCCL_HOSTID=b rank 2 || echo 2 >>failed &
    NCCL_HOSTID=b NCCL_ALGO=ring rank 3 || echo 3 >>failed &
    NCCL_HOSTID=a rank 0 --json --min-rate 100000
    wait; sort failed >&2)");
  EXPECT_EQ(outcome.errors, "1\n2\n3\n");
  EXPECT_EQ(outcome.json()["hosts"].items().size(), 2);
  EXPECT_THAT(
      findings_of(outcome),
      ElementsAre("problem settings b: NCCL_ALGO is ring on rank 3, but unset on ranks 0, 1, 2",
                  HasSubstr("2 of 2 paths are slow, where the least allowed")));
}

TEST(DoctorInAJob, AdmitsNoProcessWithAnotherSecret) {
  const Outcome outcome = run_job(2, R"(
    TUTTI_SECRET=sesame rank 0 --json --wait 400ms &
    TUTTI_SECRET=barley rank 1 --wait 200ms; wait)");
  EXPECT_THAT(findings_of(outcome),
              ElementsAre("problem absent: rank 1 did not arrive within 0.4 s"));
  EXPECT_THAT(outcome.errors, HasSubstr("is cut off from rank 0 at 127.0.0.1:"));
}

}  // namespace
}  // namespace tutti::cli::doctor

// `tutti bench` as users run it.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <set>
#include <sstream>

#include "shell.h"
#include "transport/socket.h"

namespace tutti::cli {
namespace {

using testing::HasSubstr;

constexpr const char* kBriefly = "-n 1 -w 0 --batches 1";

Outcome run_bench(const std::string& options) {
  return run_script(fmt::format("tutti bench {} {}", kBriefly, options));
}

void expect_all_verified(const Outcome& outcome, size_t runs) {
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  const Json json = outcome.json();
  EXPECT_EQ(json["runs"].items().size(), runs);
  for (const Json& run : json["runs"].items()) {
    const std::string name = run["collective"].text().value();
    EXPECT_FALSE(run["results"].items().empty());
    for (const Json& row : run["results"].items()) {
      EXPECT_EQ(row["out_of_place"]["nwrong"].number(), 0) << name;
      const bool is_undefined = name == "alltoall" || name == "sendrecv";
      EXPECT_EQ(row["in_place"]["nwrong"].number().value_or(-1), is_undefined ? -1 : 0) << name;
    }
  }
}

size_t count_processes(const Json& json) {
  std::set<double> pids;
  for (const Json& device : json["devices"].items()) pids.insert(device["pid"].number().value());
  return pids.size();
}

TEST(Bench, VerifiesEveryCollectiveInEveryLayout) {
  const std::pair<const char*, size_t> layouts[] = {{"--ranks 3 -r 2", 1},
                                                    {"--ranks 3 --processes -R 1", 3},
                                                    {"--ranks 3 --group -m 2", 1},
                                                    {"--ranks 8 -t 2 -g 2 -R 2 -z 3", 2},
                                                    {"--ranks 3 --hosts 2", 3},
                                                    {"--ranks 4 --hosts 2 --group", 2},
                                                    {"--ranks 1", 1}};
  for (const auto& [layout, processes] : layouts) {
    SCOPED_TRACE(layout);
    const Outcome outcome = run_bench(fmt::format("all {} --sizes 0,20001 --json", layout));
    expect_all_verified(outcome, 9);
    EXPECT_EQ(count_processes(outcome.json()), processes);
  }
}

TEST(Bench, VerifiesSwapsAndPuts) {
  for (const char* shape : {"--ranks 3", "--ranks 4 --pairs -m 3"}) {
    SCOPED_TRACE(shape);
    const Outcome outcome = run_bench(fmt::format(
        "sendrecv {} --library tutti --library tutti,puts --sizes 8,20001 --json", shape));
    expect_all_verified(outcome, 2);
    EXPECT_THAT(outcome.output, HasSubstr("tutti+puts"));
  }
  EXPECT_THAT(run_bench("sendrecv --ranks 3 --pairs").errors, HasSubstr("an even number of ranks"));
}

TEST(Bench, PretendedHostsUseTheNetwork) {
  const Outcome outcome =
      run_script(fmt::format("NCCL_DEBUG=INFO tutti bench {} --hosts 2 --sizes 8 2>&1", kBriefly));
  EXPECT_THAT(outcome.output, HasSubstr("via NET/Socket"));
  EXPECT_THAT(run_bench("--ranks 2 --hosts 3").errors, HasSubstr("3 hosts need a process each"));
}

TEST(Bench, VerifiesEveryTypeAndOperator) {
  expect_all_verified(run_bench("--ranks 5 --group -d all -o all --sizes 200 --json"), 72);
}

TEST(Bench, PrintsTheTableOfNcclTests) {
  const Outcome outcome =
      run_script("tutti bench all_gather --ranks 4 -b 1K -e 64K -f 8 --budget 2ms");
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  for (const char* line :
       {"# Collective test starting: all_gather_perf\n", "#  Rank  3 Group  0 Pid ",
        "# Out of bounds values : 0 OK\n", "# Avg bus bandwidth    : "}) {
    EXPECT_THAT(outcome.output, HasSubstr(line));
  }
  std::istringstream lines(outcome.output);
  double expected_size = 1024;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) continue;
    double size = 0, count = 0, root = 0, time = 0, algbw = 0, busbw = 0, wrong = 1;
    std::string type, op;
    std::istringstream(line) >> size >> count >> type >> op >> root >> time >> algbw >> busbw >>
        wrong;
    EXPECT_EQ(std::tie(size, count, type, op, root, wrong),
              std::tuple(expected_size, expected_size / 16, "float", "none", -1, 0));
    EXPECT_NEAR(algbw, size / time / 1e3, 0.01 * (1 + algbw));
    EXPECT_NEAR(busbw, algbw * 3 / 4, 0.01);
    expected_size *= 8;
  }
  EXPECT_EQ(expected_size, 8 * 65536);
}

TEST(Bench, ComparesLibrariesAndWritesFiles) {
  const Outcome outcome = run_script(
      "tutti bench --sizes 8,4K -n 2 --placement in-place --library tutti --library "
      "tutti,register=1 "
      "--copy-floor -J out.json --html out.html >&2 && grep -q 'tutti+R1' out.html && cat "
      "out.json");
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  EXPECT_THAT(outcome.errors, HasSubstr("# Geometric mean of tutti+R1 / tutti, in-place: "));
  const Json json = outcome.json();
  const auto row_of = [&](size_t run) {
    return json["runs"].items().at(run)["results"].items()[1];
  };
  const auto time_of = [&](size_t run) { return row_of(run)["in_place"]["time"].number().value(); };
  const auto ratio_to = [&](size_t contender) {
    return json["comparisons"].items().at(contender)["ratios"].items()[1]["ratio"].number().value();
  };
  EXPECT_TRUE(row_of(0)["out_of_place"].is_null());
  EXPECT_EQ(row_of(0)["in_place"]["batch_times"].items().size(), 7);
  EXPECT_NEAR(ratio_to(0) * time_of(0) / time_of(1), 1, 1e-9);
  EXPECT_NEAR(ratio_to(1) * time_of(0) / row_of(0)["copy_time"].number().value(), 1, 1e-9);
}

TEST(Bench, ReplacesOnlyFilesOfTheKindThatItWrites) {
  const Outcome outcome = run_script(R"(echo kept >log; ln -s log link
      for option in -J --html; do
        for file in log link out$option out$option; do
          tutti bench --sizes 8 -n 1 $option $file >/dev/null; printf $?
        done
      done; cat log)");
  EXPECT_EQ(outcome.output, "22002200kept\n") << outcome.errors;
}

TEST(Bench, CountsAWrongLibrarysElements) {
  const std::pair<const char*, double> faults[] = {
      {"bit", 1}, {"unwritten", 1}, {"misplaced", 4096}};
  for (const auto& [fault, wrong] : faults) {
    const Outcome outcome = run_script(
        fmt::format("TUTTI_TEST_FAULT={} tutti bench --processes -n 2 --sizes 64K --library tutti "
                    "--library $FAULTY -J out.json >&2; status=$?; cat out.json; exit $status",
                    fault));
    EXPECT_EQ(outcome.status, 1) << fault;
    EXPECT_THAT(outcome.errors, HasSubstr("# Out of bounds values : 2 FAILED"));
    EXPECT_THAT(outcome.errors, HasSubstr("tutti#2 gave wrong results"));
    const Json json = outcome.json();
    for (const char* half : {"out_of_place", "in_place"}) {
      EXPECT_EQ(json["runs"].items().at(0)["results"].items()[0][half]["nwrong"].number(), 0);
      EXPECT_EQ(json["runs"].items().at(1)["results"].items()[0][half]["nwrong"].number(), wrong);
    }
    EXPECT_TRUE(json["comparisons"].items().at(0)["geometric_mean"].is_null());
  }
}

TEST(Bench, AFailedRankEndsTheRunAndLeavesNoProcess) {
  const char* cases[][3] = {{"error", "--threads", "rank 1, while running all_reduce"},
                            {"error", "--processes", "ncclAllReduce failed"},
                            {"crash", "--processes", "rank 1 died of signal 9"},
                            {"hang", "--processes -T 2", " 2 s"}};
  for (const auto& [fault, options, message] : cases) {
    // The pipe stays open, and the script waits, for as long as any rank lives.
    const Outcome outcome =
        run_script(fmt::format("set -o pipefail; TUTTI_TEST_FAULT={} tutti bench --ranks 3 {} -e 8 "
                               "--library $FAULTY | cat",
                               fault, options));
    EXPECT_EQ(outcome.status, 1) << fault;
    EXPECT_THAT(outcome.errors, HasSubstr(message));
  }
}

TEST(Bench, RanksDieWithTheCommand) {
  const Outcome outcome = run_script(
      "mkfifo rows; TUTTI_TEST_FAULT=hang tutti bench --processes -T 0 -e 8 --library $FAULTY "
      ">rows &\n"
      "{ read -r line; kill -KILL $!; cat; } <rows");
  EXPECT_EQ(outcome.status, 0);
}

TEST(Bench, JoinsTheRanksOfALauncher) {
  for (const char* variables :
       {"RANK=$r WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_PORT=$$",
        "RANK=$r WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=$((10000 + $$ % 10000))",
        "OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2",
        "PMI_RANK=$r PMI_SIZE=2 MPI_LOCALNRANKS=2", "SLURM_PROCID=$r SLURM_NTASKS=2 SLURM_NNODES=1",
        "SLURM_PROCID=$r SLURM_STEP_NUM_TASKS=2 SLURM_STEP_TASKS_PER_NODE=2 SLURM_JOB_ID=$$"}) {
    SCOPED_TRACE(variables);
    const Outcome outcome =
        run_script(fmt::format("for r in 1 0; do {} tutti bench {} -t 2 --sizes 1K --json & done\n"
                               "wait -n && wait -n",
                               variables, kBriefly));
    expect_all_verified(outcome, 1);
    EXPECT_EQ(outcome.json()["devices"].items().size(), 4);
    EXPECT_EQ(count_processes(outcome.json()), 2);
  }
}

TEST(Bench, StartsItsOwnRanksInABatchScript) {
  const Outcome outcome = run_script(fmt::format(
      "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_TASK_PID=$$ tutti bench {} --sizes 1K --json",
      kBriefly));
  expect_all_verified(outcome, 1);
  EXPECT_EQ(outcome.json()["devices"].items().size(), 2);
}

TEST(Bench, ShiftsBuffersAndExplainsTheFlagsThatItLacks) {
  expect_all_verified(
      run_script(fmt::format("tutti bench all {} -d half -u 3 -x 0 --sizes 8K --json", kBriefly)),
      9);
  EXPECT_THAT(run_script("tutti bench -D 1").errors, HasSubstr("the device API is not offered"));
  EXPECT_THAT(run_script("tutti bench --nosuch 1 -Q").errors, HasSubstr("argument '--nosuch'"));
}

TEST(Bench, NamesALaunchedRankThatIsAbsentOrDiffers) {
  const std::string world = "export WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 MASTER_PORT=$$\n";
  EXPECT_THAT(run_script(world + "RANK=0 tutti bench -T 200ms").errors,
              HasSubstr("rank 1 did not arrive"));
  EXPECT_THAT(run_script(world + "RANK=1 tutti bench -e 1K & RANK=0 tutti bench; wait").errors,
              HasSubstr("rank 1 was given other options"));
}

// `rank N OPTION...` starts one of two processes, which meet over TCP at $host:$port.
Outcome run_across_hosts(const char* host, const std::string& script) {
  const int port = Socket::listen_on({false, {127, 0, 0, 1}, 0}).own_address().value().port;
  return run_script(fmt::format(R"(
    export WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 XDG_CONFIG_HOME=$PWD; host={} port={}
    rank() {{ RANK=$1 tutti bench {} --sizes 1K --json --rendezvous $host:$port "${{@:2}}"; }}
    await_listener() {{ until (: <>/dev/tcp/127.0.0.1/$port) 2>/dev/null; do sleep 0.02; done; }}
    {})",
                                host, port, kBriefly, script));
}

TEST(Bench, TurnsAwayAnotherSecretAndGoesOnWaiting) {
  const Outcome outcome = run_across_hosts("127.0.0.1", R"(
    rank 0 & await_listener
    TUTTI_SECRET=barley rank 1 -d half && exit 9
    rank 1 && wait $!)");
  expect_all_verified(outcome, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("the secret was not accepted; set TUTTI_SECRET"));
}

TEST(Bench, TakesTheSecretFromAConfigurationFile) {
  expect_all_verified(run_across_hosts("127.0.0.1", R"(
    echo TUTTI_SECRET=sesame >nccl.conf
    NCCL_CONF_FILE=nccl.conf rank 0 & TUTTI_SECRET=sesame rank 1 && wait $!)"),
                      1);
}

TEST(Bench, IsNotHeldUpBySilentConnections) {
  expect_all_verified(run_across_hosts("127.0.0.1", R"(
    rank 0 & await_listener
    for i in {1..20}; do exec {idle}<>/dev/tcp/127.0.0.1/$port; done
    rank 1 && wait $!)"),
                      1);
}

TEST(Bench, ListensOnlyOnTheChosenInterfaces) {
  // The resolver reads 127.1 as 127.0.0.1, but to the command it is a name.
  const Outcome outcome = run_across_hosts("127.1", R"(
    rank 0 & await_listener
    (: <>/dev/tcp/127.0.0.2/$port) 2>/dev/null && echo "another address answers" >&2
    rank 1 && wait $!)");
  expect_all_verified(outcome, 1);
  EXPECT_EQ(outcome.errors, "");
}

TEST(CompareMpi, VerifiesAndComparesEveryCollective) {
  if (IS_SANITIZED) GTEST_SKIP() << "MPI is not built with the sanitizer";
  if (run_script("command -v mpicc mpirun && command -v python3").status != 0) {
    GTEST_SKIP() << "needs mpicc and python3 on PATH";
  }
  const Outcome outcome = run_script(fmt::format(
      "$SOURCE/bench/compare-mpi --tutti $(command -v tutti) --setup 3 --collective all --rounds 1 "
      "--sizes 24,96K --json -- --placement both {}",
      kBriefly));
  ASSERT_EQ(outcome.status, 0) << outcome.errors;
  const Json json = outcome.json();
  ASSERT_EQ(json["tables"].items().size(), 18);
  const Json& row = json["tables"].items()[0]["rows"].items().at(1);
  EXPECT_DOUBLE_EQ(row["ratio"].number().value(),
                   row["times"][row["fastest_mpi"].text().value()].number().value() /
                       row["times"]["tutti"].number().value());
}

}  // namespace
}  // namespace tutti::cli

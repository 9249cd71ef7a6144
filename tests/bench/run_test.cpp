// `tutti run` as users run it.
#include <gmock/gmock.h>

#include <csignal>

#include "shell.h"

namespace tutti::cli {
namespace {

class TuttiRun : public testing::Test {
 protected:
  void SetUp() override {
    if (IS_SANITIZED) GTEST_SKIP() << "a sanitized library cannot be preloaded into a shell";
  }
};

TEST_F(TuttiRun, PreloadsTheLibraryAndPassesEverythingOn) {
  const Outcome outcome = run_script(R"(echo typed | tutti run sh -c '
      grep -qF libnccl.so.2 /proc/$$/maps && cat && printf "%s|" "$@"; exit 7' - -n --json '[a,b]' -- '')");
  EXPECT_EQ(outcome.status, 7);
  EXPECT_EQ(outcome.output, "typed\n-n|--json|[a,b]|--||");
  EXPECT_THAT(outcome.errors, testing::HasSubstr("sh never called Tutti"));
}

TEST_F(TuttiRun, PreloadsAnotherLibraryFromAnAwkwardPath) {
  const Outcome outcome = run_script(R"(cp "`tutti run printenv LD_PRELOAD`" 'my lib:1.so'
      tutti run --library 'my lib:1.so' sh -c 'cd /; grep -qF "my lib:1.so" /proc/self/maps')");
  EXPECT_EQ(outcome.status, 0) << outcome.errors;
}

TEST_F(TuttiRun, SaysHowToStartWhatItCannot) {
  const std::pair<const char*, const char*> cases[] = {
      {"train.py", "; name its interpreter, as in `python train.py`"},
      {"absent.py", "; check its path, and name its interpreter, as in `python absent.py`"},
      {"./plain", "make it executable"},
      {"local-job", "write ./local-job"},
      {"./local-job", "its interpreter is installed"},
      {"absent", "on PATH"}};
  for (const auto& [program, advice] : cases) {
    const Outcome outcome = run_script(
        "touch train.py plain; echo '#!/absent' >local-job; chmod +x local-job; tutti run " +
        std::string(program));
    EXPECT_EQ(outcome.status, 2) << program;
    EXPECT_THAT(outcome.errors, testing::HasSubstr(advice));
  }
}

TEST_F(TuttiRun, GivesEachRankItsVariablesAndLabelsWholeLines) {
  const Outcome outcome = run_script(R"(tutti run -n 2 sh -c '
      printf "$RANK $LOCAL_RANK "; sleep 0.05; echo $WORLD_SIZE $MASTER_ADDR $((MASTER_PORT > 0))
      printf unfinished >&2' | sort)");
  EXPECT_EQ(outcome.output, "[0] 0 0 2 127.0.0.1 1\n[1] 1 1 2 127.0.0.1 1\n");
  EXPECT_THAT(outcome.errors, testing::HasSubstr("[1] unfinished\n"));
}

TEST_F(TuttiRun, StartsRanksThatCallTheLibrary) {
  const Outcome outcome = run_script("tutti run -n 3 tutti bench --sizes 8 -n 1");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.output, testing::HasSubstr("[0] #  Rank  2 "));
  EXPECT_EQ(outcome.errors, "");
}

// In the next tests every process holds descriptor 3, a pipe, so the script waits for any orphan.
TEST_F(TuttiRun, NamesTheFirstFailureAndLeavesNoOrphan) {
  const Outcome outcome = run_script(R"(set -o pipefail
      tutti run --json -n 3 sh -c 'setsid sleep 600 & [ $RANK = 1 ] && exit 5; wait' 3>&1 | cat)");
  EXPECT_EQ(outcome.status, 5);
  EXPECT_THAT(outcome.errors, testing::HasSubstr("rank 1 failed first: it exited with status 5"));
  EXPECT_EQ(outcome.json()["first_failed_rank"].number(), 1);
  EXPECT_EQ(outcome.json()["exit_statuses"].items().at(2).number(), 128 + SIGTERM);
}

TEST_F(TuttiRun, ForwardsSignals) {
  const Outcome outcome = run_script(R"(mkfifo lines
      tutti run -n 2 sh -c 'trap "echo saved; exit" TERM; sleep 600 & echo up; wait' >lines 3>&1 &
      { read -r line; read -r line; kill -TERM $!; sort; } <lines)");
  EXPECT_EQ(outcome.output, "[0] saved\n[1] saved\n");
}

TEST_F(TuttiRun, LeavesNoOrphanWhenKilled) {
  const Outcome outcome = run_script(R"(mkfifo lines
      tutti run -n 2 sh -c 'sleep 600 & echo up; wait' >lines 3>&1 &
      { read -r line; read -r line; kill -KILL $!; cat; } <lines)");
  EXPECT_EQ(outcome.status, 0);
}

TEST_F(TuttiRun, EndsWhenItsReaderLeaves) {
  EXPECT_EQ(run_script("tutti run -n 1 yes | head -n 1").output, "[0] y\n");
}

}  // namespace
}  // namespace tutti::cli

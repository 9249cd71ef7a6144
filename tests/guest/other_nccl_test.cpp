// A program that opens another libnccl by its path.
#include "guest/job.h"

namespace tutti::guest {
namespace {

// `launcher` is a line of shell that runs its arguments, in the folder of the programs.
std::string open_by_path_under(const char* launcher) {
  Job job({0}, [&](Rank& /*rank*/) {
    ASSERT_EQ(chdir(test::folder_of_program().c_str()), 0);
    execlp("sh", "sh", "-c", launcher, "sh", "./open_by_path", OTHER_NCCL, nullptr);
  });
  job.expect_success();
  return job.output();
}

TEST(OtherNccl, WorksAlone) { EXPECT_EQ(open_by_path_under(R"("$@")"), "summed on the other\n"); }

TEST(OtherNccl, KeepsItsOwnCallsWhereTuttiIsPreloaded) {
  EXPECT_EQ(open_by_path_under(R"(LD_PRELOAD=../lib/libnccl.so.2 "$@")"), "summed on the other\n");
}

TEST(OtherNccl, WorksUnderTuttiRunWhichSaysThatTuttiWasNotUsed) {
  EXPECT_THAT(open_by_path_under(R"(./tutti run "$@")"),
              testing::AllOf(HasSubstr("summed on the other\n"), HasSubstr("never called Tutti")));
}

}  // namespace
}  // namespace tutti::guest

// A program that opens another libnccl by its path.
#include <gnu/libc-version.h>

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

TEST(OtherNccl, IsReplacedUnderTuttiRun) {
  if (strverscmp(gnu_get_libc_version(), "2.35") < 0) GTEST_SKIP() << "needs glibc 2.35";
  EXPECT_EQ(open_by_path_under(R"(./tutti run "$@")"), "summed on Tutti\n");
}

TEST(OtherNccl, StaysWhereItIsTheOneToPreload) {
  EXPECT_THAT(open_by_path_under(R"(./tutti run env LD_PRELOAD="$2" "$@")"),
              HasSubstr("summed on the other\n"));
}

}  // namespace
}  // namespace tutti::guest

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <unistd.h>

#include "hosts/cluster.h"
#include "hosts/trial.h"

namespace tutti::test {

TRIAL(F10_SmallAndThenFullDevShm) {
  constexpr off_t kDockersDefault = 64 << 20;
  if (!enter_own_namespaces(CLONE_NEWNS) ||
      mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
      mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") != 0) {
    GTEST_SKIP() << "This user may not mount a /dev/shm of its own.";
  }
  // The ranks' buffers together are larger than /dev/shm.
  const size_t count = bulk((options().full ? 256 : 10) * kMiB) / sizeof(int64_t);
  const Body sum = [&](Worker& worker) {
    verify(worker.everyone(), {{.type = ncclInt64, .count = count, .in_place = true}});
    EXPECT_EQ(worker.board().log_of_round(), "") << "nothing calls for a slower transport";
  };
  run_world({.kind = kind, .processes = 8}, sum);

  const int filler = open("/dev/shm/filler", O_CREAT | O_WRONLY | O_CLOEXEC, 0600);
  ASSERT_EQ(posix_fallocate(filler, 0, kDockersDefault), 0);
  ASSERT_EQ(posix_fallocate(filler, kDockersDefault, 1), ENOSPC);
  run_world({.kind = kind, .processes = 8}, sum);
  close(filler);
  umount("/dev/shm");
}

}  // namespace tutti::test

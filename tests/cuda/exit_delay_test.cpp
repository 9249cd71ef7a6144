#include "cuda/proxy/exit_delay.h"

#include <gtest/gtest.h>

#include <thread>

namespace tutti::cuda {
namespace {

void exit_before_a_late_release() {
  static auto& delay = *new ExitDelay;
  delay.hold();
  delay.hold();
  std::thread([] {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    std::fputs("sent", stderr);
    delay.release();
  }).detach();
  std::exit(0);
}

TEST(ExitDelayDeathTest, HoldsTheExitUntilItIsReleased) {
  EXPECT_EXIT(exit_before_a_late_release(), testing::ExitedWithCode(0), "sent");
}

}  // namespace
}  // namespace tutti::cuda

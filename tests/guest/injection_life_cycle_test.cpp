// The same failures, in one process that holds all ranks and takes them through the rarer ways to
// make and end a communicator, with the log and dumps on.
#include <filesystem>
#include <span>

#include "guest/job.h"
#include "guest/sweep.h"

namespace tutti::guest {
namespace {

// It allocates nothing itself.
class LifeCycle {
 public:
  // Stops at the first error.
  bool run() {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    const ncclResult_t started =
        tuttiCommInitAll(first_.data(), 3, nullptr, tuttiKindHost, &config);
    return (started == ncclSuccess || started == ncclInProgress) && settle(first_) && sum(first_) &&
           for_all(first_, [&](int rank) { ncclCommSuspend(first_[rank], NCCL_SUSPEND_MEM); }) &&
           for_all(first_, [&](int rank) { ncclCommResume(first_[rank]); }) && shrink() &&
           sum(shrunk_) && grow() && sum(grown_) &&
           for_all(grown_, [&](int rank) { ncclCommFinalize(grown_[rank]); }) &&
           ncclCommRevoke(shrunk_[0], NCCL_REVOKE_DEFAULT) == ncclSuccess;
  }

  bool abort_all() {
    bool has_worked = true;
    for (const Comms& comms : {Comms(first_), Comms(shrunk_), Comms(grown_)}) {
      for (ncclComm_t& comm : comms) {
        // A handle that was shown early is taken back if its call fails.
        const ncclResult_t result = ncclCommAbort(__atomic_load_n(&comm, __ATOMIC_ACQUIRE));
        has_worked = has_worked && (result == ncclSuccess || result == ncclInvalidArgument);
      }
    }
    return has_worked;
  }

  bool was_right() const { return was_right_; }

 private:
  using Comms = std::span<ncclComm_t>;

  static bool settle(Comms comms) {
    for (size_t ready = 0; ready < comms.size(); usleep(500)) {
      ready = 0;
      for (ncclComm_t comm : comms) {
        ncclResult_t state = ncclSuccess;
        if (ncclCommGetAsyncError(comm, &state) != ncclSuccess) return false;
        if (state != ncclSuccess && state != ncclInProgress) return false;
        ready += size_t(state == ncclSuccess);
      }
    }
    return true;
  }

  // The group's end repeats any refusal.
  static bool for_all(Comms comms, const auto& call) {
    if (ncclGroupStart() != ncclSuccess) return false;
    for (int rank = 0; rank < std::ssize(comms); ++rank) call(rank);
    const ncclResult_t result = ncclGroupEnd();
    return (result == ncclSuccess || result == ncclInProgress) && settle(comms);
  }

  bool sum(Comms comms) {
    std::array<int, 3> values{1, 1, 1};
    const bool has_worked = for_all(comms, [&](int rank) {
      ncclAllReduce(&values[rank], &values[rank], 1, ncclInt32, ncclSum, comms[rank], nullptr);
    });
    was_right_ = was_right_ && (!has_worked ||
                                std::ranges::count(values, std::ssize(comms)) == std::ssize(comms));
    return has_worked;
  }

  bool shrink() {
    std::array<int, 3> failed{};
    int count = 0;
    if (ncclCommAbort(std::exchange(first_[2], nullptr)) != ncclSuccess ||
        tuttiCommGetFailedRanks(first_[0], failed.data(), failed.size(), &count) != ncclSuccess) {
      return false;
    }
    was_right_ = was_right_ && count == 1 && failed[0] == 2;
    return for_all(Comms(first_).first(2), [&](int rank) {
      ncclCommShrink(first_[rank], failed.data(), count, &shrunk_[rank], nullptr,
                     NCCL_SHRINK_ABORT);
    });
  }

  bool grow() {
    ncclUniqueId id;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    return ncclCommGetUniqueId(shrunk_[0], &id) == ncclSuccess && for_all(grown_, [&](int rank) {
             const bool is_new = rank == 2;
             ncclCommGrow(is_new ? nullptr : shrunk_[rank], 3, &id, is_new ? rank : -1,
                          &grown_[rank], &config);
           });
  }

  std::array<ncclComm_t, 3> first_{};
  std::array<ncclComm_t, 2> shrunk_{};
  std::array<ncclComm_t, 3> grown_{};
  bool was_right_ = true;
};

TEST(Injection, IntoAProcessThatHoldsAllRanks) {
  std::string dumps = testing::TempDir() + "tutti-dumps-XXXXXX";
  ASSERT_NE(mkdtemp(dumps.data()), nullptr);
  sweep([&](Injection& injection) {
    Job job({0}, [&](Rank& /*rank*/) {
      setenv("NCCL_DEBUG", "INFO", 1);
      setenv("NCCL_DEBUG_FILE", "/dev/null", 1);
      setenv("TUTTI_DUMP_DIR", dumps.c_str(), 1);
      LifeCycle program;
      inject(&injection);
      const bool has_worked = program.run();
      const bool is_clean = program.abort_all();
      inject(nullptr);
      EXPECT_TRUE(has_worked || injection.has_struck) << tuttiGetThreadError(nullptr);
      EXPECT_TRUE(is_clean) << tuttiGetThreadError(nullptr);
      EXPECT_TRUE(program.was_right());
    });
    EXPECT_EQ(job.wait(), "") << describe(injection) << job.output();
  });
  std::filesystem::remove_all(dumps);
}

}  // namespace
}  // namespace tutti::guest

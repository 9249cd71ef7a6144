// The memory through which a supervisor starts a run, and its ranks say how they fared.
#pragma once

#include "chaos/plan.h"
#include "support/board.h"

namespace tutti::test::chaos {

// A complaint's place is the index of a team, or this.
inline constexpr int kInSplit = -1;

struct Complaint {
  int place;
  ncclResult_t code;
  std::array<char, 700> message;
};

struct RankRecord {
  std::atomic<bool> done{false};
  double error_time = 0;
  int complaint_count = 0;
  std::array<Complaint, 3> complaints{};
  std::array<char, 500> wrong_result{};
};

// Made anew for each run.
struct Records {
  ncclUniqueId id{};
  std::atomic<int> arrivals{0};
  std::atomic<double> mishap_time{0};
  std::array<RankRecord, kMaxRanks> ranks;
};

struct ProcessRecord {
  std::atomic<bool> busy{false};
  std::atomic<bool> spent{false};       // It should not serve another run.
  std::atomic<bool> has_spoken{false};  // In this run, it has sent a byte through a socket.
  std::array<char, 500> leak{};
};

struct Ledger {
  Board board;  // A seat per rank, the expected images, and the log.
  uint64_t seed = 0;
  Records run;
  std::array<ProcessRecord, kMaxRanks> processes;
};

}  // namespace tutti::test::chaos

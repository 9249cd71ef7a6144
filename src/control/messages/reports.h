// What a process says about itself: to a rank that waits, to `tutti status`, and in a dump.
#pragma once

#include "control/messages/identity.h"
#include "control/messages/rank_state.h"

namespace tutti {

enum class Detail {
  Outline,  // Only which ranks the process holds.
  Host,     // All that the host knows, but for recent calls.
  Process,  // The process's ranks, and a bounded number of others that may not speak for
            // themselves.
};

struct WaitReport {
  static constexpr size_t kMaxAbsentListed = 8;

  CallRecord call;
  uint32_t milliseconds = 0;
  int absent_count = 0;
  std::vector<int> absent;  // The first few.
};

// A wait of a rank's process outside the rank's communicator.
struct Distraction {
  std::string text;  // "Split for rank 2".
  std::vector<uint64_t> awaited_processes;
};

struct RankReport {
  // A process whose control thread has missed this many milliseconds is taken to be stopped.
  static constexpr uint32_t kStoppedAfter = 400;

  bool stopped() const noexcept { return !standing.gone() && silent_milliseconds >= kStoppedAfter; }

  int rank = 0;
  Member member{};
  Standing standing;
  Tally tally;
  // It was read from the rank's journal. Otherwise it is what another host last heard, and the
  // members below are empty.
  bool first_hand = false;
  uint32_t silent_milliseconds = 0;
  std::vector<CallRecord> calls;  // The oldest first, where they were asked for.
  std::optional<WaitReport> wait;
  std::optional<Distraction> distraction;
};

// A communicator as one host sees it.
struct CommunicatorReport {
  uint64_t id = 0;
  int size = 0;
  bool counts_replays = false;  // So that the ranks' counts of collectives can be compared.
  std::optional<Fault> fault;
  std::vector<RankReport> ranks;
};

// A rank in init, Split, Shrink or Grow.
struct FoundingReport {
  uint64_t meeting = 0;  // Equal for those who meet.
  uint64_t parent = 0;   // The communicator whose ranks these are, if any.
  std::string purpose;
  int rank = 0;
  int size = 0;
  uint32_t milliseconds = 0;
  int absent_count = 0;
  std::vector<int> absent;
  std::string silent_host;  // The process where they meet, if it does not answer.
};

struct ProcessReport {
  Member process{};
  uint64_t unix_milliseconds = 0;
  std::vector<CommunicatorReport> communicators;
  std::vector<FoundingReport> foundings;
};

}  // namespace tutti

// The memory that a communicator's ranks on one host share. It has no locks, and every update
// takes effect in one atomic step, so a writer may be killed at any point.
#pragma once

#include "control/health/journal.h"
#include "control/messages/call_chain.h"
#include "control/messages/roster.h"
#include "control/process/lifeline.h"
#include "transport/shared_memory.h"

namespace tutti {

class HostBlock {
 public:
  // Survivors can agree on the failed ranks this many times over.
  static constexpr int kVerdictEpochs = 16;

  // One for each rank of this host. The lowest rank of a site holds the part from the lifeline on
  // for it.
  struct alignas(128) Slot {
    int rank;
    std::atomic<uint32_t> leader;  // The place of its site's lowest rank.
    Journal journal;
    alignas(128) Lifeline lifeline;
    std::atomic<int> exit_code_plus_one;
    std::atomic<Moment> last_tick;
    SharedDistraction distraction;
    struct {
      ncclResult_t code;
      int culprit;
      std::array<char, 1000> text;
    } alarm;
    std::atomic<bool> has_unsent_notes;  // Each rank's own.
  };

  static Fd create(int size, const std::vector<int>& host_ranks);
  // Throws if the memory holds no block of this version.
  explicit HostBlock(const Fd& memory);

  std::span<Slot> slots() const noexcept { return slots_; }
  // Null for a rank of another host.
  Slot* slot_of(int rank) const noexcept;
  CallChain& chain_of(const Slot& slot) const noexcept {
    return chains_[size_t(&slot - slots_.data())];
  }
  // With up to `recent_calls` from its journal.
  RankReport report_on(const Roster& roster, int rank, size_t recent_calls) const;

  // Changes whenever the fault, a standing, a verdict or the count of stalls does.
  uint64_t news() const noexcept { return header_->news; }
  // The same, but for ranks that leave by choice.
  uint64_t urgent_news() const noexcept { return header_->urgent_news; }

  const std::atomic<uint32_t>& failure_word() const noexcept { return header_->first_alarm; }
  bool failed() const noexcept { return failure_word().load(std::memory_order_acquire) != 0; }
  std::optional<Fault> fault() const;
  // False if another came first. Calls for one slot must not overlap.
  bool publish(Slot& own, const Fault& fault) noexcept;

  Standing standing(int rank) const noexcept;
  // A standing only moves on, and a final one stays.
  void advance_standing(int rank, Standing next) noexcept;
  // For a departure seen at first hand, which is nobody's fault if the communicator had failed.
  void note_departure(int rank, Standing next) noexcept;

  // For a rank of another host, the last that was heard.
  Tally tally(int rank) const noexcept;
  // Call it before advance_standing(), so that whoever sees a departure sees the final tally.
  void note_tally(int rank, const Tally& tally) noexcept;

  std::optional<std::vector<int>> verdict(int epoch) const;
  // Has no effect on an epoch that has its verdict. Earlier verdicts' ranks are included.
  void settle_verdict(int epoch, const std::vector<int>& ranks) noexcept;

  uint64_t stalls() const noexcept { return header_->stalls; }
  void note_stalls(uint64_t count) noexcept;
  // True for the one rank that should now report a stall behind `rank`. The pauses double.
  bool claim_stall_report(int rank, Moment waiting_since, double first_pause_seconds) noexcept;
  Moment next_stall_report(int rank, Moment waiting_since,
                           double first_pause_seconds) const noexcept;

 private:
  struct alignas(128) Header {
    uint64_t magic;
    uint32_t size;
    uint32_t slots;
    std::atomic<uint32_t> first_alarm;  // The index of its slot, plus one.
    alignas(128) std::atomic<uint64_t> news;
    std::atomic<uint64_t> urgent_news;
    std::atomic<uint64_t> stalls;
    std::array<std::atomic<uint32_t>, kVerdictEpochs> verdict_lengths;
  };

  // One for each rank of any host.
  struct RankRecord {
    std::atomic<uint32_t> standing;
    std::atomic<uint32_t> failed_rank_plus_one;  // A log that verdicts are prefixes of.
    std::atomic<Moment> reported_at;
    std::atomic<uint32_t> reports;
    std::atomic<uint64_t> calls;
    std::atomic<uint64_t> collectives;
    std::atomic<uint64_t> receivers;
    SharedCallRecord last_call;
  };

  void count_news(bool is_urgent) noexcept;
  static size_t bytes_for(size_t size, size_t slots) noexcept;

  Mapping mapping_;
  Header* header_ = nullptr;
  std::span<Slot> slots_;
  std::span<RankRecord> ranks_;
  std::span<CallChain> chains_;
};

// The standing that follows from the end of a process, given what is known of its status.
Standing standing_after_exit(std::optional<int> wait_status) noexcept;

// Added to the exit code that a process announces, if a call of one of its ranks is unfinished.
// With a code of 0 it is also the wait status of their standing.
inline constexpr int kExitsInMidCall = 0x100;
// The same, for notes that were posted and never sent. Any rank that leaves by choice can have it.
inline constexpr int kLeavesNotesUnsent = 0x200;
Standing standing_after_announced_exit(int code) noexcept;

}  // namespace tutti

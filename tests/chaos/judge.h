// Decides whether a run kept Tutti's promise.
#pragma once

#include <sys/types.h>

#include "chaos/ledger.h"

namespace tutti::test::chaos {

enum class Verdict {
  Finished,  // No rank needed the culprit any more, or it came back.
  Blamed,
  Stalled,
  StalledOnNewcomer,
  Hang,  // This and the rest are failures.
  WrongResult,
  WrongCulprit,
  FalseAlarm,
  Leak,
  Crash,
};
inline constexpr std::array kVerdictNames{
    "correct results on all survivors",
    "errors that name the culprit",
    "stall reports that name a rank that lives and never joined",
    "stall reports that name a rank killed before its process had sent a byte",
    "hangs",
    "wrong results",
    "wrong culprits",
    "false alarms",
    "leaks",
    "crashes"};

struct Ruling {
  Verdict verdict;
  std::string reason = {};
  double seconds_to_error = -1;  // Until the last survivor had it.
};

class Judge {
 public:
  // `pids` has an entry per process.
  Judge(const Plan& plan, const Ledger& ledger, std::vector<pid_t> pids)
      : plan_(plan), ledger_(ledger), pids_(std::move(pids)) {}

  bool stall_report_names_culprit(bool in_init_only) const;
  // Once every process has finished or died.
  Ruling rule() const;

 private:
  // Where a message introduces a rank of the world.
  struct Mention {
    size_t start = std::string::npos;
    int rank = -1;
  };

  const RankRecord& record_of(int rank) const { return ledger_.run.ranks[rank]; }
  bool is_witness(int rank) const;
  bool is_justified(const Complaint& complaint) const;
  bool gave_up_for_another_reason(int rank, int place) const;
  Mention first_mention_in(const std::string& message, const Team& team) const;

  const Plan& plan_;
  const Ledger& ledger_;
  std::vector<pid_t> pids_;
};

}  // namespace tutti::test::chaos

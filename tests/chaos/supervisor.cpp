#include "chaos/supervisor.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "chaos/process.h"
#include "support/system.h"

namespace tutti::test::chaos {

Supervisor::Supervisor(const Setting& setting)
    : setting_(setting), ledger_(*new (map_shared(sizeof(Ledger))) Ledger) {
  ledger_.board.model = static_cast<std::byte*>(map_shared(kMaxRanks * kMaxImageBytes));
  ledger_.board.log_fd = memfd_create("output of the ranks", 0);
  fcntl(ledger_.board.log_fd, F_SETFL, O_APPEND);
}

Supervisor::~Supervisor() {
  for (int process = 0; process < kMaxRanks; ++process) end_process(process);
}

Ruling Supervisor::run(const Plan& plan) {
  start(plan);
  std::atomic<bool> is_over = false;
  std::thread weather([&] { blow(plan.weather, is_over); });
  Ruling ruling = watch(plan);
  is_over = true;
  weather.join();
  for (int process = 0; process < plan.processes(); ++process) {
    const ProcessRecord& record = ledger_.processes[process];
    if (record.busy || record.spent) end_process(process);
  }
  return ruling;
}

void Supervisor::start(const Plan& plan) {
  Board& board = ledger_.board;
  const Model& model = *plan.model;
  for (int rank = 0; rank < plan.ranks(); ++rank) {
    model.fill(rank, plan.seed, board.model + rank * model.image_bytes());
    store_text(board.seats[rank].activity, "starting");
  }
  for (size_t index = 0; index < model.operations().size(); ++index)
    model.apply(index, board.model);
  board.halted = false;
  board.report_count = 0;
  board.log_start += board.log_of_round().size();
  ledger_.seed = plan.seed;
  new (&ledger_.run) Records;
  stop_ended_ = false;

  for (int process = 0; process < plan.processes(); ++process) {
    ProcessRecord& record = ledger_.processes[process];
    record.spent = false;
    record.has_spoken = false;
    record.leak = {};
    record.busy = true;
    if (children_[process] != 0) continue;
    const pid_t child = fork();
    if (child == 0) serve(setting_, ledger_, process);
    if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
    children_[process] = child;
  }
  pids_of_run_.assign(children_.begin(), children_.begin() + plan.processes());
  board.round_bell.ring();
}

Ruling Supervisor::watch(const Plan& plan) {
  const Judge judge(plan, ledger_, pids_of_run_);
  const double patience = with_slack(setting_.kind == tuttiKindDevice || setting_.calm ? 6 : 3);
  uint64_t steps_seen = 0;
  double progress_time = now_seconds();
  for (;; sleep_seconds(0.004)) {
    if (const auto ruling = reap(plan)) return *ruling;
    if (ledger_.board.halted) return {Verdict::Crash, ledger_.board.reports[0].data()};
    bool all_done = true;
    for (int process = 0; process < plan.processes(); ++process) {
      all_done &= children_[process] == 0 || !ledger_.processes[process].busy;
    }
    if (all_done) return judge.rule();
    end_stop_if_noticed(plan, judge);

    uint64_t steps = stop_ended_ ? 1 : 0;
    for (const Seat& seat : ledger_.board.seats) steps += seat.steps;
    if (std::exchange(steps_seen, steps) != steps) progress_time = now_seconds();
    const double quiet = now_seconds() - progress_time;
    if (quiet > patience / 8) {
      if (const auto verdict = excuse_stall(plan, judge)) return {*verdict};
    }
    if (quiet > patience) return {Verdict::Hang, fmt::format("no progress for {} s", patience)};
  }
}

// A stall report is the end of a run only if the culprit is missing from init, and either lives or
// died before any byte of its process, a unique id included, could tell it from a late rank.
std::optional<Verdict> Supervisor::excuse_stall(const Plan& plan, const Judge& judge) const {
  if (plan.fatal_stage != 0 || ledger_.run.mishap_time == 0 ||
      plan.mishap == Mishap::StopThenResume || !judge.stall_report_names_culprit(true)) {
    return std::nullopt;
  }
  const int process = plan.process_of[plan.culprit];
  if (plan.mishap == Mishap::Destroy) return Verdict::Stalled;
  const bool is_known =
      ledger_.processes[process].has_spoken || process == plan.process_of[plan.id_maker];
  if (is_known) return std::nullopt;
  return children_[process] != 0 ? Verdict::Stalled : Verdict::StalledOnNewcomer;
}

std::optional<Ruling> Supervisor::reap(const Plan& plan) {
  for (int process = 0; process < plan.processes(); ++process) {
    int status = 0;
    if (children_[process] == 0 || waitpid(children_[process], &status, WNOHANG) <= 0) continue;
    children_[process] = 0;
    const bool killed = (plan.mishap == Mishap::Kill || plan.mishap == Mishap::StopThenKill) &&
                        WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    const bool as_planned = killed || (plan.mishap == Mishap::Exit && status == 0);
    if (as_planned && process == plan.process_of[plan.culprit]) continue;
    return Ruling{Verdict::Crash, fmt::format("process {} {}", process, describe_exit(status))};
  }
  return std::nullopt;
}

void Supervisor::end_stop_if_noticed(const Plan& plan, const Judge& judge) {
  if (plan.mishap != Mishap::StopThenResume && plan.mishap != Mishap::StopThenKill) return;
  const pid_t stopped = pids_of_run_[plan.process_of[plan.culprit]];
  if (stop_ended_ || ledger_.run.mishap_time == 0 || state_of(stopped) != 'T') return;
  bool others_wait = false;
  for (int rank = 0; rank < plan.ranks(); ++rank) {
    others_wait |= !plan.is_guilty(rank) && !ledger_.run.ranks[rank].done;
  }
  // A rank that leaves gives a broken connection some seconds to mend, and reports no stall for
  // that.
  const bool may_be_mending = !plan.weather.empty() && now_seconds() - ledger_.run.mishap_time > 5;
  if (others_wait && !may_be_mending && !judge.stall_report_names_culprit(false)) return;
  stop_ended_ = true;
  ledger_.run.mishap_time = now_seconds();
  kill(stopped, plan.mishap == Mishap::StopThenKill ? SIGKILL : SIGCONT);
}

void Supervisor::end_process(int process) {
  if (children_[process] == 0) return;
  kill(children_[process], SIGKILL);
  waitpid(std::exchange(children_[process], 0), nullptr, 0);
}

std::string Supervisor::account(const Plan& plan) const {
  std::string text;
  for (int rank = 0; rank < plan.ranks(); ++rank) {
    const RankRecord& record = ledger_.run.ranks[rank];
    text += fmt::format("  rank {} (pid {}): {}\n", rank, pids_of_run_[plan.process_of[rank]],
                        ledger_.board.seats[rank].activity.data());
    for (int i = 0; i < record.complaint_count; ++i) {
      const Complaint& complaint = record.complaints[i];
      text +=
          fmt::format("    after {:.3f} s, error {} in {}: {}\n",
                      record.error_time - ledger_.run.mishap_time, int(complaint.code),
                      complaint.place == kInSplit ? "the split"
                                                  : fmt::format("communicator {}", complaint.place),
                      complaint.message.data());
    }
  }
  for (const std::string& line : lines_of(ledger_.board.log_of_round()))
    text += "  | " + line + "\n";
  return text;
}

}  // namespace tutti::test::chaos

// A rank stays away for longer than a host may be silent, while its peers' data fills the sockets.
#include <csignal>
#include <thread>

#include "hosts/trial.h"

namespace tutti::test {
namespace {

void expect_only_a_stall(tuttiKind_t kind, bool stops) {
  constexpr int kAbsent = 3;
  const double away = options().full ? 30 : 4.5;
  Environment settings{{"TUTTI_TIMEOUT", ""}};
  if (!options().full)
    settings.insert(settings.end(),
                    {{"TUTTI_UNREACHABLE_AFTER", "2"}, {"TUTTI_STALL_REPORT", "0.5"}});
  run_world({.kind = kind, .processes = 4, .environment = settings, .hosts = {0, 1, 1, 2}},
            [&](Worker& worker) {
              const Operation sum{.type = ncclInt64,
                                  .count = bulk((options().full ? 8 : 2) * kMiB),
                                  .in_place = true};
              Run run(worker.everyone(), {{.count = 100'000}, sum, {.count = 1}});
              run.issue({0, 1});
              worker.first_rank().wait();
              std::thread side([&] {
                if (worker.drives(kAbsent) && stops) raise(SIGSTOP);
                if (!worker.drives(0) || !stops) return;
                wait_until_stopped(worker.pid_of(kAbsent));
                sleep_seconds(away);
                kill(worker.pid_of(kAbsent), SIGCONT);
              });
              if (worker.drives(kAbsent)) sleep_seconds(stops ? 0.002 : away);
              run.issue({1, 2});
              if (worker.drives(kAbsent)) side.join();
              // If the stop came too late for the large call, the others wait in this one.
              run.issue({2, 3});
              run.check();
              if (side.joinable()) side.join();
              wait_for_stall_report(worker, kAbsent);
              EXPECT_THAT(worker.board().log_of_round(),
                          testing::Not(testing::ContainsRegex("died|dead|unreachable")));
            });
}

}  // namespace

TRIAL(F6_SleepsBeyondTheUnreachableLimit) { expect_only_a_stall(kind, false); }
TRIAL(F6_StoppedBeyondTheUnreachableLimit) { expect_only_a_stall(kind, true); }

}  // namespace tutti::test

#include "status/stragglers.h"

#include <algorithm>

#include "common/units.h"
#include "control/messages/wording.h"
#include "status/figures.h"
#include "status/slow_links.h"

namespace tutti::cli::status {
namespace {

constexpr Nanoseconds kShortestWindow = kSecond / 2;
constexpr uint64_t kFewestCallsInPeriod = 2;
constexpr double kMostSpeedup = 1.5;

// The part of their time that the others must lose. Chance evens out over a longer window.
double least_loss(Nanoseconds window) { return window < 10 * kSecond ? 0.2 : 0.1; }

// A rank that the others wait for finds them there, and so spends the least time in its calls.
class LateRanks {
 public:
  LateRanks(const Job& job, const Communicator& communicator, size_t window)
      : job_(job), communicator_(communicator), window_(window) {}

  std::optional<Finding> find() const {
    const std::vector<int> ranks = ranks_at_work();
    if (ranks.size() < 2) return std::nullopt;
    std::vector<int> late = ranks;
    for (size_t part = 0; part < TimeWindow().size(); ++part) {
      const auto share = [&](int rank) { return share_in_calls(window_of(rank)[part]); };
      const int typical = median_by(ranks, share);
      const int latest = std::ranges::min(ranks, {}, share);
      const double least = share(latest);
      const double gap = share(typical) - least;
      uint64_t calls = window_of(typical)[part].calls;
      if (calls == 0)
        calls = window_of(latest)[part].calls;  // A full buffer may take long to drain.
      if (calls < kFewestCallsInPeriod || gap < least_loss(total_of(typical).length)) {
        return std::nullopt;
      }
      std::erase_if(late, [&](int rank) { return share(rank) > least + gap / 3; });
    }
    const auto share = [&](int rank) { return share_in_calls(total_of(rank)); };
    const int typical = median_by(ranks, share);
    // A proxy times whole calls, and sampling finds only the waits in them.
    double most_waiting = 0;
    for (const int rank : ranks)
      most_waiting = std::max(most_waiting, share(rank) * part_waiting(rank));
    std::erase_if(late, [&](int rank) {
      return is_timed(typical) && !is_timed(rank) &&
             (share(rank) > share(typical) / 3 ||
              most_waiting - share(rank) < least_loss(total_of(typical).length));
    });
    // One that is held up in another communicator only passes a delay on.
    std::erase_if(late, [&](int rank) {
      return share_elsewhere(rank) - share_elsewhere(typical) >= (share(typical) - share(rank)) / 2;
    });
    if (late.empty()) return std::nullopt;
    // One that is filling an empty buffer waits for nobody either, but is quicker than usual.
    const auto speedup = [&](int rank) { return speedup_of(rank); };
    const double steadiest = speedup(std::ranges::min(late, {}, speedup));
    std::erase_if(late, [&](int rank) { return speedup(rank) > kMostSpeedup * steadiest; });
    return describe(late, typical);
  }

 private:
  const TimeWindow& window_of(int rank) const {
    return communicator_.activity.at(rank).windows[window_];
  }
  Period total_of(int rank) const { return sum_of(window_of(rank)); }

  // Its rate of calls in this window, over that in the longest.
  double speedup_of(int rank) const {
    const Period now = total_of(rank);
    const Period usual = sum_of(communicator_.activity.at(rank).windows.back());
    if (now.calls == 0 || usual.calls == 0) return 1;
    return double(now.calls) / double(now.length) / (double(usual.calls) / double(usual.length));
  }

  bool is_timed(int rank) const {
    return std::ranges::any_of(communicator_.activity.at(rank).figures,
                               [](const CallFigures& each) { return each.moving.has_value(); });
  }

  // Of its time in calls since the start.
  double part_waiting(int rank) const {
    Nanoseconds waiting = 0, moving = 0;
    for (const CallFigures& each : communicator_.activity.at(rank).figures) {
      waiting += each.waiting;
      moving += each.moving.value_or(0);
    }
    return moving == 0 ? 1 : double(waiting) / double(waiting + moving);
  }

  std::vector<int> ranks_at_work() const {
    // Where ranks share a host, the CPU sees a graph's calls only while they wait.
    const bool may_replay = std::ranges::any_of(mean_figures(communicator_), [](const auto& each) {
      return !each.moving && each.waiting > 0 && !is_point_to_point(each.kind);
    });
    std::vector<int> ranks;
    for (const auto& [rank, activity] : communicator_.activity) {
      const bool keeps_calling = std::ranges::all_of(
          window_of(rank), [](const Period& part) { return part.calls > 0 || part.in_calls > 0; });
      if (total_of(rank).length >= kShortestWindow && (keeps_calling || may_replay)) {
        ranks.push_back(rank);
      }
    }
    return ranks;
  }

  // With several ranks in a process, it is unknown which of them share a thread.
  double share_elsewhere(int rank) const {
    const uint64_t process = communicator_.report_on(rank).member.process_key;
    const auto found = job_.seats.find(process);
    if (found == job_.seats.end()) return 0;
    Nanoseconds elsewhere = 0;
    for (const auto& [index, own_rank] : found->second) {
      const Communicator& other = job_.communicators[index];
      if (other.id != communicator_.id) {
        elsewhere += sum_of(other.activity.at(own_rank).windows[window_]).in_calls;
      } else if (own_rank != rank) {
        return 0;
      }
    }
    return double(elsewhere) / double(total_of(rank).length);
  }

  Finding describe(const std::vector<int>& late, int typical) const {
    Period others = total_of(typical);
    if (others.calls == 0) others.calls = total_of(late.front()).calls;  // It is in one long wait.
    const double own = share_in_calls(total_of(late.front()));
    const Delay delay = delay_of("late", share_in_calls(others) - own, others);
    Finding finding{"straggler", false, communicator_.id, "", {}, {}, delay};
    finding.text = fmt::format("the others wait for {}, which {} late, {}", list_ranks(late),
                               late.size() == 1 ? "comes" : "come", describe_delay(delay));
    const double step = to_seconds(others.length) / double(others.calls);
    finding.details.push_back(fmt::format("rank {} takes {} between calls, and the others {}",
                                          late.front(), format_time((1 - own) * step),
                                          format_time((1 - share_in_calls(others)) * step)));
    for (const int rank : late) {
      finding.suspects.push_back({communicator_.id, rank, communicator_.report_on(rank).member});
    }
    return finding;
  }

  const Job& job_;
  const Communicator& communicator_;
  const size_t window_;
};

std::optional<Finding> find_late_ranks(const Job& job, const Communicator& communicator) {
  std::optional<Finding> found;
  for (size_t window = 0; window < kWindowSeconds.size() && !found; ++window) {
    found = LateRanks(job, communicator, window).find();
  }
  return found;
}

}  // namespace

std::vector<Finding> find_stragglers(const Job& job) {
  std::vector<Finding> findings;
  const auto search = [&](auto find) {
    for (const Communicator& each : job.communicators) {
      if (each.fault || each.activity.size() != size_t(each.size)) continue;
      if (std::optional<Finding> found = find(each)) findings.push_back(std::move(*found));
    }
  };
  search([&](const Communicator& each) { return find_late_ranks(job, each); });
  // A late receiver makes a link look slow, also where it only passes on another rank's delay.
  if (findings.empty()) search(find_slow_link);
  std::ranges::stable_sort(findings, std::greater(),
                           [](const Finding& each) { return each.delay->share; });
  return findings;
}

}  // namespace tutti::cli::status

#include "common/units.h"
#include "status/figures.h"
#include "status/show.h"

namespace tutti::cli::status {
namespace {

constexpr size_t kShownFigures = 8;

std::string time_in_calls_line(const Communicator& communicator) {
  const auto recent = [&](int rank) {
    return sum_of(communicator.activity.at(rank).windows.front());
  };
  const auto percent = [&](int rank) { return 100 * share_in_calls(recent(rank)); };
  std::vector<int> ranks;
  for (const auto& [rank, activity] : communicator.activity) ranks.push_back(rank);
  const auto [least, most] = std::ranges::minmax(ranks, {}, percent);
  return fmt::format(
      "  In calls, of the last {:.1f} s: from {:.0f}% (rank {}) to {:.0f}% (rank {})",
      to_seconds(recent(most).length), percent(least), least, percent(most), most);
}

std::string figures_line(const std::array<std::string, 8>& cells) {
  return fmt::format("    {:<13} {:>9} {:>10} {:>9} {:>9} {:>9} {:>13}  {}", cells[0], cells[1],
                     cells[2], cells[3], cells[4], cells[5], cells[6], cells[7]);
}

}  // namespace

std::vector<std::string> statistics_lines(const Communicator& communicator,
                                          const TextOptions& options) {
  const bool is_of_one = options.rank && communicator.activity.contains(*options.rank);
  std::vector<CallFigures> figures =
      is_of_one ? communicator.activity.at(*options.rank).figures : mean_figures(communicator);
  if (figures.empty()) return {};
  sort_by_time(figures);
  std::vector<std::string> lines{time_in_calls_line(communicator),
                                 is_of_one
                                     ? fmt::format("  Since the start, on rank {}:", *options.rank)
                                     : "  Since the start, as the mean of the ranks:",
                                 figures_line({"Call", "Size", "Count", "Bytes", "Waiting",
                                               "Moving", "Bus bandwidth", "Algorithm"})};
  const size_t shown = options.all ? figures.size() : std::min(figures.size(), kShownFigures);
  for (const CallFigures& each : std::span(figures).first(shown)) {
    const std::optional<double> rate = each.bus_bandwidth(communicator.size);
    lines.push_back(figures_line(
        {name_of(each.kind), format_size(double(each.size)), std::to_string(each.count),
         format_size(double(each.bytes)), format_time(to_seconds(each.waiting)),
         each.moving ? format_time(to_seconds(*each.moving)) : "-", rate ? format_rate(*rate) : "-",
         each.algorithm ? name_of(*each.algorithm) : "-"}));
  }
  if (shown < figures.size())
    lines.push_back(fmt::format("    ... and {} more; --all shows them", figures.size() - shown));
  return lines;
}

}  // namespace tutti::cli::status

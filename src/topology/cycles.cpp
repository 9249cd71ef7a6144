#include "topology/cycles.h"

#include <algorithm>
#include <climits>
#include <numeric>

namespace tutti::topology {
namespace {

// Counted in steps and not in time, so that all ranks find the same. A few milliseconds.
constexpr int kSearchSteps = 1'000'000;

// The first cycle found may leave no room for a second, so the search backtracks across cycles.
class CyclePacker {
 public:
  CyclePacker(Matrix links, int most) : links_(std::move(links)), size_(int(links_.size())) {
    for (const std::vector<int>& row : links_) {
      most = std::min(most, std::accumulate(row.begin(), row.end(), 0) / 2);
    }
    wanted_ = size_t(most);
  }

  std::vector<Cycle> pack() {
    start_cycle();
    return best_;
  }

 private:
  bool is_over() const { return best_.size() >= wanted_ || steps_ > kSearchSteps; }

  void start_cycle() {
    if (found_.size() > best_.size()) best_ = found_;
    Cycle path{0};
    std::vector<bool> visited(links_.size());
    visited[0] = true;
    extend(path, visited);
  }

  void use_link(int from, int to, int change) {
    links_[from][to] -= change;
    links_[to][from] -= change;
  }

  void extend(Cycle& path, std::vector<bool>& visited) {
    const int last = path.back();
    const bool is_complete = int(path.size()) == size_;
    for (int next = 0; next < size_ && !is_over(); ++next, ++steps_) {
      if (links_[last][next] == 0 || (is_complete ? next != 0 : visited[next])) continue;
      use_link(last, next, 1);
      if (is_complete) {
        found_.push_back(path);
        start_cycle();
        found_.pop_back();
      } else {
        visited[next] = true;
        path.push_back(next);
        extend(path, visited);
        path.pop_back();
        visited[next] = false;
      }
      use_link(last, next, -1);
    }
  }

  Matrix links_;  // Those still free.
  int size_;
  size_t wanted_;
  int steps_ = 0;
  std::vector<Cycle> found_;
  std::vector<Cycle> best_;
};

Cycle always_to_the_nearest(const Matrix& costs, int start) {
  Cycle cycle(costs.size());
  std::iota(cycle.begin(), cycle.end(), 0);
  std::rotate(cycle.begin(), cycle.begin() + start, cycle.end());
  for (auto next = cycle.begin() + 1; next < cycle.end(); ++next) {
    const std::vector<int>& from = costs[next[-1]];
    const auto nearest =
        std::min_element(next, cycle.end(), [&](int a, int b) { return from[a] < from[b]; });
    std::rotate(next, nearest, nearest + 1);
  }
  return cycle;
}

// Reverses any stretch whose ends are then joined more cheaply.
bool untangle(Cycle& cycle, const Matrix& costs) {
  bool has_improved = false;
  for (size_t first = 1; first < cycle.size(); ++first) {
    for (size_t last = first + 1; last < cycle.size(); ++last) {
      const int before = cycle[first - 1];
      const int after = cycle[(last + 1) % cycle.size()];
      if (costs[before][cycle[last]] + costs[cycle[first]][after] <
          costs[before][cycle[first]] + costs[cycle[last]][after]) {
        std::reverse(cycle.begin() + std::ptrdiff_t(first),
                     cycle.begin() + std::ptrdiff_t(last) + 1);
        has_improved = true;
      }
    }
  }
  return has_improved;
}

}  // namespace

std::vector<Cycle> disjoint_cycles(Matrix links, int most) {
  return CyclePacker(std::move(links), most).pack();
}

Cycle cheap_cycle(const Matrix& costs) {
  constexpr int kMostStarts = 16;
  Cycle best;
  int least = INT_MAX;
  for (int start = 0; start < std::min(int(costs.size()), kMostStarts); ++start) {
    Cycle cycle = always_to_the_nearest(costs, start);
    while (untangle(cycle, costs)) {
    }
    int total = 0;
    for (size_t i = 0; i < cycle.size(); ++i)
      total += costs[cycle[i]][cycle[(i + 1) % cycle.size()]];
    if (total >= least) continue;
    least = total;
    best = std::move(cycle);
  }
  return best;
}

}  // namespace tutti::topology

// Sorts a group's tasks into lanes, and decides which lanes share a launch.
#include <algorithm>
#include <bit>
#include <deque>

#include "base/error.h"
#include "base/per_thread.h"
#include "cuda/gpu.h"
#include "cuda/submit/executor.h"
#include "cuda/submit/launch_bias.h"
#include "cuda/submit/launch_one_sided.h"
#include "driver/launch_turn.h"

namespace tutti::cuda {
namespace {

constexpr size_t kCallsPerTurn = kMaxCallsPerLaunch;

bool does_nothing(const Call& call, int ranks) noexcept {
  return ranks == 1 && !is_point_to_point(call.kind) && call.input == call.output &&
         call.op != ReduceOp::PreMulSum && call.bias == nullptr;
}

// A turn ends with a call that has a bias, as the next call may read what that gives.
size_t collectives_of_turn(std::span<Lane* const> lanes) noexcept {
  size_t count = std::min(lanes[0]->calls.size(), kCallsPerTurn);
  for (const Lane* lane : lanes) {
    for (size_t index = 0; index < count; ++index) {
      if (lane->calls[index]->bias != nullptr) count = index + 1;
    }
  }
  return count;
}

// Only ranks that share a context wait for each other's queues.
driver::LaunchTurn turn_for(std::span<Lane* const> lanes) noexcept {
  const Lane& first = *lanes[0];
  if (first.capture || int(lanes.size()) == std::popcount(first.executor->crew().members()))
    return {};
  return driver::LaunchTurn(first.streams[0], lanes.size() == 1 && first.streams.size() == 1);
}

// Takes the first lane off the list, with those that go with it. Both parts keep their order.
template <typename Belong>
std::span<Lane*> take_companions(std::span<Lane*>& lanes, Belong&& belong) {
  auto end = lanes.begin() + 1;
  for (auto lane = end; lane != lanes.end(); ++lane) {
    if (belong(*lanes[0], **lane)) std::rotate(end++, lane, lane + 1);
  }
  const std::span<Lane*> taken(lanes.begin(), end);
  lanes = lanes.subspan(taken.size());
  return taken;
}

// A thread's group. Its storage is kept, so that a call does not allocate.
class Group {
 public:
  void submit(std::span<const Task> tasks) {
    try {
      sort_into_lanes(tasks);
      for (Lane* lane : lanes_) read_capture(*lane);
      for (const Task& task : tasks) {
        if (!task.call.is_one_sided()) static_cast<GpuExecutor*>(task.executor)->record(task.call);
      }
      for (const Lane* lane : lanes_) note_calls(*lane);
      order_lanes();
      for (Lane* lane : lanes_) {
        if (!lane->is_transfers && !lane->capture) lane->executor->before_collectives();
      }
      for (std::span<Lane*> rest = lanes_; !rest.empty();) {
        launch_in_turns(take_companions(rest, [](const Lane& a, const Lane& b) {
          return a.is_transfers == b.is_transfers &&
                 a.executor->session().id() == b.executor->session().id();
        }));
      }
      launch_one_sided(one_sided_);
      for (GpuExecutor* executor : entered_) executor->linger();
    } catch (...) {
      release_lanes();
      throw;
    }
    release_lanes();
  }

 private:
  void sort_into_lanes(std::span<const Task> tasks) {
    for (const Task& task : tasks) {
      auto& executor = static_cast<GpuExecutor&>(*task.executor);
      const Call& call = task.call;
      if (does_nothing(call, executor.session().size())) continue;
      if (call.is_one_sided()) {
        enter(executor);
        one_sided_.push_back(&task);
        continue;
      }
      Lane& lane = lane_of(executor, is_point_to_point(call.kind));
      lane.calls.push_back(&call);
      auto* stream = static_cast<driver::Stream>(call.stream);
      if (std::find(lane.streams.begin(), lane.streams.end(), stream) == lane.streams.end()) {
        lane.streams.push_back(stream);
      }
    }
  }

  void enter(GpuExecutor& executor) {
    if (std::find(entered_.begin(), entered_.end(), &executor) != entered_.end()) return;
    entered_.reserve(entered_.size() + 1);
    executor.begin_submitting();
    entered_.push_back(&executor);
  }

  Lane& lane_of(GpuExecutor& executor, bool is_transfers) {
    for (Lane* lane : lanes_) {
      if (lane->executor == &executor && lane->is_transfers == is_transfers) return *lane;
    }
    enter(executor);
    if (storage_.size() == lanes_.size()) storage_.emplace_back();
    Lane& lane = storage_[lanes_.size()];
    lane.executor = &executor;
    lane.rank = executor.island().rank();
    lane.is_transfers = is_transfers;
    lane.has_met = false;
    lane.calls.clear();
    lane.streams.clear();
    lanes_.push_back(&lane);
    return lane;
  }

  void release_lanes() noexcept {
    for (GpuExecutor* executor : entered_) executor->end_submitting();
    entered_.clear();
    lanes_.clear();
    one_sided_.clear();
  }

  // Launches that share a stream must come in one order on all ranks. Collectives keep the order of
  // the calls. Transfers follow by communicator, since each rank sees only some of them.
  void order_lanes() {
    if (lanes_.size() == 1) return;
    std::stable_sort(lanes_.begin(), lanes_.end(), [](const Lane* a, const Lane* b) {
      if (!a->is_transfers || !b->is_transfers) return b->is_transfers && !a->is_transfers;
      return a->executor->session().id() < b->executor->session().id();
    });
  }

  static void note_calls(const Lane& lane) {
    for (const Call* call : lane.calls) {
      if (lane.capture) {
        lane.executor->register_for_graph(*call);
      } else {
        lane.executor->count(*call);
      }
    }
  }

  static void read_capture(Lane& lane) {
    const driver::ContextScope scope(lane.executor->context().handle());
    lane.capture = driver::capture_of(lane.streams[0]);
    for (driver::Stream stream : std::span(lane.streams).subspan(1)) {
      if (driver::capture_of(stream).id == lane.capture.id) continue;
      fail(ncclInvalidUsage,
           "rank {}: the streams of one group must all be in the same graph capture, or in none",
           lane.executor->session().rank());
    }
  }

  // The lanes are one communicator's. Launching blocks once a GPU's queue is full, so no GPU may
  // get far ahead of another that its kernels wait for.
  void launch_in_turns(std::span<Lane*> lanes) {
    const auto share_launch = [](const Lane& a, const Lane& b) {
      return &a.executor->crew() == &b.executor->crew() && a.capture.id == b.capture.id;
    };
    while (
        std::any_of(lanes.begin(), lanes.end(), [](Lane* lane) { return !lane->calls.empty(); })) {
      for (std::span<Lane*> rest = lanes; !rest.empty();) {
        launch_companions(take_companions(rest, share_launch));
      }
    }
  }

  void launch_companions(std::span<Lane* const> lanes) {
    GpuExecutor& first = *lanes[0]->executor;
    try {
      const driver::ContextScope scope(first.context().handle());
      if (!std::exchange(lanes[0]->has_met, true) && first.crew().should_meet(lanes)) meet(lanes);
      if (end_together(lanes)) return launch_rest(lanes);
      for (Lane* const& lane : lanes) launch_rest({&lane, 1});
    } catch (const Error& error) {
      Session& session = first.session();
      const bool had_failed = session.failed();
      // Peers would wait for this launch, unless it was only being captured.
      if (!lanes[0]->capture) {
        const int rank = session.rank();
        session.raise(Fault{error.code(), rank, fmt::format("rank {}: {}", rank, error.what())});
      }
      if (had_failed) session.throw_if_failed();  // The error may be worded for another rank.
      throw;
    }
  }

  static void meet(std::span<Lane* const> lanes) {
    for (Lane* lane : lanes) {
      const driver::LaunchTurn turn = turn_for({&lane, 1});
      StreamOrder& order = lane->executor->order();
      for (driver::Stream stream : lane->streams) order.link(stream, lane->streams[0]);
      order.follow(lane->streams[0], {});
      order.mark(lane->streams[0], {});
    }
    lanes[0]->executor->crew().meet(lanes);
    for (Lane* lane : lanes) {
      const driver::LaunchTurn turn = turn_for({&lane, 1});
      for (driver::Stream stream : lane->streams) lane->executor->order().follow(stream, {});
    }
  }

  // A shared launch holds up all its ranks, so none of them may need a later call of another.
  bool end_together(std::span<Lane* const> lanes) {
    if (lanes.size() == 1) return true;
    if (!lanes[0]->is_transfers) {
      return std::all_of(lanes.begin(), lanes.end(), [&](const Lane* lane) {
        return lane->calls.size() == lanes[0]->calls.size();
      });
    }
    RankSet ranks = 0;
    for (const Lane* lane : lanes) ranks |= only(lane->rank);
    const Island& island = lanes[0]->executor->island();
    sends_.clear();
    receives_.clear();
    for (const Lane* lane : lanes) {
      for (const Call* call : lane->calls) {
        const int peer = island.local(call->root);
        if (peer < 0 || !contains(ranks, peer)) continue;
        if (call->kind == Collective::Send) {
          sends_.emplace_back(lane->rank, peer);
        } else {
          receives_.emplace_back(peer, lane->rank);
        }
      }
    }
    std::sort(sends_.begin(), sends_.end());
    std::sort(receives_.begin(), receives_.end());
    return sends_ == receives_;
  }

  // Lanes of collectives have equally many calls left.
  void launch_rest(std::span<Lane* const> lanes) {
    portions_.clear();
    biased_.clear();
    const size_t collectives = lanes[0]->is_transfers ? 0 : collectives_of_turn(lanes);
    for (Lane* lane : lanes) {
      if (lane->calls.empty()) continue;
      lane->executor->crew().note_launch(*lane);
      portions_.push_back({lane, lane->is_transfers ? lane->calls.size() : collectives});
      const Call* const last = lane->calls[portions_.back().calls - 1];
      if (last->bias != nullptr) biased_.emplace_back(lane->executor, last);
    }
    if (!portions_.empty()) launch_turn(lanes);
    for (const auto& [executor, call] : biased_) launch_bias(*executor, *call);
  }

  // The work waits for all the lanes' streams, and they all wait for it.
  void launch_turn(std::span<Lane* const> lanes) {
    const Lane& lead = *portions_[0].lane;
    const driver::LaunchTurn turn = turn_for(lanes);
    StreamOrder& order = lead.executor->order();
    for (const Portion& portion : portions_) {
      for (driver::Stream stream : portion.lane->streams) order.link(stream, lead.streams[0]);
    }
    launch_portions(portions_, lead.streams[0], lead.capture, true);
    for (const Portion& portion : portions_) {
      for (driver::Stream stream : portion.lane->streams) order.link(lead.streams[0], stream);
    }
  }

  std::deque<Lane> storage_;
  std::vector<Lane*> lanes_;
  std::vector<const Task*> one_sided_;
  std::vector<GpuExecutor*> entered_;
  std::vector<Portion> portions_;
  std::vector<std::pair<GpuExecutor*, const Call*>> biased_;
  std::vector<std::pair<int, int>> sends_, receives_;
};

}  // namespace

void submit(std::span<const Task> tasks) { PerThread<Group>::get().submit(tasks); }

}  // namespace tutti::cuda

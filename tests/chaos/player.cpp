#include "chaos/player.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "support/calls.h"
#include "support/must.h"

struct CUgraph_st;
struct CUgraphExec_st;

namespace tutti::test::chaos {
namespace {

// Virtual GPUs are threads of the process, so they must first deliver what they have stored.
void stop_process() {
  void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* const stop = driver != nullptr ? dlsym(driver, "vgpu_stop_process") : nullptr;
  if (stop != nullptr) return reinterpret_cast<void (*)()>(stop)();
  kill(getpid(), SIGSTOP);
}

class Player {
 public:
  Player(const Setting& setting, Ledger& ledger, Rank& rank, Buffer& buffer)
      : plan_(setting, ledger.seed),
        model_(*plan_.model),
        ledger_(ledger),
        record_(ledger.run.ranks[rank.number()]),
        rank_(rank),
        me_(rank.number()),
        buffer_(buffer),
        random_(ledger.seed, me_ + 1),
        initial_(model_.image_bytes()) {
    config_.blocking = int(whole().blocking());
    whole_handle_ = whole().place_for_handle(me_);
  }

  void play() {
    model_.fill(me_, plan_.seed, initial_.data());
    rewind();
    if (me_ == plan_.id_maker) MUST(ncclGetUniqueId(&ledger_.run.id));
    meet(plan_.ranks());

    const bool finished = play_stages();
    if (saboteur_.joinable()) saboteur_.join();
    if (plan_.recovers) recover();
    if (!finished) give_up();
    note_activity("waiting for its streams, with no communicator left");
    fetch();
    // Without a communicator, nothing says whether the last calls failed.
    if (finished && ledger_.run.mishap_time == 0) compare_results();
    compare_all_but_outputs();
    for ([[maybe_unused]] CUgraphExec_st* graph : graphs_) MUST_CUDA(cuGraphExecDestroy(graph));
    note_activity("done");
    record_.done = true;
  }

 private:
  Team& whole() { return plan_.teams.front(); }

  void meet(int arrivals) {
    if (++ledger_.run.arrivals == arrivals) ledger_.board.barrier_bell.ring();
    ledger_.board.barrier_bell.wait_until([&] { return ledger_.run.arrivals >= arrivals; });
  }

  bool play_stages() {
    for (size_t index = 0; index < plan_.stages.size(); ++index) {
      note_activity(fmt::format("stage {}", index));
      // Shrink needs every survivor to hold a communicator.
      if (index == 1 && plan_.recovers) meet(2 * plan_.ranks());
      if (me_ == plan_.culprit && index == plan_.fatal_stage && !start_mishap()) return false;
      const Stage& stage = plan_.stages[index];
      if (stage.kind == Stage::Kind::End && !(repeat_calls() && await_fault())) return false;
      if (!perform(stage)) return false;
    }
    return true;
  }

  bool repeat_calls() {
    for (int round = 1; round < plan_.rounds; ++round) {
      rewind();
      for (const Stage& stage : plan_.stages) {
        note_activity("repeating its calls");
        if (stage.kind == Stage::Kind::Calls && !perform(stage)) return false;
      }
    }
    return true;
  }

  // False if the rank leaves.
  bool start_mishap() {
    if (plan_.mishap > Mishap::Abort) {
      ledger_.run.mishap_time = now_seconds();
      if (plan_.mishap == Mishap::Exit) std::exit(0);
      if (plan_.mishap == Mishap::Destroy) destroy_all();
      return plan_.mishap == Mishap::Mismatch;
    }
    saboteur_ = std::thread([this] {
      if (plan_.from_first_byte) await_first_byte();
      sleep_seconds(plan_.delay);
      const std::atomic_ref handle(*whole_handle_);
      while (plan_.mishap == Mishap::Abort && handle.load() == nullptr) std::this_thread::yield();
      ledger_.run.mishap_time = now_seconds();
      if (plan_.mishap == Mishap::Abort) {
        ncclCommAbort(handle.load());  // Refused if Destroy came first.
      } else if (plan_.mishap == Mishap::Kill) {
        kill(getpid(), SIGKILL);
      } else {
        stop_process();
      }
    });
    return true;
  }

  // A job of one process may never send one.
  void await_first_byte() const {
    const ProcessRecord& process = ledger_.processes[plan_.process_of[me_]];
    for (const double end = now_seconds() + 0.2; !process.has_spoken && now_seconds() < end;) {
      std::this_thread::yield();
    }
  }

  bool perform(const Stage& stage) {
    // Long enough, in a calm run, for the library to start asking what the rank is doing.
    if (random_.one_in(plan_.setting.calm ? 4000 : 30)) {
      sleep_seconds(random_.fraction() * (plan_.setting.calm ? 2 : 0.02));
    }
    switch (stage.kind) {
      case Stage::Kind::Init:
        open_ = {0};
        return accept(
            0, whole().settle(tuttiCommInitRank(whole_handle_, plan_.ranks(), ledger_.run.id, me_,
                                                plan_.setting.kind, &config_)));
      case Stage::Kind::Split:
        return split();
      case Stage::Kind::End:
        return destroy_all();
      case Stage::Kind::Calls:
        break;
    }
    const ncclResult_t result = stage.replays > 0 ? replay(stage) : issue(stage.step);
    issued_ = stage.step.last;
    if (result != ncclSuccess) {
      const std::string message = tuttiGetThreadError(nullptr);
      if (all_healthy())
        complain(0, ncclInternalError, "no asynchronous error follows: " + message);
      return false;
    }
    if (!stage.then_check) return true;
    if (wait_unless_failed()) fetch();
    if (!all_healthy()) return false;
    compare_results();
    return true;
  }

  bool split() {
    ncclComm_t none = nullptr;
    ncclComm_t* part = &none;
    for (int index = 1; index < int(plan_.teams.size()); ++index) {
      if (plan_.teams[index].position_of(me_) < 0) continue;
      part = plan_.teams[index].place_for_handle(me_);
      open_.push_back(index);
    }
    ncclResult_t result = ncclCommSplit(whole().handle(rank_), plan_.split.colors[me_],
                                        plan_.split.keys[me_], part, nullptr);
    result = whole().settle(result);
    return accept(kInSplit, result);
  }

  ncclResult_t issue(Step step) {
    const auto calls = [&] {
      ncclResult_t result = ncclSuccess;
      for (size_t index = step.first; index < step.last && result == ncclSuccess; ++index) {
        result = call_library(model_, plan_.call_of(me_, index), rank_, buffer_.data());
      }
      return result;
    };
    return step.last - step.first > 1 ? in_group(calls) : calls();
  }

  ncclResult_t replay(const Stage& stage) {
    [[maybe_unused]] cudaStream_t stream =
        rank_.stream(tuttiKindDevice, model_.operations()[stage.step.first].lane);
    [[maybe_unused]] CUgraph_st* captured = nullptr;
    MUST_CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    const ncclResult_t result = issue(stage.step);
    MUST_CUDA(cuStreamEndCapture(stream, &captured));
    if (result == ncclSuccess) {
      MUST_CUDA(cuGraphInstantiateWithFlags(&graphs_.emplace_back(), captured, 0));
      for (int i = 0; i < stage.replays; ++i) MUST_CUDA(cuGraphLaunch(graphs_.back(), stream));
    }
    MUST_CUDA(cuGraphDestroy(captured));
    return result;
  }

  // A rank that got its results still has to hear of a mismatch, or of a death that it must mend.
  bool await_fault() {
    const Site& site = model_.site(plan_.odd_call, me_);
    const bool mismatched =
        plan_.mishap == Mishap::Mismatch && (site.input.used || site.output.used);
    if (!mismatched && !plan_.recovers) return true;
    note_activity("waiting to hear of the fault");
    while (all_healthy()) sleep_seconds(0.002);
    return false;
  }

  // Shrinks, and counts the survivors on the new communicator.
  void recover() {
    note_activity("recovering");
    std::vector<int> failed(plan_.ranks());
    int count = 0;
    MUST(tuttiCommGetFailedRanks(*whole_handle_, failed.data(), plan_.ranks(), &count));
    failed.resize(count);
    if (failed != plan_.ranks_in(plan_.process_of[plan_.culprit])) {
      return complain(0, ncclInternalError, fmt::format("{} ranks are said to have failed", count));
    }
    ncclComm_t smaller = nullptr;
    MUST(whole().settle(ncclCommShrink(*whole_handle_, failed.data(), count, &smaller, nullptr,
                                       NCCL_SHRINK_ABORT)));
    // A call of the other communicator may hold the stream too.
    const Team& last = plan_.teams[open_.back()];
    if (!rank_.wait_unless([&] { return open_.size() > 1 && last.async_error() != ncclSuccess; })) {
      ncclCommRevoke(last.handle(rank_), 0);
    }
    rank_.wait();
    const std::byte one{1};
    buffer_.write(&one, 1);
    MUST(ncclAllReduce(buffer_.data(), buffer_.data(), 1, ncclUint8, ncclSum, smaller,
                       rank_.stream(plan_.setting.kind)));
    fetch();
    if (int(buffer_.fetched()[0]) != plan_.ranks() - count)
      store_text(record_.wrong_result, "the sum after Shrink");
    buffer_.write(initial_.data(), 1);
    MUST(ncclCommDestroy(smaller));
  }

  bool wait_unless_failed() {
    const auto has_failed = [&](int place) {
      return plan_.teams[place].async_error() != ncclSuccess;
    };
    return rank_.wait_unless([&] { return std::any_of(open_.begin(), open_.end(), has_failed); });
  }

  bool destroy_all() {
    // Destroy would wait behind a failed call of the other communicator, until that traps.
    const bool may_be_held = plan_.setting.kind == tuttiKindDevice && open_.size() > 1;
    if (may_be_held && !wait_unless_failed()) return all_healthy();
    while (!open_.empty()) {
      const int place = open_.back();
      open_.pop_back();
      if (!accept(place, ncclCommDestroy(plan_.teams[place].handle(rank_)))) return false;
    }
    return true;
  }

  void give_up() {
    note_activity("ending its communicators after an error");
    const bool may_destroy = open_.size() == 1 && random_.one_in(2);
    for (const int place : open_) {
      const Team& team = plan_.teams[place];
      // Destroying a healthy one would wait for peers that may have given up, too.
      const bool destroys = may_destroy && issued_ > 0 && team.async_error() != ncclSuccess;
      destroys ? ncclCommDestroy(team.handle(rank_)) : ncclCommAbort(team.handle(rank_));
    }
  }

  bool all_healthy() {
    bool healthy = true;
    for (const int place : open_) healthy &= accept(place, plan_.teams[place].async_error());
    return healthy;
  }

  bool accept(int place, ncclResult_t result) {
    if (result != ncclSuccess) complain(place, result, tuttiGetThreadError(nullptr));
    return result == ncclSuccess;
  }

  void complain(int place, ncclResult_t code, const std::string& message) {
    if (record_.complaint_count == 0) record_.error_time = now_seconds();
    Complaint& complaint = record_.complaints.at(record_.complaint_count++);
    complaint = {place, code, {}};
    store_text(complaint.message, message);
  }

  void rewind() {
    buffer_.write(initial_.data(), initial_.size());
    rank_.wait();
    issued_ = checked_ = 0;
  }

  void fetch() {
    rank_.wait();
    buffer_.fetch(initial_.size(), Lane::First);
    rank_.wait();
  }

  void compare(size_t index, const std::byte* expected) {
    const std::string difference =
        model_.describe_difference(index, me_, buffer_.fetched(), expected);
    if (difference.empty() || record_.wrong_result[0] != '\0') return;
    store_text(record_.wrong_result, describe(model_.operations()[index]) + ": " + difference);
  }

  void compare_results() {
    for (; checked_ < issued_; ++checked_) {
      compare(plan_.call_of(me_, checked_), ledger_.board.model + me_ * initial_.size());
    }
  }

  void compare_all_but_outputs() {
    for (size_t index = 0; index < model_.operations().size(); ++index) {
      const Region& output = model_.site(index, me_).output;
      std::memcpy(&initial_[output.start], buffer_.fetched() + output.start, output.bytes);
      compare(index, initial_.data());
    }
  }

  Plan plan_;
  const Model& model_;
  Ledger& ledger_;
  RankRecord& record_;
  Rank& rank_;
  int me_;
  Buffer& buffer_;
  Random random_;
  std::vector<std::byte> initial_;
  ncclConfig_t config_ = NCCL_CONFIG_INITIALIZER;
  ncclComm_t* whole_handle_ = nullptr;
  std::vector<int> open_;  // The teams to which the rank holds a handle.
  size_t issued_ = 0;
  size_t checked_ = 0;
  std::vector<CUgraphExec_st*> graphs_;
  std::thread saboteur_;
};

}  // namespace

void play(const Setting& setting, Ledger& ledger, Rank& rank, Buffer& buffer) {
  take_seat(ledger.board.seats[rank.number()]);
  rank.enter();
  Player(setting, ledger, rank, buffer).play();
}

}  // namespace tutti::test::chaos

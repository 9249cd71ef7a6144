// One rank's allocations and system calls fail, each in turn, in a program that uses most of the
// interface. No rank may crash, hang, leak, get a wrong result or blame the wrong rank.
#include <sys/mman.h>

#include "guest/sweep.h"

#include "guest/job.h"

namespace tutti::guest {
namespace {

struct Trial {
  Hosts hosts;
  int victim;
};

struct Outcome {
  ncclUniqueId id;
  std::atomic<int> id_state;  // 1 once there is one, and -1 if there will be none.
  std::atomic<int> peers_done;
  std::atomic<bool> victim_is_done;
  std::atomic<bool> has_first_error;
};

// It allocates nothing itself once it has started.
class Program {
 public:
  Program(Rank& rank, Outcome& outcome) : rank_(rank), outcome_(outcome) {}

  // Stops at the first error.
  bool run() {
    return join() && reduce() && pass_around() && use_stream() && pass_notes() && split() &&
           leave();
  }
  bool has_joined() const { return has_joined_; }
  bool was_right() const { return was_right_; }

  bool clean_up() {
    // Each must work, whatever else does not.
    return ok(ncclCommAbort(part_)) && ok(ncclCommAbort(comm_)) &&
           (stream_ == nullptr || ok(tuttiStreamDestroy(stream_))) && ok(ncclMemFree(memory_));
  }

 private:
  static constexpr size_t kCount = 1 << 17;

  static bool ok(ncclResult_t result) { return result == ncclSuccess; }
  int next() const { return (rank_.number + 1) % rank_.size; }
  int previous() const { return (rank_.number + rank_.size - 1) % rank_.size; }
  bool check(bool is_right) {
    was_right_ = was_right_ && is_right;
    return true;
  }

  bool sum(ncclComm_t comm, int* values, size_t count, tuttiStream_t stream = nullptr) {
    std::fill_n(values, count, 1);
    return ok(ncclAllReduce(values, values, count, ncclInt32, ncclSum, comm, stream)) &&
           (stream == nullptr || ok(tuttiStreamSynchronize(stream))) &&
           check(size_t(std::count(values, values + count, rank_.size)) == count);
  }

  bool join() {
    if (rank_.number == 0) outcome_.id_state = ok(ncclGetUniqueId(&outcome_.id)) ? 1 : -1;
    while (outcome_.id_state == 0) usleep(500);
    has_joined_ = outcome_.id_state > 0 &&
                  ok(ncclCommInitRank(&comm_, rank_.size, outcome_.id, rank_.number));
    return has_joined_;
  }

  bool reduce() {
    void* registration = nullptr;
    return sum(comm_, plain_.data(), 1) && sum(comm_, plain_.data(), kCount) &&
           ok(ncclMemAlloc(&memory_, kCount * sizeof(int))) &&
           ok(ncclCommRegister(comm_, memory_, kCount * sizeof(int), &registration)) &&
           sum(comm_, static_cast<int*>(memory_), kCount) &&
           ok(ncclCommDeregister(comm_, registration));
  }

  bool pass_around() {
    std::fill_n(plain_.data(), kCount, rank_.number);
    if (!ok(ncclGroupStart())) return false;
    ncclSend(plain_.data(), kCount, ncclInt32, next(), comm_, nullptr);
    ncclRecv(arrived_.data(), kCount, ncclInt32, previous(), comm_, nullptr);
    return ok(ncclGroupEnd()) && check(size_t(std::ranges::count(arrived_, previous())) == kCount);
  }

  bool use_stream() {
    return ok(tuttiStreamCreate(&stream_)) &&
           ok(tuttiStreamAddCallback(
               stream_, [](ncclResult_t, void*) {}, nullptr)) &&
           sum(comm_, plain_.data(), 5000, stream_);
  }

  bool pass_notes() {
    int peer = -1;
    size_t bytes = 0;
    plain_[0] = rank_.number;
    // An empty note means that its rank has aborted, which the next call reports.
    return ok(tuttiCommPostNote(comm_, next(), plain_.data(), 1000)) &&
           ok(tuttiCommTakeNote(comm_, 600'000, &peer, arrived_.data(), &bytes)) &&
           check(bytes == 0 || (bytes == 1000 && arrived_[0] == previous())) &&
           ok(tuttiBarrier(comm_, nullptr));
  }

  bool split() {
    return ok(ncclCommSplit(comm_, 0, rank_.number, &part_, nullptr)) &&
           sum(part_, plain_.data(), 1) && ok(tuttiBarrier(comm_, nullptr));
  }

  // The other communicator stays open for the exit.
  bool leave() { return ok(ncclCommDestroy(std::exchange(comm_, nullptr))); }

  Rank& rank_;
  Outcome& outcome_;
  ncclComm_t comm_ = nullptr;
  ncclComm_t part_ = nullptr;
  tuttiStream_t stream_ = nullptr;
  void* memory_ = nullptr;
  std::vector<int> plain_ = std::vector<int>(kCount);
  std::vector<int> arrived_ = std::vector<int>(kCount);
  bool has_joined_ = false;
  bool was_right_ = true;
};

void play_victim(Rank& rank, Outcome& outcome, Injection& injection) {
  const auto resources = [] {
    return std::pair(count_entries("/proc/self/fd"), count_entries("/proc/self/task"));
  };
  const auto before = resources();
  Program program(rank, outcome);
  inject(&injection);
  const bool has_worked = program.run();
  const bool is_clean = has_worked || program.clean_up();
  outcome.victim_is_done = true;
  if (is_clean && program.was_right() && (has_worked || injection.persists)) std::exit(0);

  inject(nullptr);
  EXPECT_TRUE(program.was_right());
  EXPECT_TRUE(is_clean) << tuttiGetThreadError(nullptr);
  // The peers must learn of a failure that has passed, without the help of this rank's exit.
  EXPECT_TRUE(eventually([&] { return outcome.peers_done == rank.size - 1; }));
  if (rank.number == 0 && !program.has_joined()) return;  // It listens on, for ranks that are late.
  EXPECT_TRUE(eventually([&] {
    const auto after = resources();
    return after.first <= before.first + 1 &&
           after.second == before.second;  // ncclMemAlloc's file.
  }));
}

void play_peer(Rank& rank, Outcome& outcome, int victim) {
  Program program(rank, outcome);
  if (!program.run() && outcome.id_state > 0) {
    // Later errors may be about the ranks that gave up over the first.
    if (!outcome.has_first_error.exchange(true)) {
      const std::string text = tuttiGetThreadError(nullptr);
      EXPECT_TRUE(
          culprit() == victim ||
          (culprit() < 0 && text.find(std::to_string(rank.pid_of(victim))) != std::string::npos))
          << "rank " << rank.number << " blames " << culprit() << ": " << text;
    }
    EXPECT_TRUE(program.clean_up());
  }
  EXPECT_TRUE(program.was_right());
  ++outcome.peers_done;
}

void run_trial(const Trial& trial, Injection& injection) {
  Outcome& outcome = shared<Outcome>();
  Job job(trial.hosts, [&](Rank& rank) {
    rank.number == trial.victim ? play_victim(rank, outcome, injection)
                                : play_peer(rank, outcome, trial.victim);
  });
  // A rank that can never send a byte looks like one that is late.
  const auto is_hopeless = [&] {
    return injection.persists && outcome.victim_is_done && !injection.has_sent && trial.victim != 0;
  };
  EXPECT_EQ(job.wait(is_hopeless), "") << describe(injection) << job.output();
  munmap(&outcome, sizeof outcome);
}

void sweep_job(const Trial& trial) {
  sweep([&](Injection& injection) { run_trial(trial, injection); });
}

TEST(Injection, IntoTheMakerOfTheIdOnOneHost) { sweep_job({{0, 0, 0}, 0}); }
TEST(Injection, IntoAnotherRankOnOneHost) { sweep_job({{0, 0, 0}, 1}); }
TEST(Injection, IntoTheMakerOfTheIdAcrossHosts) { sweep_job({{0, 0, 1}, 0}); }
TEST(Injection, IntoARankAloneOnItsHost) { sweep_job({{0, 0, 1}, 2}); }

}  // namespace
}  // namespace tutti::guest

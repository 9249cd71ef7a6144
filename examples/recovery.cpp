// Data-parallel training that loses a rank, goes on without it, and then takes a replacement.
//   build/bin/example_recovery [RANK_TO_KILL]
// The ranks deal each batch among themselves, so the model must end as if nothing had happened.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <csignal>

#include "platform.h"

namespace {

constexpr int kRanks = 4;
constexpr int kSteps = 60;
constexpr int kFatalStep = 20;
constexpr int kReplacementStep = 40;
constexpr int kBatch = 24;
constexpr int kWeights = 16;

using Weights = std::array<float, kWeights>;

// ---- The model: least squares, whose true weights are 1, 2, 3 and so on ----

Weights gradient_of_share(const Weights& weights, int step, int rank, int size) {
  Weights gradient{};
  for (int sample = rank; sample < kBatch; sample += size) {
    Weights features;
    float miss = 0;
    for (int i = 0; i < kWeights; ++i) {
      features[i] = std::sin(float((step * kBatch + sample) * (i + 1)));
      miss += (weights[i] - float(i + 1)) * features[i];
    }
    for (int i = 0; i < kWeights; ++i) gradient[i] += miss * features[i] / kBatch;
  }
  return gradient;
}

void descend(Weights& weights, const Weights& gradient) {
  for (int i = 0; i < kWeights; ++i) weights[i] -= 0.05F * gradient[i];
}

// One step lost or repeated would move a weight a hundred times further than this allows.
bool matches_training_alone(const Weights& weights) {
  Weights alone{};
  for (int step = 0; step < kSteps; ++step) descend(alone, gradient_of_share(alone, step, 0, 1));
  return std::equal(weights.begin(), weights.end(), alone.begin(),
                    [](float a, float b) { return std::abs(a - b) < 2e-4F; });
}

// ---- Pipes stand in for a scheduler or a key-value store ----

struct Invitation {
  ncclUniqueId id;
  int rank;
};

void send_invitation(int pipe_end, const Invitation& invitation) {
  if (write(pipe_end, &invitation, sizeof(invitation)) < 0)
    quit("Inviting a rank", "the pipe broke");
}

Invitation await_invitation(int pipe_end) {
  Invitation invitation{};
  if (read(pipe_end, &invitation, sizeof(invitation)) <= 0) quit("Joining", "no invitation came");
  return invitation;
}

// ---- One rank ----

class Trainer {
 public:
  explicit Trainer(ncclComm_t comm) { take_over(comm); }

  // Ranks differ by a step if some finished a call that failed on others, and a newcomer has
  // nothing. So all take the state of the one that is furthest.
  void catch_up() {
    float lead = float(step_ * size_ + rank_);
    if (!all_reduce(&lead, 1, ncclMax)) return recover();
    const int leader = int(lead) % size_;
    copy_floats(buffer_, weights_.data(), kWeights);
    if (!finish(ncclBcast(buffer_, kWeights, ncclFloat, leader, comm_, stream_))) return recover();
    copy_floats(weights_.data(), buffer_, kWeights);
    step_ = int(lead) / size_;
  }

  // Gives the exit status.
  int train(bool is_doomed, int pipe_to_spare) {
    while (step_ < kSteps) {
      if (is_doomed && step_ == kFatalStep) raise(SIGKILL);
      if (size_ < kRanks && step_ == kReplacementStep) take_replacement(pipe_to_spare);
      Weights gradient = gradient_of_share(weights_, step_, rank_, size_);
      if (all_reduce(gradient.data(), kWeights, ncclSum)) {
        descend(weights_, gradient);
        ++step_;
      } else {
        recover();
      }
    }
    CHECK(ncclCommDestroy(comm_));
    CHECK(ncclMemFree(buffer_));
    if (stream_ != nullptr) destroy_stream(stream_);
    const bool right = size_ == kRanks && matches_training_alone(weights_);
    return rank_ == 0 || !right ? conclude(right, size_) : 0;
  }

 private:
  void recover() {
    ncclComm_t smaller = nullptr;
    int failed[kRanks];
    int count = 0;
    for (ncclResult_t result = ncclRemoteError; result != ncclSuccess;) {
      CHECK(tuttiCommGetFailedRanks(comm_, failed, kRanks, &count));
      // A mismatch is a bug that no rank's absence explains.
      if (count == 0) quit("Training", ncclGetLastError(nullptr));
      // If another rank dies meanwhile, this fails, and the list grows.
      result = ncclCommShrink(comm_, failed, count, &smaller, nullptr, NCCL_SHRINK_ABORT);
      if (result != ncclRemoteError) CHECK(result);
    }
    take_over(smaller);
    catch_up();
    if (rank_ == 0)
      std::printf("step %d: lost rank %d, going on with %d\n", step_, failed[0], size_);
  }

  void take_replacement(int pipe_to_spare) {
    Invitation invitation{{}, size_};
    if (rank_ == 0) {
      CHECK(ncclCommGetUniqueId(comm_, &invitation.id));
      send_invitation(pipe_to_spare, invitation);
    }
    ncclComm_t larger = nullptr;
    CHECK(ncclCommGrow(comm_, size_ + 1, rank_ == 0 ? &invitation.id : nullptr, -1, &larger,
                       nullptr));
    take_over(larger);
    catch_up();
    if (rank_ == 0) std::printf("step %d: took a replacement, going on with %d\n", step_, size_);
  }

  void take_over(ncclComm_t comm) {
    if (comm_ != nullptr) CHECK(ncclCommDestroy(comm_));
    comm_ = comm;
    CHECK(ncclCommUserRank(comm, &rank_));
    CHECK(ncclCommCount(comm, &size_));
  }

  // Leaves `values` alone unless it works.
  bool all_reduce(float* values, size_t count, ncclRedOp_t op) {
    copy_floats(buffer_, values, count);
    if (!finish(ncclAllReduce(buffer_, buffer_, count, ncclFloat, op, comm_, stream_)))
      return false;
    copy_floats(values, buffer_, count);
    return true;
  }

  // A failed call holds its stream until the Shrink, so this waits for the communicator instead.
  bool finish(ncclResult_t result) {
    return result == ncclSuccess && tuttiCommSynchronize(comm_) == ncclSuccess;
  }

  ncclComm_t comm_ = nullptr;
  int rank_ = 0;
  int size_ = 0;
  cudaStream_t stream_ = on_gpu() ? make_stream() : nullptr;  // On the CPU, the calls block.
  float* buffer_ = make_floats(kWeights, 0);
  Weights weights_{};
  int step_ = 0;
};

int run_founder(int rank, bool is_doomed, const int founders[2], int pipe_to_spare) {
  select_device(rank);
  Invitation invitation{};
  if (rank == 0) {
    CHECK(ncclGetUniqueId(&invitation.id));
    for (int other = 1; other < kRanks; ++other) send_invitation(founders[1], invitation);
  }
  close(founders[1]);
  if (rank != 0) invitation = await_invitation(founders[0]);
  ncclComm_t comm = nullptr;
  CHECK(ncclCommInitRank(&comm, kRanks, invitation.id, rank));
  return Trainer(comm).train(is_doomed, pipe_to_spare);
}

int run_spare(int pipe_from_job) {
  select_device(kRanks);
  const Invitation invitation = await_invitation(pipe_from_job);
  ncclComm_t comm = nullptr;
  CHECK(
      ncclCommGrow(nullptr, invitation.rank + 1, &invitation.id, invitation.rank, &comm, nullptr));
  Trainer trainer(comm);
  trainer.catch_up();
  return trainer.train(false, -1);
}

}  // namespace

int main(int argc, char** argv) {
  const int doomed = argc > 1 ? argv[1][0] - '0' : 0;
  if (argc > 2 || doomed < 0 || doomed >= kRanks || (argc > 1 && argv[1][1] != '\0')) {
    quit("Reading the arguments", "name one rank to kill, from 0 to 3");
  }
  int founders[2];
  int spare[2];
  if (pipe(founders) != 0 || pipe(spare) != 0) quit("Starting", "no pipe can be made");
  for (int rank = 0; rank < kRanks; ++rank) {
    if (fork() == 0) return run_founder(rank, rank == doomed, founders, spare[1]);
  }
  close(founders[1]);
  close(spare[1]);
  if (fork() == 0) return run_spare(spare[0]);

  int succeeded = 0;
  for (int status = 0; wait(&status) > 0;) succeeded += int(status == 0);
  return succeeded == kRanks ? 0 : 1;
}

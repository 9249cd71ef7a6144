#include "cuda/submit/ballot.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <vector>

namespace tutti::cuda {
namespace {

TEST(Ballot, AllRanksGetOneAnswerWhichIsYesOnlyIfAllVoted) {
  constexpr int kRanks = 3;
  constexpr int kCalls = 600;
  uint64_t box = 0;
  std::array<std::vector<bool>, kRanks> answers;
  const auto declines = [](int rank, int call) { return call % 7 == rank; };
  const auto is_patient = [](int call) { return call % 2 == 0; };
  {
    std::vector<std::jthread> threads;
    threads.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      threads.emplace_back([&, rank] {
        Ballot ballot(box, kRanks);
        std::mt19937 random(rank);
        for (int call = 0; call < kCalls; ++call) {
          const std::chrono::microseconds patience(is_patient(call) ? 60'000'000 : random() % 20);
          if (declines(rank, call)) ballot.decline();
          answers[rank].push_back(!declines(rank, call) && ballot.vote(patience));
        }
      });
    }
  }
  for (int call = 0; call < kCalls; ++call) {
    for (int rank = 1; rank < kRanks; ++rank) ASSERT_EQ(answers[rank][call], answers[0][call]);
    if (is_patient(call)) {
      ASSERT_EQ(answers[0][call], call % 7 >= kRanks) << call;
    }
  }
}

}  // namespace
}  // namespace tutti::cuda

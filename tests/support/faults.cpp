#include "support/faults.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

namespace tutti::test {

Environment short_waits(bool with_timeout) {
  Environment settings{{"TUTTI_STALL_REPORT", "0.2"}};
  if (with_timeout) settings.emplace_back("TUTTI_TIMEOUT", fmt::format("{}", kShortTimeout));
  return settings;
}

bool names_rank(const std::string& text, int rank) {
  const std::string pattern = fmt::format("ranks? ([0-9]+(, | and ))*{}([^0-9]|$)", rank);
  return testing::Value(text, testing::ContainsRegex(pattern));
}

void expect_failure(Communicator& comm, ncclResult_t returned, const Failure& failure,
                    double since) {
  note_activity("waiting for an error");
  EXPECT_THAT(returned, testing::AnyOf(ncclSuccess, failure.code)) << ncclGetLastError(nullptr);
  comm.wait();
  const bool failed =
      holds_within(timeout_seconds(comm.kind()), [&] { return comm.async_error() != ncclSuccess; });
  ASSERT_TRUE(failed) << "the communicator has no error";
  EXPECT_LT(now_seconds() - since, prompt_seconds()) << "the error came late";

  EXPECT_EQ(comm.async_error(), failure.code) << ncclGetLastError(nullptr);
  const std::string message = ncclGetLastError(nullptr);
  for (const std::string& word : failure.words) EXPECT_THAT(message, testing::HasSubstr(word));
  EXPECT_TRUE(failure.culprit < 0 || names_rank(message, failure.culprit))
      << "rank " << failure.culprit << " is not named in: " << message;

  const auto later_call = [&](Rank& rank, ncclComm_t handle) {
    return tuttiBarrier(handle, rank.stream(comm.kind()));
  };
  EXPECT_EQ(comm.for_each_grouped(later_call), failure.code);
}

void expect_prompt_end(Communicator& comm, bool abort) {
  const double start = now_seconds();
  abort ? comm.abort() : comm.destroy();
  EXPECT_LT(now_seconds() - start, prompt_seconds()) << (abort ? "to abort" : "to destroy");
}

std::string wait_for_stall_report(Worker& worker, int absent_rank) {
  std::string report;
  const bool reported = holds_within(timeout_seconds(worker.kind()), [&] {
    for (const std::string& line : lines_of(worker.board().log_of_round(), "wait")) {
      if (line.find("a setup step") != std::string::npos) continue;  // A busy GPU slows init.
      if (report.empty() && names_rank(line.substr(line.find("wait")), absent_rank)) report = line;
    }
    return !report.empty();
  });
  EXPECT_TRUE(reported) << "no stall report names rank " << absent_rank;
  return report;
}

void wait_until_stopped(int pid) {
  ASSERT_TRUE(holds_within(60, [&] { return state_of(pid) == 'T'; }));
}

}  // namespace tutti::test

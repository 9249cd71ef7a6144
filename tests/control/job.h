// Runs a test body as the ranks of a job, in forked processes, so that the test program itself
// never has a control thread.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <thread>

#include "base/error.h"
#include "control/messages/clock.h"
#include "control/rendezvous.h"

namespace tutti::test {

struct Layout {
  int processes = 1;
  int threads = 1;  // Per process.
  int hosts = 1;    // Ranks are dealt to them in turn.
  // Runs in each process before its ranks. If it gives false, the job is skipped.
  std::function<bool()> prepare = nullptr;
};

// For Layout::prepare.
std::function<bool()> limit_descriptors(int count);

// Longer than the grace that follows a death or an abort.
inline constexpr double kBeyondGraceSeconds = 0.8;

struct JobBoard;

class Actor {
 public:
  Actor(JobBoard& board, const Layout& layout, int own_rank);

  // For a rank that forks another.
  Actor as_rank(int new_rank, int ranks) const { return {board_, {ranks}, new_rank}; }

  // The nth call gives all ranks the same new id, which rank 0 makes.
  ncclUniqueId next_id();
  std::unique_ptr<Membership> join() { return tutti::join(next_id(), rank, size, settings); }

  // These do not use the library. A barrier counts the ranks that have not died.
  void barrier();
  pid_t pid_of(int other) const;
  [[noreturn]] void die();

  const int rank;
  const int size;
  Settings settings;

 private:
  JobBoard& board_;
  int barriers_ = 0;
  int ids_ = 0;
};

// Gives what the ranks wrote to stderr, or nothing if the job was skipped. EXPECT works inside.
std::optional<std::string> try_job(const Layout& layout, const std::function<void(Actor&)>& body);
std::string run_job(const Layout& layout, const std::function<void(Actor&)>& body);

void sleep_seconds(double seconds);
// False if it is still untrue after a generous time.
bool eventually(const std::function<bool()>& condition);
int count_entries(const char* directory);
int count_occurrences(const std::string& text, const std::string& part);

Stamp all_reduce_stamp(size_t count, DataType type = DataType::Float32,
                       ReduceOp op = ReduceOp::Sum);
// Waits as an executor would, until the session fails or the time is up.
void wait_for_ranks(Session& session, const std::vector<int>& absent, double seconds = 20,
                    Collective kind = Collective::AllReduce, uint64_t call_number = 1);

// "5: text", for an Error that the action throws or for the session's fault; else "none".
std::string error_of(const std::function<void()>& action);
std::string fault_of(const Session& session);

template <typename... Parts>
auto is_error(ncclResult_t code, const Parts&... parts) {
  return testing::AllOf(testing::StartsWith(fmt::format("{}: ", int(code))),
                        testing::HasSubstr(parts)...);
}

}  // namespace tutti::test

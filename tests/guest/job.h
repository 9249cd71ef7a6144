// Host ranks in forked processes, driven through the public interface alone. The test program
// itself never calls the library, so each rank starts with a fresh one.
#pragma once

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <tutti.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "support/system.h"

#define EXPECT_OK(call) EXPECT_EQ((call), ncclSuccess) << tuttiGetThreadError(nullptr)
#define ASSERT_OK(call) ASSERT_EQ((call), ncclSuccess) << tuttiGetThreadError(nullptr)

namespace tutti::guest {

using testing::HasSubstr;

// Each rank's host.
using Hosts = std::vector<int>;
inline const std::array<Hosts, 2> kOneHostAndTwo{Hosts{0, 0}, Hosts{0, 1}};

struct Board;

// Memory that a test shares with the ranks that it starts afterwards.
template <typename T>
T& shared() {
  return *new (test::map_shared(sizeof(T))) T{};
}

struct Rank {
  // Gives all ranks rank 0's new id.
  ncclUniqueId next_id();
  ncclComm_t join();
  // It does not use the library.
  void barrier();
  pid_t pid_of(int other) const;

  const int number;
  const int size;
  Board& board;
  int barriers = 0;
};

class Job {
 public:
  // EXPECT works in `body`. Each rank then calls exit().
  Job(const Hosts& hosts, const std::function<void(Rank&)>& body);
  Job(const Job&) = delete;
  ~Job();

  void signal_all(int signal) const;
  // What is wrong with how the ranks ended, or "". Waiting ends early once `give_up` holds.
  std::string wait(const std::function<bool()>& give_up = nullptr);
  void expect_success();
  std::string output() const;

 private:
  Board* board_;
  int output_;
  std::vector<pid_t> running_;
};

inline void run_job(const Hosts& hosts, const std::function<void(Rank&)>& body) {
  SCOPED_TRACE("on hosts " + testing::PrintToString(hosts));
  Job(hosts, body).expect_success();
}

void sleep_seconds(double seconds);
// False if it is still untrue after a generous time.
bool eventually(const std::function<bool()>& condition);
// Returns once the process has stopped.
void stop_process(pid_t process);
void set_limit(int resource, rlim_t limit);
size_t count_entries(const char* folder);

// An all-reduce of `count` values, which must be right. It takes `buffer` if one is given.
void expect_sum(ncclComm_t comm, size_t count = 1, int* buffer = nullptr);
// The rank that this thread's latest error blames.
int culprit();

}  // namespace tutti::guest

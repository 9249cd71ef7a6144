#include "guest/job.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <span>
#include <thread>

namespace tutti::guest {

struct Board {
  std::array<std::atomic<pid_t>, 16> pids;
  std::atomic<int> arrivals;
  ncclUniqueId id;
};

void sleep_seconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

bool eventually(const std::function<bool()>& condition) {
  constexpr int kLooks = 15'000;  // Counted, so that a process which was stopped loses none.
  for (int look = 0; look < kLooks; ++look) {
    if (condition()) return true;
    sleep_seconds(0.002);
  }
  return false;
}

void stop_process(pid_t process) {
  kill(process, SIGSTOP);
  const std::string threads = "/proc/" + std::to_string(process) + "/task";
  EXPECT_TRUE(eventually([&] {
    return std::ranges::all_of(test::entries_of(threads), [](const std::string& thread) {
      return test::state_of(std::stoi(thread)) == 'T';
    });
  }));
}

void set_limit(int resource, rlim_t limit) {
  rlimit limits{};
  getrlimit(resource, &limits);
  limits.rlim_cur = std::min(limit, limits.rlim_max);
  EXPECT_EQ(setrlimit(resource, &limits), 0);
}

size_t count_entries(const char* folder) { return test::entries_of(folder).size(); }

void Rank::barrier() {
  const int everyone = ++barriers * size;
  ++board.arrivals;
  if (!eventually([&] { return board.arrivals >= everyone; })) _exit(3);
}

pid_t Rank::pid_of(int other) const { return board.pids[size_t(other)]; }

ncclUniqueId Rank::next_id() {
  barrier();
  if (number == 0) {
    EXPECT_OK(ncclGetUniqueId(&board.id));
  }
  barrier();
  return board.id;
}

ncclComm_t Rank::join() {
  ncclComm_t comm = nullptr;
  EXPECT_OK(ncclCommInitRank(&comm, size, next_id(), number));
  barrier();
  return comm;
}

Job::Job(const Hosts& hosts, const std::function<void(Rank&)>& body)
    : board_(&shared<Board>()), output_(memfd_create("output", MFD_CLOEXEC)) {
  fcntl(output_, F_SETFL, O_APPEND);
  std::fflush(nullptr);
  for (size_t number = 0; number < hosts.size(); ++number) {
    if (const pid_t child = fork(); child != 0) {
      running_.push_back(child);
      continue;
    }
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    board_->pids[number] = getpid();
    dup2(output_, STDOUT_FILENO);
    dup2(output_, STDERR_FILENO);
    setenv("TUTTI_DEVICE", "host", 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_HOSTID", ("host" + std::to_string(hosts[number])).c_str(), 1);
    const auto& result = *testing::UnitTest::GetInstance()->current_test_info()->result();
    const int earlier_failures = result.total_part_count();
    Rank rank{int(number), int(hosts.size()), *board_};
    body(rank);
    std::exit(result.total_part_count() > earlier_failures ? 1 : 0);
  }
}

Job::~Job() {
  signal_all(SIGKILL);
  for (const pid_t rank : running_) {
    if (rank != 0) waitpid(rank, nullptr, 0);
  }
  close(output_);
  munmap(board_, sizeof *board_);
}

void Job::signal_all(int signal) const {
  for (const pid_t rank : running_) {
    if (rank != 0) kill(rank, signal);
  }
}

std::string Job::wait(const std::function<bool()>& give_up) {
  std::string problems;
  const bool has_ended = eventually([&] {
    for (size_t rank = 0; rank < running_.size(); ++rank) {
      int status = 0;
      if (running_[rank] == 0 || waitpid(running_[rank], &status, WNOHANG) <= 0) continue;
      running_[rank] = 0;
      if (status == 0) continue;
      problems += "rank " + std::to_string(rank) + " " + test::describe_exit(status) + "\n";
    }
    return std::ranges::count(running_, 0) == std::ssize(running_) || (give_up && give_up());
  });
  return has_ended ? problems : problems + "some ranks hang\n";
}

void Job::expect_success() { EXPECT_EQ(wait(), "") << output(); }

std::string Job::output() const { return test::read_from(output_, 0); }

void expect_sum(ncclComm_t comm, size_t count, int* buffer) {
  int size = 0;
  ASSERT_OK(ncclCommCount(comm, &size));
  std::vector<int> own(count);
  const std::span values(buffer != nullptr ? buffer : own.data(), count);
  std::ranges::fill(values, 1);
  ASSERT_OK(ncclAllReduce(values.data(), values.data(), count, ncclInt32, ncclSum, comm, nullptr));
  EXPECT_EQ(size_t(std::ranges::count(values, size)), count);
}

int culprit() {
  int rank = -1;
  tuttiGetThreadError(&rank);
  return rank;
}

}  // namespace tutti::guest

// What a successful call sent arrives, or its receiver gets an error.
#include <sys/socket.h>

#include <csignal>
#include <list>
#include <sstream>
#include <thread>

#include "guest/job.h"

namespace tutti::guest {
namespace {

constexpr int kNotes = 100;  // More than a socket holds.

// Gives how many notes came before the sender's farewell, or nothing if an error came first.
std::optional<int> take_notes(ncclComm_t comm) {
  std::vector<int> note(TUTTI_MAX_NOTE_BYTES / sizeof(int));
  for (int count = 0;; ++count) {
    int peer = -1;
    size_t bytes = 0;
    const ncclResult_t result = tuttiCommTakeNote(comm, 20'000, &peer, note.data(), &bytes);
    if (result == ncclSuccess && bytes == 0) return count;
    if (result != ncclSuccess) {
      EXPECT_EQ(result, ncclRemoteError);
      EXPECT_EQ(culprit(), 0) << tuttiGetThreadError(nullptr);
      return std::nullopt;
    }
    EXPECT_EQ(note[0], count);
  }
}

void post_notes(ncclComm_t comm, int first, int end) {
  std::vector<int> note(TUTTI_MAX_NOTE_BYTES / sizeof(int));
  for (note[0] = first; note[0] < end; ++note[0]) {
    EXPECT_OK(tuttiCommPostNote(comm, 1, note.data(), TUTTI_MAX_NOTE_BYTES));
  }
}

struct Departure {
  const char* name;
  void (*leave)(ncclComm_t);
  double receiver_stopped_seconds;
  bool must_deliver;
};

const Departure kDepartures[] = {
    {"Destroy", [](ncclComm_t comm) { EXPECT_OK(ncclCommDestroy(comm)); }, 3, true},
    {"a short exit", [](ncclComm_t) {}, 0.1, false},
    {"a long exit", [](ncclComm_t) {}, 3, false},
    {"Abort", [](ncclComm_t comm) { EXPECT_OK(ncclCommAbort(comm)); }, 1, false},
    {"_exit", [](ncclComm_t) { _exit(0); }, 1, false}};

void leave_notes_behind(Rank& rank, const Departure& departure, int notes_before_stop,
                        std::atomic<bool>& is_stopped) {
  ncclComm_t comm = rank.join();
  if (rank.number == 1) {
    // The timer of a process that goes on running.
    if (fork() == 0) {
      eventually([&] { return is_stopped.load(); });
      sleep_seconds(departure.receiver_stopped_seconds);
      kill(getppid(), SIGCONT);
      _exit(0);
    }
    rank.barrier();
    const std::optional<int> count = take_notes(comm);
    if (count || departure.must_deliver) {
      EXPECT_EQ(count, kNotes) << departure.name;
    }
    return;
  }
  post_notes(comm, 0, notes_before_stop);
  rank.barrier();
  sleep_seconds(0.1);
  stop_process(rank.pid_of(1));
  is_stopped = true;
  post_notes(comm, notes_before_stop, kNotes);
  departure.leave(comm);
}

TEST(Notes, AllArriveOrTheirReceiverGetsAnError) {
  std::list<Job> jobs;  // They mostly sleep, so all run at once.
  for (const Hosts& hosts : kOneHostAndTwo) {
    for (const Departure& departure : kDepartures) {
      for (const int notes_before_stop : {0, 1}) {
        auto& is_stopped = shared<std::atomic<bool>>();
        jobs.emplace_back(hosts, [&](Rank& rank) {
          leave_notes_behind(rank, departure, notes_before_stop, is_stopped);
        });
      }
    }
  }
  for (Job& job : jobs) job.expect_success();
}

TEST(Notes, AConnectionThatBreaksBetweenLiveRanksIsAFault) {
  run_job({0, 0}, [](Rank& rank) {
    ncclComm_t comm = rank.join();
    const std::set<std::string> before = test::entries_of("/proc/self/fd");
    const int lowest_free = dup(0);
    close(lowest_free);
    if (rank.number == 0) post_notes(comm, 0, 1);
    std::vector<char> note(TUTTI_MAX_NOTE_BYTES);
    int peer = 0;
    size_t bytes = 0;
    if (rank.number == 1) {
      EXPECT_OK(tuttiCommTakeNote(comm, 20'000, &peer, note.data(), &bytes));
    }
    rank.barrier();
    if (rank.number == 0) {
      for (const std::string& fd : test::entries_of("/proc/self/fd")) {
        if (!before.contains(fd) || std::stoi(fd) == lowest_free)
          shutdown(std::stoi(fd), SHUT_RDWR);
      }
      post_notes(comm, 1, 2);
    }
    EXPECT_EQ(tuttiCommTakeNote(comm, 20'000, &peer, note.data(), &bytes), ncclRemoteError);
    EXPECT_THAT(tuttiGetThreadError(nullptr), HasSubstr("cannot exchange notes"));
    rank.barrier();
  });
}

// More than a receiver's kernel takes unread, and less than the sender's holds.
constexpr size_t kStrandedBytes = 300'000;

class LateReceiver : public testing::Test {
 protected:
  void SetUp() override {
    size_t least = 0;
    size_t at_first = 0;
    std::istringstream(test::contents_of("/proc/sys/net/ipv4/tcp_rmem")) >> least >> at_first;
    if (at_first > kStrandedBytes / 2) GTEST_SKIP() << "this kernel takes all the data unread";
  }
};

TEST_F(LateReceiver, IsWaitedForByDestroyAndFinalize) {
  for (const auto end : {ncclCommDestroy, ncclCommFinalize}) {
    auto& is_receiving = shared<std::atomic<bool>>();
    run_job({0, 1}, [&](Rank& rank) {
      ncclComm_t comm = rank.join();
      std::vector<char> data(kStrandedBytes, char(rank.number == 0));
      if (rank.number == 0) {
        EXPECT_OK(ncclSend(data.data(), data.size(), ncclChar, 1, comm, nullptr));
        EXPECT_OK(end(comm));
        EXPECT_TRUE(is_receiving);
        return;
      }
      sleep_seconds(0.8);
      is_receiving = true;
      EXPECT_OK(ncclRecv(data.data(), data.size(), ncclChar, 0, comm, nullptr));
      EXPECT_EQ(size_t(std::ranges::count(data, 1)), data.size());
    });
  }
}

TEST_F(LateReceiver, IsGivenUpByAnAbort) {
  run_job({0, 1}, [&](Rank& rank) {
    ncclComm_t comm = rank.join();
    if (rank.number == 0) {
      const std::vector<char> data(kStrandedBytes);
      const std::jthread watchdog([&] {
        sleep_seconds(0.3);
        EXPECT_OK(ncclCommAbort(comm));
      });
      if (ncclSend(data.data(), data.size(), ncclChar, 1, comm, nullptr) == ncclSuccess)
        ncclCommDestroy(comm);
    }
    rank.barrier();
  });
}

TEST_F(LateReceiver, IsATimeoutOfTheSendersDestroy) {
  run_job({0, 1}, [&](Rank& rank) {
    ncclComm_t comm = rank.join();
    if (rank.number == 0) {
      const std::vector<char> data(kStrandedBytes);
      EXPECT_OK(tuttiCommSetTimeout(comm, 0.2));
      const ncclResult_t sent = ncclSend(data.data(), data.size(), ncclChar, 1, comm, nullptr);
      EXPECT_EQ(sent == ncclSuccess ? ncclCommDestroy(comm) : sent, ncclTimeout);
      EXPECT_EQ(culprit(), 1);
    }
    rank.barrier();
  });
}

}  // namespace
}  // namespace tutti::guest

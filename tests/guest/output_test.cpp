// The program's standard streams may be closed, full or at a limit.
#include <fcntl.h>
#include <sys/socket.h>

#include <cstdlib>
#include <list>
#include <thread>

#include "guest/job.h"

namespace tutti::guest {
namespace {

TEST(ClosedStreams, NeverGetOneOfTheLibrarysFiles) {
  for (const Hosts& hosts : kOneHostAndTwo) {
    run_job(hosts, [](Rank& rank) {
      setenv("NCCL_DEBUG", "INFO", 1);
      const int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
      for (int fd = 0; fd < 3; ++fd) close(fd);
      std::atomic<int> files_seen = 0;
      {
        // A program that goes on printing, and would notice a file that is there for a moment.
        const std::jthread printer([&](const std::stop_token& stop) {
          for (int fd = 0; !stop.stop_requested(); fd = (fd + 1) % 3) {
            if (write(fd, "progress", 8) >= 0 || errno != EBADF) ++files_seen;
          }
        });
        void* memory = nullptr;
        EXPECT_OK(ncclMemAlloc(&memory, 1 << 20));
        for (int round = 0; round < 3; ++round) {
          ncclComm_t comm = rank.join();
          expect_sum(comm, 1 << 18, static_cast<int*>(memory));
          EXPECT_OK(ncclCommDestroy(comm));
        }
      }
      const int next_file = open("/dev/null", O_RDONLY);
      dup2(output, STDOUT_FILENO);
      EXPECT_EQ(files_seen, 0);
      EXPECT_EQ(next_file, 0) << "the numbers are free again";
    });
  }
}

TEST(ClosedStreams, DoNotLeadTheLogIntoTheProgramsNextFile) {
  run_job({0}, [](Rank& /*rank*/) {
    setenv("NCCL_DEBUG", "WARN", 1);
    setenv("NCCL_DEBUG_FILE", "/dev/stderr", 1);
    close(STDERR_FILENO);
    const int checkpoint = open("/tmp", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    ASSERT_EQ(checkpoint, STDERR_FILENO);
    EXPECT_EQ(ncclGetVersion(nullptr), ncclInvalidArgument);
    EXPECT_EQ(test::read_from(checkpoint, 0), "");
  });
}

using Ends = std::array<int, 2>;  // To read, and to write.

Ends open_pipe() {
  Ends ends{};
  EXPECT_EQ(pipe(ends.data()), 0);
  return ends;
}

Ends open_socket() {
  Ends ends{};
  EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()), 0);
  return ends;
}

Ends open_terminal() {
  const int master = posix_openpt(O_RDWR | O_NOCTTY);
  if (master < 0 || unlockpt(master) != 0) return open_pipe();
  return {master, open(ptsname(master), O_RDWR | O_NOCTTY)};
}

// Makes the log go to a destination that takes nothing more, and gives its other end.
int log_into_full(Ends (*open_ends)()) {
  const auto [reader, writer] = open_ends();
  fcntl(writer, F_SETFL, O_NONBLOCK);
  while (write(writer, "........", 8) > 0) {
  }
  fcntl(writer, F_SETFL, 0);
  dup2(writer, STDERR_FILENO);
  setenv("NCCL_DEBUG", "INFO", 1);
  setenv("NCCL_DEBUG_SUBSYS", "ALL", 1);
  setenv("NCCL_DEBUG_FILE", "/dev/stderr", 1);
  setenv("TUTTI_STALL_REPORT", "50ms", 1);
  return reader;
}

TEST(FullLog, HoldsUpNoCallAndNoExit) {
  std::list<Job> jobs;
  for (const auto open_ends : {open_pipe, open_socket, open_terminal}) {
    jobs.emplace_back(Hosts{0, 0}, [&](Rank& rank) {
      log_into_full(open_ends);
      ncclComm_t comm = rank.join();
      sleep_seconds(0.2 * rank.number);
      for (int call = 0; call < 500; ++call) expect_sum(comm);
      EXPECT_OK(ncclCommDestroy(comm));
    });
  }
  for (Job& job : jobs) job.expect_success();
}

TEST(FullLog, ArrivesWholeAndInOrderOnceItIsRead) {
  constexpr int kCalls = 2000;
  for (const auto open_ends : {open_pipe, open_socket, open_terminal}) {
    run_job({0}, [&](Rank& rank) {
      const int reader = log_into_full(open_ends);
      ncclComm_t comm = rank.join();
      for (int call = 0; call < kCalls; ++call) expect_sum(comm);
      EXPECT_OK(ncclCommDestroy(comm));
      std::string log;
      for (std::array<char, 1 << 16> bytes{}; log.rfind("Destroy COMPLETE") == std::string::npos;) {
        log.append(bytes.data(), size_t(read(reader, bytes.data(), bytes.size())));
      }
      int next = 0;
      for (const std::string& line : test::lines_of(log, "by Tutti")) {
        EXPECT_EQ(std::stoi(line.substr(line.find("opCount ") + 8), nullptr, 16), next++);
      }
      EXPECT_EQ(next, kCalls);
    });
  }
}

TEST(FullLog, AFileAtItsSizeLimitEndsNothing) {
  run_job({0}, [](Rank& /*rank*/) {
    setenv("NCCL_DEBUG", "WARN", 1);
    set_limit(RLIMIT_FSIZE, 100);
    for (int line = 0; line < 5; ++line) ncclGetVersion(nullptr);
    set_limit(RLIMIT_FSIZE, RLIM_INFINITY);
    EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("version is NULL"));
  });
}

}  // namespace
}  // namespace tutti::guest

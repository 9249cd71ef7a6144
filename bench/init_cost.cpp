// What init, Split, Shrink and Grow cost the busiest rank, among pretended hosts on loopback. It
// counts the library's socket calls by standing in for them, so it works with any libnccl.
#undef _FORTIFY_SOURCE  // It would define some of the functions below.
#include <dlfcn.h>
#include <nccl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

enum Count { Messages, BytesSent, BytesReceived, Connections, Descriptors, CpuMicros, kCounts };
using Counts = std::array<std::atomic<long>, kCounts>;

constexpr std::array kSteps{"init", "first call", "Split", "Shrink", "Grow"};
constexpr int kMostIds = 1024;
constexpr const char* kUsage = R"(Usage: init_cost LIBNCCL [OPTION NUMBER]...
  -n  Ranks (16)
  -h  Ranks to a host (8)
  -i  Unique ids (1)
  -s  How many of the steps to run (5)
  -d  Slow the library's clock down by this factor (1). On a few cores, the timers of a thousand
      ranks would leave no time for their work.
  -p  Ranks to a process (1). The first 8 keep one each, come first, and are the only ones counted.
)";
constexpr int kLoneRanks = 8;

// Shared by all ranks.
struct Board {
  pthread_barrier_t barrier;
  std::array<ncclUniqueId, kMostIds> ids;
  std::array<Counts, kSteps.size()> busiest;
  std::array<double, kSteps.size()> seconds;
};

Counts own_counts;
long slowdown = 1;

timespec scaled(const timespec& time, long times, long divided_by) {
  const long nanoseconds = (time.tv_sec * 1'000'000'000 + time.tv_nsec) * times / divided_by;
  return {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
}

template <typename Function>
Function* original_of(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

void raise_to(std::atomic<long>& most, long value) {
  for (long seen = most; seen < value && !most.compare_exchange_weak(seen, value);) {
  }
}

ssize_t count_sent(ssize_t bytes) {
  if (bytes <= 0) return bytes;
  ++own_counts[Messages];
  own_counts[BytesSent] += bytes;
  return bytes;
}

ssize_t count_received(ssize_t bytes) {
  if (bytes > 0) own_counts[BytesReceived] += bytes;
  return bytes;
}

// The kernel gives out the lowest free descriptor, so all below it are open.
int count_socket(long fd) {
  if (fd < 0) return -1;
  ++own_counts[Connections];
  raise_to(own_counts[Descriptors], fd + 1);
  return int(fd);
}

long cpu_micros() {
  timespec time{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec * 1'000'000 + time.tv_nsec / 1000;
}

struct Shape {
  int ranks = 16;
  int ranks_per_host = 8;
  int ids = 1;
  int steps = kSteps.size();
  int ranks_per_process = 1;

  int end_of_process(int first) const {
    return std::min(first + (first < kLoneRanks ? 1 : ranks_per_process), ranks);
  }
};

// It has the ranks from `first` on.
class Process {
 public:
  Process(const Shape& shape, void* library, Board& board, int first)
      : shape_(shape),
        library_(library),
        board_(board),
        first_(first),
        comms_(size_t(shape.end_of_process(first) - first)) {}

  void run();

 private:
  struct Comms {
    ncclComm_t world = nullptr;
    ncclComm_t child = nullptr;
    void* buffer = nullptr;
  };

  bool is_counted() const { return first_ < kLoneRanks || shape_.ranks_per_process == 1; }

  template <typename Body>
  void for_each_rank(Body body) {
    if (comms_.size() > 1) call<ncclResult_t()>("ncclGroupStart");
    int rank = first_;
    for (Comms& comms : comms_) {
      setenv("NCCL_HOSTID", ("host" + std::to_string(rank / shape_.ranks_per_host)).c_str(), 1);
      body(rank++, comms);
    }
    if (comms_.size() > 1) call<ncclResult_t()>("ncclGroupEnd");
  }

  template <typename Function, typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<Function*>(dlsym(library_, name));
    const int result = function != nullptr ? function(arguments...) : -1;
    if (result == ncclSuccess) return;
    fprintf(stderr, "rank %d: %s gave %d\n", first_, name, result);
    _exit(1);
  }

  template <typename Step>
  void measure(Step step) {
    if (int(step_) == shape_.steps) return;
    // The control thread may work for the step before this rank has begun it.
    for (auto& count : own_counts) count = 0;
    const long cpu_before = cpu_micros();
    meet();
    const auto start = std::chrono::steady_clock::now();
    step();
    meet();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (first_ == 0) board_.seconds[step_] = time.count() * double(slowdown);
    own_counts[CpuMicros] = cpu_micros() - cpu_before;
    for (size_t i = 0; is_counted() && i < kCounts; ++i) {
      raise_to(board_.busiest[step_][i], own_counts[i]);
    }
    ++step_;
  }

  void meet() { pthread_barrier_wait(&board_.barrier); }

  const Shape& shape_;
  void* const library_;
  Board& board_;
  const int first_;
  std::vector<Comms> comms_;
  size_t step_ = 0;
};

#define CALL(function, ...) call<decltype(function)>(#function, __VA_ARGS__)

void Process::run() {
  const int ranks = shape_.ranks;
  const int last = ranks - 1;
  ncclUniqueId* const ids = board_.ids.data();
  // That starts CUDA, which is no part of init.
  for_each_rank([&](int, Comms& own) { CALL(ncclMemAlloc, &own.buffer, size_t{4096}); });
  measure([&] {
    for_each_rank([&](int rank, Comms&) {
      const auto id_of = [&](long each) { return each * shape_.ids / ranks; };
      if (rank == 0 || id_of(rank) != id_of(rank - 1)) CALL(ncclGetUniqueId, ids + id_of(rank));
    });
    meet();
    if (!is_counted()) sleep(1);
    for_each_rank([&](int rank, Comms& own) {
      CALL(ncclCommInitRankScalable, &own.world, ranks, rank, shape_.ids, ids, nullptr);
    });
  });
  measure([&] {
    for_each_rank([&](int, Comms& own) {
      CALL(ncclAllReduce, own.buffer, own.buffer, 1, ncclInt32, ncclSum, own.world, nullptr);
    });
    if (void* const cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)) {
      reinterpret_cast<int (*)()>(dlsym(cuda, "cuCtxSynchronize"))();
    }
  });
  measure([&] {
    for_each_rank([&](int rank, Comms& own) {
      CALL(ncclCommSplit, own.world, rank % 2, rank, &own.child, nullptr);
    });
  });
  measure([&] {
    for_each_rank([&](int rank, Comms& own) {
      int excluded = last;
      if (rank != last) CALL(ncclCommShrink, own.world, &excluded, 1, &own.child, nullptr, 0);
    });
  });
  measure([&] {
    for_each_rank([&](int rank, Comms& own) {
      if (rank == 0) CALL(ncclCommGetUniqueId, own.child, ids);
    });
    meet();
    for_each_rank([&](int rank, Comms& own) {
      CALL(ncclCommGrow, rank == last ? nullptr : own.child, ranks, ids, rank == last ? rank : -1,
           &own.world, nullptr);
    });
  });
  meet();
}

void print(const Shape& shape, const Board& board) {
  printf("%d ranks, %d to a host, %d unique id(s). Each count is the highest of any rank.\n",
         shape.ranks, shape.ranks_per_host, shape.ids);
  printf("%-10s %9s %12s %14s %8s %11s %8s %8s\n", "step", "messages", "bytes sent",
         "bytes received", "sockets", "descriptors", "CPU ms", "wall ms");
  for (size_t step = 0; int(step) < shape.steps; ++step) {
    const Counts& most = board.busiest[step];
    printf("%-10s %9ld %12ld %14ld %8ld %11ld %8.1f %8.1f\n", kSteps[step], most[Messages].load(),
           most[BytesSent].load(), most[BytesReceived].load(), most[Connections].load(),
           most[Descriptors].load(), double(most[CpuMicros]) / 1e3, board.seconds[step] * 1e3);
  }
}

Board& make_board(int processes) {
  auto* const board = static_cast<Board*>(
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board->barrier, &shared, unsigned(processes));
  return *board;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {
int clock_gettime(clockid_t clock, timespec* time) noexcept {
  static const auto original = original_of<int(clockid_t, timespec*)>("clock_gettime");
  const int result = original(clock, time);
  if (clock == CLOCK_MONOTONIC) *time = scaled(*time, 1, slowdown);
  return result;
}
int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                           const timespec* deadline) {
  static const auto original =
      original_of<int(pthread_cond_t*, pthread_mutex_t*, clockid_t, const timespec*)>(
          "pthread_cond_clockwait");
  const timespec real = scaled(*deadline, clock == CLOCK_MONOTONIC ? slowdown : 1, 1);
  return original(condition, mutex, clock, &real);
}
int ppoll(pollfd* waits, nfds_t count, const timespec* limit, const sigset_t* signals) {
  timespec real = limit != nullptr ? scaled(*limit, slowdown, 1) : timespec{};
  return int(
      syscall(SYS_ppoll, waits, count, limit != nullptr ? &real : nullptr, signals, NSIG / 8));
}
ssize_t send(int fd, const void* data, size_t bytes, int flags) {
  return count_sent(syscall(SYS_sendto, fd, data, bytes, flags, nullptr, 0));
}
ssize_t sendmsg(int fd, const msghdr* message, int flags) {
  return count_sent(syscall(SYS_sendmsg, fd, message, flags));
}
ssize_t recv(int fd, void* data, size_t bytes, int flags) {
  return count_received(syscall(SYS_recvfrom, fd, data, bytes, flags, nullptr, nullptr));
}
ssize_t recvmsg(int fd, msghdr* message, int flags) {
  return count_received(syscall(SYS_recvmsg, fd, message, flags));
}
int socket(int family, int type, int protocol) noexcept {
  return count_socket(syscall(SYS_socket, family, type, protocol));
}
int accept4(int fd, sockaddr* address, socklen_t* length, int flags) {
  return count_socket(syscall(SYS_accept4, fd, address, length, flags));
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

int main(int count, char** arguments) {
  Shape shape;
  for (int option = 0; (option = getopt(count, arguments, "n:h:i:s:d:p:")) != -1;) {
    const int value = option == '?' ? 0 : std::atoi(optarg);
    if (value < 1) return fputs(kUsage, stderr), 2;
    if (option == 'n') shape.ranks = value;
    if (option == 'h') shape.ranks_per_host = value;
    if (option == 'i') shape.ids = value;
    if (option == 's') shape.steps = std::min(value, int(kSteps.size()));
    if (option == 'd') slowdown = value;
    if (option == 'p') shape.ranks_per_process = value;
  }
  if (optind + 1 != count || shape.ranks < 2 || shape.ids > std::min(shape.ranks, kMostIds)) {
    return fputs(kUsage, stderr), 2;
  }
  void* const library = dlopen(arguments[optind], RTLD_NOW);
  if (library == nullptr) {
    fprintf(stderr, "%s\n", dlerror());
    return 2;
  }
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  std::vector<int> firsts;
  for (int rank = 0; rank < shape.ranks; rank = shape.end_of_process(rank)) firsts.push_back(rank);
  Board& board = make_board(int(firsts.size()));
  for (const int first : firsts) {
    const pid_t child = fork();
    if (child < 0) return perror("fork"), 1;
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    Process(shape, library, board, first).run();
    if (first == 0) _exit(0);
    for (;;) pause();
  }
  // The first rank to end has either failed or seen all finish. The others end with this process.
  int status = 1;
  wait(&status);
  if (status == 0) print(shape, board);
  return status == 0 ? 0 : 1;
}

// What init, Split, Shrink and Grow cost the busiest rank, with a process for each rank and
// pretended hosts on loopback. It counts the library's socket calls by standing in for them, so it
// works with any libnccl.
// Usage: init_cost LIBNCCL RANKS [RANKS_PER_HOST [UNIQUE_IDS [STEPS]]]
#include <dlfcn.h>
#include <nccl.h>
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

namespace {

enum Count { Messages, BytesSent, BytesReceived, Connections, Descriptors, CpuMicros, kCounts };
using Counts = std::array<std::atomic<long>, kCounts>;

constexpr std::array kSteps{"init", "first call", "Split", "Shrink", "Grow"};
constexpr int kMostIds = 1024;

// Shared by all ranks.
struct Board {
  pthread_barrier_t barrier;
  std::array<ncclUniqueId, kMostIds> ids;
  std::array<Counts, kSteps.size()> busiest;
  std::array<double, kSteps.size()> seconds;
};

Counts own_counts;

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
  const char* library;
  int ranks;
  int ranks_per_host;
  int ids;
  size_t steps;
};

class Rank {
 public:
  Rank(const Shape& shape, void* library, Board& board, int rank)
      : shape_(shape), library_(library), board_(board), rank_(rank) {}

  void run();

 private:
  template <typename Function, typename... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<Function*>(dlsym(library_, name));
    const int result = function != nullptr ? function(arguments...) : -1;
    if (result == ncclSuccess) return;
    fprintf(stderr, "rank %d: %s gave %d\n", rank_, name, result);
    _exit(1);
  }

  template <typename Step>
  void measure(Step step) {
    if (step_ == shape_.steps) return;
    // The control thread may work for the step before this rank has begun it.
    for (auto& count : own_counts) count = 0;
    const long cpu_before = cpu_micros();
    meet();
    const auto start = std::chrono::steady_clock::now();
    step();
    meet();
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    if (rank_ == 0) board_.seconds[step_] = time.count();
    own_counts[CpuMicros] = cpu_micros() - cpu_before;
    for (size_t i = 0; i < kCounts; ++i) raise_to(board_.busiest[step_][i], own_counts[i]);
    ++step_;
  }

  void meet() { pthread_barrier_wait(&board_.barrier); }

  const Shape& shape_;
  void* const library_;
  Board& board_;
  const int rank_;
  size_t step_ = 0;
};

#define CALL(function, ...) call<decltype(function)>(#function, __VA_ARGS__)

void Rank::run() {
  const int ranks = shape_.ranks;
  void* buffer = nullptr;
  CALL(ncclMemAlloc, &buffer, size_t{4096});  // That starts CUDA, which is no part of init.
  ncclComm_t world = nullptr;
  measure([&] {
    const int id = int(long(rank_) * shape_.ids / ranks);
    if (rank_ == 0 || id != long(rank_ - 1) * shape_.ids / ranks) {
      CALL(ncclGetUniqueId, &board_.ids[size_t(id)]);
    }
    meet();
    CALL(ncclCommInitRankScalable, &world, ranks, rank_, shape_.ids, board_.ids.data(), nullptr);
  });
  measure([&] {
    CALL(ncclAllReduce, buffer, buffer, size_t{1}, ncclInt32, ncclSum, world, nullptr);
    if (void* const cuda = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)) {
      reinterpret_cast<int (*)()>(dlsym(cuda, "cuCtxSynchronize"))();
    }
  });
  ncclComm_t child = nullptr;
  measure([&] { CALL(ncclCommSplit, world, rank_ % 2, rank_, &child, nullptr); });
  int last = ranks - 1;
  measure([&] {
    if (rank_ != last) CALL(ncclCommShrink, world, &last, 1, &child, nullptr, NCCL_SHRINK_DEFAULT);
  });
  measure([&] {
    ncclUniqueId* const id = board_.ids.data();
    if (rank_ == 0) CALL(ncclCommGetUniqueId, child, id);
    meet();
    const bool is_new = rank_ == last;
    CALL(ncclCommGrow, is_new ? nullptr : child, ranks, id, is_new ? rank_ : -1, &world, nullptr);
  });
  meet();
}

void print(const Shape& shape, const Board& board) {
  printf("%d ranks, %d to a host, %d unique id(s). Each count is the highest of any rank.\n",
         shape.ranks, shape.ranks_per_host, shape.ids);
  printf("%-10s %9s %12s %14s %8s %11s %8s %8s\n", "step", "messages", "bytes sent",
         "bytes received", "sockets", "descriptors", "CPU ms", "wall ms");
  for (size_t step = 0; step < shape.steps; ++step) {
    const Counts& most = board.busiest[step];
    printf("%-10s %9ld %12ld %14ld %8ld %11ld %8.1f %8.1f\n", kSteps[step], most[Messages].load(),
           most[BytesSent].load(), most[BytesReceived].load(), most[Connections].load(),
           most[Descriptors].load(), double(most[CpuMicros]) / 1e3, board.seconds[step] * 1e3);
  }
}

Board& make_board(int ranks) {
  auto* const board = static_cast<Board*>(
      mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  pthread_barrier_init(&board->barrier, &shared, unsigned(ranks));
  return *board;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {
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
  const auto number = [&](int place, int usual) {
    return place < count ? std::atoi(arguments[place]) : usual;
  };
  const Shape shape{arguments[1], number(2, 0), number(3, 8), number(4, 1),
                    size_t(number(5, kSteps.size()))};
  if (shape.ranks < 2 || shape.ranks_per_host < 1 || shape.ids < 1 ||
      shape.ids > std::min(shape.ranks, kMostIds) || shape.steps > kSteps.size()) {
    fputs("Usage: init_cost LIBNCCL RANKS [RANKS_PER_HOST [UNIQUE_IDS [STEPS]]]\n", stderr);
    return 2;
  }
  void* const library = dlopen(shape.library, RTLD_NOW);
  if (library == nullptr) {
    fprintf(stderr, "%s\n", dlerror());
    return 2;
  }
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  // Thousands of ranks on a few cores keep each other waiting.
  setenv("TUTTI_STALL_REPORT", "0", 0);
  setenv("TUTTI_UNREACHABLE_AFTER", "0", 0);
  Board& board = make_board(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    const pid_t child = fork();
    if (child < 0) return perror("fork"), 1;
    if (child > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setenv("NCCL_HOSTID", ("host" + std::to_string(rank / shape.ranks_per_host)).c_str(), 1);
    Rank(shape, library, board, rank).run();
    if (rank == 0) _exit(0);
    for (;;) pause();
  }
  // The first rank to end has either failed or seen all finish. The others end with this process.
  int status = 1;
  wait(&status);
  if (status == 0) print(shape, board);
  return status == 0 ? 0 : 1;
}

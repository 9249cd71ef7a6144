// The processor time of one operation on each of the library's tables and queues, at a large size
// and at ten times that. A ratio near 1 shows that the total is linear. Two CPU ranks run on one
// host, or on two pretended ones. Usage: table_costs [HOSTS]
#include <sys/prctl.h>
#include <tutti.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <string>
#include <vector>

namespace {

constexpr int kTimedSplits = 100;
constexpr int kTimedAllocations = 200;

int rank = 0;
ncclComm_t world = nullptr;

void must(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "rank %d: %s\n", rank, ncclGetLastError(nullptr));
  _exit(1);
}

void repeat(int count, const std::function<void(int)>& body) {
  for (int index = 0; index < count; ++index) body(index);
}

// The process's processor time for each of `count` operations.
double micros_each(int count, const std::function<void()>& work) {
  must(tuttiBarrier(world, nullptr));
  const std::clock_t start = std::clock();
  work();
  return double(std::clock() - start) * 1e6 / CLOCKS_PER_SEC / count;
}

double time_group(int count, const std::function<void(int)>& call) {
  return micros_each(count, [&] {
    must(ncclGroupStart());
    repeat(count, call);
    must(ncclGroupEnd());
  });
}

std::vector<ncclComm_t> split_many(int count) {
  std::vector<ncclComm_t> comms(size_t(count), nullptr);
  for (ncclComm_t& comm : comms) must(ncclCommSplit(world, 0, 0, &comm, nullptr));
  return comms;
}

void destroy_all(const std::vector<ncclComm_t>& comms) {
  for (ncclComm_t comm : comms) must(ncclCommDestroy(comm));
}

double split_beside_communicators(int count) {
  const std::vector<ncclComm_t> open = split_many(count);
  const double micros = micros_each(
      kTimedSplits, [] { repeat(kTimedSplits, [](int) { destroy_all(split_many(1)); }); });
  destroy_all(open);
  return micros;
}

double group_over_communicators(int count) {
  const std::vector<ncclComm_t> comms = split_many(count);
  std::vector<int> values(comms.size());
  const auto call = [&](int i) {
    must(ncclAllReduce(&values[i], &values[i], 1, ncclInt32, ncclSum, comms[i], nullptr));
  };
  time_group(count, call);  // That opens the connections.
  const double micros = time_group(count, call);
  destroy_all(comms);
  return micros;
}

double collectives_in_group(int count) {
  std::vector<int> values(size_t(count), 0);
  return time_group(count, [&](int i) {
    must(ncclAllReduce(&values[i], &values[i], 1, ncclInt32, ncclSum, world, nullptr));
  });
}

double transfers_in_group(int count, int peer) {
  std::vector<int> values(size_t(count), 0);
  return time_group(count, [&](int i) {
    must(i < count / 2 ? ncclSend(&values[i], 1, ncclInt32, peer, world, nullptr)
                       : ncclRecv(&values[i], 1, ncclInt32, peer, world, nullptr));
  });
}

double calls_in_stream(int count) {
  std::vector<int> values(size_t(count), 0);
  tuttiStream_t stream = nullptr;
  must(tuttiStreamCreate(&stream));
  return micros_each(count, [&] {
    for (int& value : values) {
      must(ncclAllReduce(&value, &value, 1, ncclInt32, ncclSum, world,
                         reinterpret_cast<cudaStream_t>(stream)));
    }
    must(tuttiStreamDestroy(stream));
  });
}

double registrations(int count) {
  std::vector<int> values(size_t(count), 0);
  std::vector<void*> handles(values.size());
  return micros_each(count, [&] {
    repeat(count, [&](int i) { must(ncclCommRegister(world, &values[i], 4, &handles[i])); });
    for (void* handle : handles) must(ncclCommDeregister(world, handle));
  });
}

// Every other one is freed again, which leaves holes that are too small for the next.
double allocation_beside_others(int count) {
  constexpr size_t kBytes = 256 << 10;
  std::vector<void*> blocks(2 * size_t(count), nullptr);
  for (void*& block : blocks) must(ncclMemAlloc(&block, 4096));
  repeat(count, [&](int i) { must(ncclMemFree(blocks[2 * size_t(i)])); });
  const double micros = micros_each(kTimedAllocations, [&] {
    repeat(kTimedAllocations, [&](int) {
      void* block = nullptr;
      must(ncclMemAlloc(&block, kBytes));
      must(ncclAllReduce(block, block, kBytes, ncclUint8, ncclSum, world, nullptr));
      must(ncclMemFree(block));
    });
  });
  repeat(count, [&](int i) { must(ncclMemFree(blocks[2 * size_t(i) + 1])); });
  return micros;
}

// A rank spins while its peer has no core, which can only add to its time.
double least_of_tries(const std::function<double(int)>& measure, int size) {
  constexpr int kMostTries = 9;
  constexpr float kSecondsForTries = 3;
  const std::time_t start = std::time(nullptr);
  double least = measure(size);
  for (int tries = 1; tries < kMostTries; ++tries) {
    auto seconds = float(std::time(nullptr) - start);
    must(ncclAllReduce(&seconds, &seconds, 1, ncclFloat32, ncclMax, world, nullptr));
    if (seconds > kSecondsForTries) break;
    least = std::min(least, measure(size));
  }
  return least;
}

struct Table {
  const char* name;
  int size;
  std::function<double(int)> measure;
};

}  // namespace

int main(int count, char** arguments) {
  const bool two_hosts = count > 1 && std::atoi(arguments[1]) > 1;
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  setenv("TUTTI_DEVICE", "host", 1);
  std::array<int, 2> pipe_ends{};
  if (pipe(pipe_ends.data()) != 0) return 1;
  rank = fork() == 0 ? 1 : 0;
  if (two_hosts) setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);
  ncclUniqueId id;
  if (rank == 0) must(ncclGetUniqueId(&id));
  if (rank == 1) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if ((rank == 0 ? write(pipe_ends[1], &id, sizeof id) : read(pipe_ends[0], &id, sizeof id)) < 0) {
    return 1;
  }
  must(ncclCommInitRank(&world, 2, id, rank));

  const std::vector<Table> tables{
      {"Split and Destroy, beside N communicators", 200, split_beside_communicators},
      {"A call in a group over N communicators", 50, group_over_communicators},
      {"AllReduce in a group of N", 4000, collectives_in_group},
      {"Send or Recv in a group of N", 4000, [](int n) { return transfers_in_group(n, 1 - rank); }},
      {"The same, to the rank itself", 4000, [](int n) { return transfers_in_group(n, rank); }},
      {"AllReduce in a stream of N", 4000, calls_in_stream},
      {"One of N registrations", 4000, registrations},
      {"Allocate, use and free, beside N allocations", 2000, allocation_beside_others}};
  if (rank == 0)
    printf("%-46s %6s %10s %10s %6s\n", "CPU time of", "N", "us at N", "at 10 N", "ratio");
  for (const auto& [name, size, measure] : tables) {
    const double small = least_of_tries(measure, size);
    const double large = least_of_tries(measure, 10 * size);
    if (rank == 0)
      printf("%-46s %6d %10.2f %10.2f %6.1f\n", name, size, small, large, large / small);
    fflush(stdout);
  }
  must(ncclCommDestroy(world));
  return 0;
}

// What a message costs. NCCL's transport takes three work requests for each (the receiver's receive
// and its write to the sender's queue, and the sender's write), four with adaptive routing, and two
// trips.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <csignal>

#include "rdma/rig.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TUTTI_COUNTS_THE_SYSTEM 0
#else
#define TUTTI_COUNTS_THE_SYSTEM 1
#endif

namespace {
thread_local uint64_t allocations_of_thread = 0;
thread_local volatile sig_atomic_t system_calls_of_thread = 0;
}  // namespace

#if TUTTI_COUNTS_THE_SYSTEM
void* operator new(size_t bytes) {
  ++allocations_of_thread;
  void* const block = std::malloc(std::max<size_t>(bytes, 1));
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
#endif

namespace tutti::test {
namespace {

// From here on the thread's system calls are counted instead of made, but for those that end a
// thread, and those by which it waits for a mutex that the service thread happens to hold.
bool trap_system_calls() {
  signal(SIGSYS, [](int) { system_calls_of_thread = system_calls_of_thread + 1; });
  std::vector<sock_filter> program{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr))};
  for (const uint32_t call :
       {SYS_futex, SYS_rt_sigreturn, SYS_rt_sigprocmask, SYS_madvise, SYS_munmap, SYS_exit}) {
    program.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1));
    program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
  }
  program.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP));
  const sock_fprog filter{uint16_t(program.size()), program.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

// One thread drives both ends.
struct BothEnds {
  void pass(size_t bytes, bool is_registered, int messages) {
    const auto payload = [&](size_t end) {
      return Payload{data[end]->data(), bytes,
                     is_registered ? memory[end] : NetworkMemory::Unregistered};
    };
    for (int i = 0; i < messages; ++i) {
      const uint64_t number = ends[1]->receive(kToFirst, {1, stamp}, payload(1));
      ends[0]->send(kToSecond, {1, stamp}, payload(0));
      while (ends[1]->received(kToFirst) < number || ends[0]->sent(kToSecond) < number) {
        ends[1]->progress();
        ends[0]->progress();
      }
    }
  }

  Stamp stamp = all_reduce_stamp(1);
  std::array<Network*, 2> ends{};
  std::array<std::shared_ptr<Bytes>, 2> data;
  std::array<NetworkMemory, 2> memory{};
};

void with_both_ends(bool is_infiniband, const std::function<void(BothEnds&)>& body) {
  BothEnds both;
  const auto tune = [&](fake_verbs::Controls& controls) {
    controls.cards = 1;
    controls.is_infiniband = is_infiniband;
  };
  run_pair(tune, [&](Actor& actor) {
    const Peer peer(actor);
    const auto end = size_t(actor.rank);
    const auto& data = both.data[end] = std::make_shared<Bytes>(1 << 20);
    both.ends[end] = peer.network.get();
    both.memory[end] =
        peer.network->register_memory(data->data(), data->size(), MemoryPlace::Host, -1);
    peer.network->keep(data);
    pass_message(actor, peer, 1, data->size());
    if (actor.rank == 0) std::thread(body, std::ref(both)).join();
    actor.barrier();
  });
}

TEST(Cost, IsNoMoreWorkRequestsOrTripsThanNccls) {
  for (const bool routes_adaptively : {false, true}) {
    with_both_ends(routes_adaptively, [&](BothEnds& both) {
      constexpr int kMessages = 320;
      const struct {
        size_t bytes;
        double requests, trips, inlined;
      } cases[] = {{8, 2.0625, 1.03125, 1},
                   {180, 2.0625, 1.03125, 1},
                   {8192, 2.7, 1.35, 0},
                   {8193, routes_adaptively ? 4.0 : 3.0, 2, 1},
                   {1 << 20, routes_adaptively ? 4.0 : 3.0, 2, 1}};
      for (const auto& most : cases) {
        const fake_verbs::Counts before = fake_verbs::counts();
        both.pass(most.bytes, true, kMessages);
        const fake_verbs::Counts after = fake_verbs::counts();
        const auto each = [&](uint64_t fake_verbs::Counts::*count) {
          return double(after.*count - before.*count) / kMessages;
        };
        using Counts = fake_verbs::Counts;
        // Receives are posted in batches, which need not end with the messages.
        EXPECT_LE(each(&Counts::send_requests) + each(&Counts::receive_requests),
                  most.requests + 32.0 / kMessages)
            << most.bytes;
        EXPECT_LE(each(&Counts::posts), most.trips + 2.0 / kMessages) << most.bytes;
        EXPECT_GE(each(&Counts::inlined), most.inlined) << most.bytes;
        EXPECT_EQ(after.registrations, before.registrations);
      }
    });
  }
}

TEST(Cost, IsNoSystemCallAllocationOrRegistration) {
  if (!TUTTI_COUNTS_THE_SYSTEM)
    GTEST_SKIP() << "sanitizers allocate and call the system themselves";
  if (prctl(PR_GET_SECCOMP) < 0) GTEST_SKIP() << "this kernel has no seccomp";
  with_both_ends(false, [](BothEnds& both) {
    const auto pass_all_kinds = [&] {
      for (const size_t bytes : {0, 8, 5000, 100'000, 1 << 20}) {
        for (const bool is_registered : {false, true}) both.pass(bytes, is_registered, 50);
      }
    };
    pass_all_kinds();
    const uint64_t registrations = fake_verbs::counts().registrations;
    uint64_t allocations = 0;
    int system_calls = -1;
    std::thread([&] {
      if (!trap_system_calls()) return;
      const uint64_t before = allocations_of_thread;
      pass_all_kinds();
      allocations = allocations_of_thread - before;
      syscall(SYS_getppid);  // To see that they are counted.
      system_calls = system_calls_of_thread - 1;
    }).join();
    EXPECT_EQ(system_calls, 0);
    EXPECT_EQ(allocations, 0U);
    EXPECT_EQ(fake_verbs::counts().registrations, registrations);
  });
}

TEST(Cost, IsNoCopyInABufferThatTheProgramHasRegistered) {
  with_both_ends(false, [](BothEnds& both) {
    const auto trips_for_a_message = [&] {
      const uint64_t before = fake_verbs::counts().posts;
      std::ranges::copy(seeded_bytes(1 << 20, before), both.data[0]->begin());
      both.pass(1 << 20, false, 1);
      EXPECT_TRUE(*both.data[0] == *both.data[1]);
      return fake_verbs::counts().posts - before;
    };
    const Bytes& first = *both.data[0];
    const uint64_t objects = fake_verbs::counts().live_objects;
    for (const size_t end : {0, 1})
      both.ends[end]->register_buffer(both.data[end]->data(), first.size(), MemoryPlace::Host, -1);
    EXPECT_LE(trips_for_a_message(), 4U);
    for (const size_t end : {0, 1})
      both.ends[end]->deregister_buffer(both.data[end]->data(), first.size());
    EXPECT_EQ(fake_verbs::counts().live_objects, objects);
    EXPECT_GE(trips_for_a_message(), 16U);
  });
}

// The benchmark. Its times include the stand-in's own work, which copies every byte twice.
TEST(Cost, DISABLED_ProcessorTime) {
  with_both_ends(false, [](BothEnds& both) {
    const auto seconds = [] {
      timespec time{};
      clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
      return double(time.tv_sec) + double(time.tv_nsec) * 1e-9;
    };
    for (const size_t bytes : {8, 1024, 8192, 8193}) {
      constexpr int kMessages = 100'000;
      double least = INFINITY;
      for (int round = 0; round < 7; ++round) {
        const double start = seconds();
        both.pass(bytes, true, kMessages);
        least = std::min(least, seconds() - start);
      }
      fmt::print("{:>6} bytes: {:.0f} ns for both ends\n", bytes, least / kMessages * 1e9);
    }
    std::fflush(stdout);
  });
}

}  // namespace
}  // namespace tutti::test

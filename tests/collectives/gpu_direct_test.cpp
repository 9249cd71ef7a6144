// The built-in RDMA transport with GPU ranks. The stand-in's cards reach only virtual GPUs.
#include <cstdlib>

#include "collectives/scenario.h"
#include "support/faults.h"
#include "support/programs.h"
#include "support/world.h"

namespace tutti::test {
namespace {

constexpr const char* kSlotsOnGpu = "slots for NET/IB in GPU memory";

void run_on_two_hosts(const Environment& variables, const Body& body) {
  if (std::getenv("VIRTUAL_GPUS") == nullptr) GTEST_SKIP() << "It needs virtual GPUs.";
  Environment environment = with_verbs();
  environment.insert(
      environment.end(),
      {{"NCCL_DEBUG", "INFO"}, {"NCCL_DEBUG_SUBSYS", "NET"}, {"NCCL_NET_GDR_LEVEL", "SYS"}});
  environment.insert(environment.end(), variables.begin(), variables.end());
  run_world({.kind = tuttiKindDevice, .processes = 2, .environment = environment, .hosts = {0, 1}},
            body);
}

void expect_of_gpu_ranks(const Environment& variables, const std::vector<std::string>& in_log) {
  run_on_two_hosts(variables, [&](Worker& worker) {
    for (int round = 0; round < 4; ++round) {
      verify(worker.everyone(), {{.count = 1}, {.count = 3001}, {.count = 100'000}});
    }
    worker.barrier();
    const std::string log = worker.board().log_of_round();
    for (const std::string& part : in_log) EXPECT_THAT(log, testing::HasSubstr(part));
  });
}

// Each rank sends a short, a long and a short message from the first half of its buffer, and
// receives its peer's in the second.
class Swapper {
 public:
  static constexpr size_t kHalf = 1'000'000;
  static constexpr size_t kStart = 4099;

  Swapper(Worker& worker, Memory memory)
      : comm_(worker.everyone().handle()),
        rank_(worker.first_rank()),
        buffer_(rank_, memory, kStart + 2 * kHalf) {}

  void set_registered(bool is_wanted) {
    if (handle_ != nullptr) MUST(ncclCommDeregister(comm_, std::exchange(handle_, nullptr)));
    if (is_wanted) MUST(ncclCommRegister(comm_, buffer_.data() + kStart, 2 * kHalf, &handle_));
  }

  void swap() {
    const int peer = 1 - rank_.number();
    ++round_;
    std::vector<std::byte> contents(buffer_.size());
    fill(contents, kStart, rank_.number());
    buffer_.write(contents.data(), contents.size());
    MUST(in_group([&] {
      std::byte* at = buffer_.data() + kStart;
      for (const size_t bytes : {size_t{1000}, kHalf - 1007, size_t{7}}) {
        MUST(ncclSend(at, bytes, ncclUint8, peer, comm_, rank_.stream(tuttiKindDevice)));
        MUST(ncclRecv(at + kHalf, bytes, ncclUint8, peer, comm_, rank_.stream(tuttiKindDevice)));
        at += bytes;
      }
      return ncclSuccess;
    }));
    buffer_.fetch(contents.size(), Lane::Usual);
    rank_.wait();
    fill(contents, kStart + kHalf, peer);
    EXPECT_TRUE(std::equal(contents.begin(), contents.end(), buffer_.fetched())) << round_;
  }

 private:
  void fill(std::vector<std::byte>& contents, size_t start, int sender) const {
    for (size_t at = 0; at < kHalf; ++at)
      contents[start + at] = std::byte((at * 7 + round_ + size_t(sender) * 31) % 251);
  }

  ncclComm_t comm_;
  Rank& rank_;
  Buffer buffer_;
  void* handle_ = nullptr;
  size_t round_ = 0;
};

// Registration is local, so all four pairings must work.
void swap_in_each_pairing(Worker& worker) {
  for (const Memory memory : {Memory::Device, Memory::LibraryDevice}) {
    Swapper swapper(worker, memory);
    for (const int registered_ranks : {3, 1, 2, 0}) {
      swapper.set_registered((registered_ranks >> worker.first_rank().number() & 1) != 0);
      swapper.swap();
    }
  }
  worker.barrier();
  EXPECT_THAT(worker.board().log_of_round(), testing::HasSubstr("with NET/IB, for zero-copy"));
}

TEST(Gpu_Direct, SendsAndReceivesInRegisteredBuffers) {
  run_on_two_hosts({}, swap_in_each_pairing);
  run_on_two_hosts({{"FAKE_VERBS_GPU", "peermem"}, {"NCCL_NET_FORCE_FLUSH", "1"}},
                   swap_in_each_pairing);
}

TEST(Gpu_Direct, GoesOnOverTcpWithRegisteredBuffers) {
  run_on_two_hosts(
      {{"FAKE_VERBS_FAULT_EVERY", "10"}, {"FAKE_VERBS_CARDS", "1"}}, [](Worker& worker) {
        swap_in_each_pairing(worker);
        EXPECT_THAT(worker.board().log_of_round(), testing::HasSubstr("goes on over TCP"));
      });
}

// Through slots, a Send of this size would end with no Recv.
TEST(Gpu_Direct, TakesALargeSendFromItsBufferUntilAnAbort) {
  run_on_two_hosts({}, [](Worker& worker) {
    Communicator comm(worker, {.settings = short_waits(false)});
    Rank& rank = worker.first_rank();
    const Buffer buffer(rank, Memory::Device, 300'000);
    void* handle = nullptr;
    MUST(ncclCommRegister(comm.handle(), buffer.data(), buffer.size(), &handle));
    if (rank.number() == 0) {
      MUST(ncclSend(buffer.data(), buffer.size(), ncclUint8, 1, comm.handle(),
                    rank.stream(tuttiKindDevice)));
      EXPECT_THAT(wait_for_stall_report(worker, 1), testing::HasSubstr("Send"));
      EXPECT_TRUE(rank.is_busy());
    }
    worker.barrier();
    expect_prompt_end(comm, true);
    rank.wait();
  });
}

TEST(Gpu_Direct, RegistersSlotsThroughADmaBuf) { expect_of_gpu_ranks({}, {kSlotsOnGpu}); }

TEST(Gpu_Direct, RegistersSlotsByAddressAndFlushes) {
  expect_of_gpu_ranks({{"FAKE_VERBS_GPU", "peermem"}, {"NCCL_NET_FORCE_FLUSH", "1"}},
                      {kSlotsOnGpu, "with flushes"});
}

TEST(Gpu_Direct, GivesWayToHostMemoryWhereTheCardHasNeither) {
  expect_of_gpu_ranks({{"FAKE_VERBS_GPU", "none"}},
                      {"no dma-buf", "slots for NET/IB in pinned host"});
}

TEST(Gpu_Direct, UsesNoDmaBufWhereToldNotTo) {
  expect_of_gpu_ranks({{"NCCL_DMABUF_ENABLE", "0"}},
                      {"NCCL_DMABUF_ENABLE is 0", "slots for NET/IB in pinned host"});
}

TEST(Gpu_Direct, GoesOnOverTcpWithSlotsInGpuMemory) {
  expect_of_gpu_ranks({{"FAKE_VERBS_FAULT_EVERY", "10"}, {"FAKE_VERBS_CARDS", "1"}},
                      {kSlotsOnGpu, "goes on over TCP"});
}

}  // namespace
}  // namespace tutti::test

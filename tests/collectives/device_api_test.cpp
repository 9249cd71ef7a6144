// Windows and device communicators, as a program's own kernels use them.
#include "collectives/client_kernels.h"
#include "collectives/team_windows.h"
#include "support/faults.h"

extern "C" const char tutti_client_kernels_image[];

namespace tutti::test {
namespace {

constexpr uint32_t kClientLayouts = kThreads2 | kGrouped3 | kProcesses2 | kProcesses4 | kGpuOnly;
constexpr size_t kClientBytes = sizeof(uint32_t) * kClientBlocks * kClientThreads;

ncclDevCommRequirements usual_requirements() {
  ncclDevCommRequirements requirements = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  requirements.lsaBarrierCount = kClientBlocks;
  return requirements;
}

// A device communicator on each of a worker's ranks, and the kernels of client_kernels.cu.
class Client {
 public:
  Client(Communicator& comm, TeamWindows& words, TeamWindows& sums,
         [[maybe_unused]] const char* kernel)
      : comm_(comm) {
    MUST(comm.for_each_grouped([&](Rank& rank, ncclComm_t handle) {
      Seat& seat = seats_[rank.number()];
      seat.given.words = reinterpret_cast<uint32_t*>(words.data(rank));
      seat.given.sums = reinterpret_cast<uint32_t*>(sums.data(rank));
      ncclDevResourceRequirements slots{};
      const int count = ncclLLA2ACalcSlots(ncclTeamLsa(handle).nRanks * kClientThreads, 12);
      MUST(ncclLLA2ACreateRequirement(kClientBlocks, count, &seat.given.exchange, &slots));
      ncclDevCommRequirements requirements = usual_requirements();
      requirements.resourceRequirementsList = &slots;
      return ncclDevCommCreate(handle, &requirements, &seat.given.comm);
    }));
    for (Rank& rank : comm.worker().ranks()) {
      if (comm.handle(rank) == nullptr) continue;
      sums.write(rank, {0});
      rank.enter();
      [[maybe_unused]] Seat& seat = seats_[rank.number()];
      MUST_CUDA(cuModuleLoadData(&seat.module, tutti_client_kernels_image));
      MUST_CUDA(cuModuleGetFunction(&seat.kernel, seat.module, kernel));
      launch(rank, 0, 0);  // A first launch may wait for a peer's kernel.
      rank.wait();
    }
    comm.worker().barrier();
  }

  void launch(Rank& rank, uint32_t first_round, uint32_t rounds) {
    Seat& seat = seats_[rank.number()];
    seat.given.first_round = first_round;
    seat.given.rounds = rounds;
    [[maybe_unused]] void* argument = &seat.given;
    rank.enter();
    MUST_CUDA(cuLaunchKernel(seat.kernel, kClientBlocks, 1, 1, kClientThreads, 1, 1, 0,
                             rank.stream(tuttiKindDevice), &argument, nullptr));
  }
  ncclResult_t destroy(const Rank& rank) {
    return ncclDevCommDestroy(comm_.handle(rank), &seats_[rank.number()].given.comm);
  }

 private:
  struct Seat {
    ClientArguments given{};
    struct CUmod_st* module = nullptr;
    struct CUfunc_st* kernel = nullptr;
  };

  Communicator& comm_;
  std::map<int, Seat> seats_;
};

// The ranks' buffers begin in different pages of their allocations.
size_t pages_and_a_bit(int rank) { return size_t(rank % 2) * 2 * kMiB + 4096; }

void verify_client(Worker& worker, const char* kernel) {
  Communicator& comm = worker.everyone();
  if (!has_device_api(comm)) return;
  TeamWindows sums(comm, kClientBytes);
  TeamWindows words(comm, kClientBytes, pages_and_a_bit);
  Client client(comm, words, sums, kernel);
  for (const uint32_t first_round : {0, 3}) {
    for (Rank& rank : worker.ranks()) client.launch(rank, first_round, 3);
  }
  for (Rank& rank : worker.ranks()) {
    const ncclTeam team = ncclTeamLsa(comm.handle(rank));
    std::vector<uint32_t> expected(kClientBytes / sizeof(uint32_t));
    for (uint32_t thread = 0; thread < expected.size(); ++thread) {
      for (int each = 0; each < 6 * team.nRanks; ++each) {
        expected[thread] += client_word(rank.number() - team.rank + each / 6, each % 6, thread);
      }
    }
    EXPECT_EQ(sums.read<uint32_t>(rank), expected);
  }
  worker.barrier();
  for (const Rank& rank : worker.ranks()) {
    EXPECT_EQ(client.destroy(rank), ncclSuccess);
    EXPECT_EQ(client.destroy(rank), ncclInvalidArgument);
  }
}

template <typename T>
T field_at(const std::array<std::byte, 256>& bytes, size_t offset) {
  T field;
  std::memcpy(&field, &bytes[offset], sizeof field);
  return field;
}

uint8_t byte_at(Rank& rank, [[maybe_unused]] const void* on_gpu) {
  uint8_t byte = 0;
  rank.enter();
  MUST_CUDA(cuMemcpyDtoHAsync(&byte, CUdeviceptr(on_gpu), 1, rank.stream(tuttiKindDevice)));
  rank.wait();
  return byte;
}

void expect_peers_reached(Communicator& comm, TeamWindows& windows, size_t bytes) {
  Rank& rank = comm.worker().first_rank();
  std::vector<uint8_t> contents(bytes);
  contents.back() = uint8_t(100 + rank.number());
  windows.write(rank, contents);
  comm.worker().barrier();
  for (int peer = 0; peer < comm.size(); ++peer) {
    void* address = nullptr;
    MUST(ncclGetPeerDevicePointer(windows.handle(rank), bytes - 1, peer, &address));
    const int in_team = ncclTeamRankToLsa(comm.handle(), ncclTeamWorld(comm.handle()), peer);
    EXPECT_EQ(address != nullptr, in_team >= 0);
    if (in_team < 0) continue;
    EXPECT_EQ(comm.host_of(peer), comm.host_of(rank.number()));
    EXPECT_EQ(byte_at(rank, address), 100 + peer);
    void* same = nullptr;
    MUST(ncclGetLsaDevicePointer(windows.handle(rank), bytes - 1, in_team, &same));
    EXPECT_EQ(same, address);
  }
  comm.worker().barrier();
}

}  // namespace

SCENARIO(DeviceApiBarriersAndPointers, kClientLayouts) {
  verify_client(worker, "client_read_peers");
}

SCENARIO(DeviceApiSmallAllToAll, kClientLayouts) { verify_client(worker, "client_exchange"); }

// Ranks deregister at different times, so they differ in which offsets are free.
SCENARIO(DeviceApiWindowsComeAndGo, kThreads2 | kProcesses4 | kGpuOnly) {
  Communicator& comm = worker.everyone();
  if (!has_device_api(comm)) return;
  Rank& rank = worker.first_rank();
  const Buffer stale_memory(rank, Memory::LibraryDevice, 5 * kMiB);
  for (int round = 0; round < 3; ++round) {
    ncclWindow_t stale = nullptr;
    MUST(ncclCommWindowRegister(comm.handle(), stale_memory.data(), 5 * kMiB, &stale, 0));
    const bool is_early = worker.random().below(2) == rank.number() % 2;
    if (is_early) MUST(ncclCommWindowDeregister(comm.handle(), stale));
    const size_t bytes = 1 + worker.random().below(3 * kMiB);
    TeamWindows windows(comm, bytes, pages_and_a_bit);
    if (!is_early) MUST(ncclCommWindowDeregister(comm.handle(), stale));
    expect_peers_reached(comm, windows, bytes);
  }
}

// XLA takes all its windows from one pool.
SCENARIO(DeviceApiWindowsShareTheirAllocation, kProcesses2 | kGpuOnly) {
  Communicator& comm = worker.everyone();
  if (!has_device_api(comm)) return;
  const Buffer pool(worker.first_rank(), Memory::LibraryDevice, 6 * kMiB);
  std::array<ncclWindow_t, 3> windows{};
  std::array<void*, 3> at_peer{};
  for (size_t index = 0; index < windows.size(); ++index) {
    MUST(ncclCommWindowRegister(comm.handle(), pool.data() + index * kMiB, 4096, &windows[index],
                                0));
    MUST(ncclGetPeerDevicePointer(windows[index], 0, 1 - comm.position(), &at_peer[index]));
    EXPECT_EQ(uintptr_t(at_peer[index]) - uintptr_t(at_peer[0]), index * kMiB);
    if (index > 0) MUST(ncclCommWindowDeregister(comm.handle(), windows[index - 1]));
  }
  MUST(ncclCommWindowDeregister(comm.handle(), windows.back()));
}

// As PyTorch's and XLA's allocators make it.
SCENARIO(DeviceApiWindowOverSeveralAllocations, kProcesses2 | kGpuOnly) {
#if TUTTI_HAS_CUDA
  Communicator& comm = worker.everyone();
  if (!has_device_api(comm)) return;
  Rank& rank = worker.first_rank();
  rank.enter();
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, properties_of(comm.handle()).cudaDev};
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  const size_t piece = rank.number() == 0 ? 2 * kMiB : 6 * kMiB;
  CUdeviceptr base = 0;
  MUST_CUDA(cuMemAddressReserve(&base, 6 * kMiB, 0, 0, 0));
  for (size_t at = 0; at < 6 * kMiB; at += piece) {
    CUmemGenericAllocationHandle memory = 0;
    MUST_CUDA(cuMemCreate(&memory, piece, &properties, 0));
    MUST_CUDA(cuMemMap(base + at, piece, 0, memory, 0));
    MUST_CUDA(cuMemRelease(memory));
  }
  MUST_CUDA(cuMemSetAccess(base, 6 * kMiB, &access, 1));
  for (int part = 0; part < 6; ++part) {
    MUST_CUDA(cuMemsetD8Async(base + part * kMiB, 10 * rank.number() + part, kMiB,
                              rank.stream(tuttiKindDevice)));
  }
  rank.wait();
  ncclWindow_t window = nullptr;
  MUST(ncclCommWindowRegister(comm.handle(), reinterpret_cast<void*>(base + kMiB), 4 * kMiB,
                              &window, 0));
  for (int part = 1; part < 5; ++part) {
    void* address = nullptr;
    MUST(ncclGetPeerDevicePointer(window, (part - 1) * kMiB, 1 - rank.number(), &address));
    EXPECT_EQ(byte_at(rank, address), 10 * (1 - rank.number()) + part);
  }
  MUST(ncclCommWindowDeregister(comm.handle(), window));
  MUST_CUDA(cuMemUnmap(base, 6 * kMiB));
  MUST_CUDA(cuMemAddressFree(base, 6 * kMiB));
#else
  static_cast<void>(worker);
#endif
}

// The offsets are those in NVIDIA's headers of each release.
SCENARIO(DeviceApiOfEachRelease, kProcesses2 | kGpuOnly) {
  Communicator& comm = worker.everyone();
  if (!has_device_api(comm)) return;
  const struct {
    unsigned version;
    size_t requirements, bytes, rank, flat_base, stride, barrier, abort_flag;
  } releases[] = {{22809, 56, 200, 0, 48, 64, 120, 0},   {22902, 72, 200, 0, 48, 64, 120, 0},
                  {22907, 88, 224, 0, 48, 64, 120, 216}, {23007, 96, 240, 8, 56, 72, 128, 208},
                  {23102, 120, 248, 8, 48, 56, 80, 168}, {23203, 120, 248, 8, 48, 56, 80, 168}};
  for (const auto& release : releases) {
    SCOPED_TRACE(release.version);
    alignas(8) std::array<std::byte, 256> made;
    made.fill(std::byte{0xee});
    auto* const as_comm = reinterpret_cast<ncclDevComm*>(made.data());
    ncclDevCommRequirements asked = usual_requirements();
    asked.size = release.requirements;
    asked.version = release.version;
    if (release.version < 22900) {  // As PyTorch 2.11 asks.
      const std::array<int, 14> words{0, 0, 0, 0, 0, 0, kClientBlocks, kClientBlocks};
      std::memcpy(&asked, words.data(), sizeof words);
    }
    MUST(ncclDevCommCreate(comm.handle(), &asked, as_comm));
    EXPECT_EQ(made[release.bytes], std::byte{0xee});
    EXPECT_EQ(made[release.bytes - 1], std::byte{0});
    EXPECT_THAT((field_at<std::array<int, 6>>(made, release.rank)),
                testing::ElementsAre(comm.position(), 2, INT_MIN, comm.position(), 2, INT_MIN));
    EXPECT_EQ(field_at<ncclLsaBarrierHandle>(made, release.barrier).nBarriers, kClientBlocks);
    const size_t stride = size_t{field_at<uint32_t>(made, release.stride)} << 32;
    EXPECT_NE(stride, 0U);
    EXPECT_EQ(byte_at(worker.first_rank(), field_at<char*>(made, release.flat_base) + stride), 0);
    if (release.abort_flag != 0) {
      EXPECT_EQ(byte_at(worker.first_rank(), field_at<void*>(made, release.abort_flag)), 0);
    }
    EXPECT_EQ(ncclDevCommDestroy(comm.handle(), as_comm), ncclSuccess);
  }
}

SCENARIO(DeviceApiSaysWhatIsWrong, kProcesses2 | kGpuOnly) {
  Communicator& comm = worker.everyone();
  Rank& rank = worker.first_rank();
  ncclDevComm made{};
  ncclDevCommRequirements asked = usual_requirements();
  void* address = nullptr;
  if (!has_device_api(comm)) {
    EXPECT_REFUSED(ncclDevCommCreate(comm.handle(), &asked, &made), ncclInvalidUsage,
                   "reach each other");
    return;
  }
  asked.ginSignalCount = 1;
  EXPECT_REFUSED(ncclDevCommCreate(comm.handle(), &asked, &made), ncclInvalidArgument, "GIN");
  (asked = usual_requirements()).lsaMultimem = true;
  EXPECT_REFUSED(ncclDevCommCreate(comm.handle(), &asked, &made), ncclInvalidArgument, "multimem");
  (asked = usual_requirements()).version = NCCL_VERSION(2, 32, 6);
  EXPECT_REFUSED(ncclDevCommCreate(comm.handle(), &asked, &made), ncclInvalidUsage, "23206");
  (asked = {}).lsaBarrierCount = 1;
  EXPECT_REFUSED(ncclDevCommCreate(comm.handle(), &asked, &made), ncclInvalidUsage,
                 "not initialized");
  {
    TeamWindows windows(comm, 4096);
    EXPECT_REFUSED(ncclGetPeerDevicePointer(windows.handle(rank), 4096, 0, &address),
                   ncclInvalidArgument, "offset 4096");
    EXPECT_REFUSED(ncclGetLsaDevicePointer(windows.handle(rank), 0, 2, &address),
                   ncclInvalidArgument, "lsaRank 2");
    EXPECT_EQ(ncclGetLsaMultimemDevicePointer(windows.handle(rank), 0, &(address = &made)),
              ncclSuccess);
    EXPECT_EQ(address, nullptr);
  }
  {
    TeamWindows shifted(comm, 4096, [](int number) { return size_t(number) * 4096; });
    EXPECT_REFUSED(ncclGetPeerDevicePointer(shifted.handle(rank), 0, 0, &address), ncclInvalidUsage,
                   "4096 bytes on rank 1");
  }
  const Buffer mixed(rank, rank.number() == 1 ? Memory::Device : Memory::LibraryDevice, 4096);
  ncclWindow_t window = nullptr;
  MUST(ncclCommWindowRegister(comm.handle(), mixed.data(), 4096, &window, 0));
  EXPECT_REFUSED(ncclGetPeerDevicePointer(window, 0, 0, &address), ncclInvalidUsage,
                 "on rank 1, the memory at");
  MUST(ncclCommWindowDeregister(comm.handle(), window));
  EXPECT_REFUSED(ncclGetPeerDevicePointer(window, 0, 0, &address), ncclInvalidArgument,
                 "is not registered");
  verify(comm, {{.count = 1000}});
}

// Rank 1 never comes. Its abort alone must not let rank 0's kernel go on without its data.
SCENARIO(DeviceApiAbortEndsAWaitingKernel, kThreads2 | kProcesses2 | kGpuOnly | kFault) {
  for (const char* kernel : {"client_read_peers", "client_exchange"}) {
    Communicator comm(worker);
    if (!has_device_api(comm)) return;
    Rank& rank = worker.first_rank();
    TeamWindows sums(comm, kClientBytes);
    TeamWindows words(comm, kClientBytes);
    Client client(comm, words, sums, kernel);
    if (rank.number() == 0) client.launch(rank, 0, 1);
    worker.barrier();
    if (rank.number() == 0) {
      EXPECT_TRUE(holds_within(timeout_seconds(comm.kind()),
                               [&] { return comm.async_error() != ncclSuccess; }));
      sleep_seconds(0.1);
      EXPECT_TRUE(rank.is_busy());
    }
    expect_prompt_end(comm, true);
    EXPECT_TRUE(holds_within(timeout_seconds(comm.kind()), [&] { return !rank.is_busy(); }));
    rank.wait();
  }
}

}  // namespace tutti::test

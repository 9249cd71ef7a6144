// Buffers from other allocators, and registered buffers.
#include <sys/mman.h>
#include <unistd.h>

#include <map>

#include "collectives/scenario.h"

namespace tutti::test {
namespace {

// More than verify_works needs, so that the arena stays where it was registered.
constexpr size_t kRegisteredBytes = 20 * kMiB;

Memory library_memory(const Worker& worker) {
  return worker.placement().on_gpu() ? Memory::LibraryDevice : Memory::LibraryHost;
}

Memory plain_memory(const Worker& worker) {
  return worker.placement().on_gpu() ? Memory::Device : Memory::Pageable;
}

void verify_works_up_to_megabytes(Communicator& comm, Arena& arena) {
  verify_works(comm, 1, &arena);
  verify(comm, {{.count = bulk(kMiB) + 5}, {.count = bulk(kMiB), .in_place = true}}, &arena);
}

// Registers the arena on the ranks that `registers` picks, and uses it before and after.
void verify_registered(Worker& worker, Memory memory, bool (*registers)(int rank)) {
  Communicator& comm = worker.everyone();
  Arena arena(worker, memory);
  arena.reserve(kRegisteredBytes);
  std::map<int, void*> handles;
  for (Rank& rank : worker.ranks()) {
    if (!registers(rank.number())) continue;
    const Buffer& buffer = arena.of(rank);
    MUST(
        ncclCommRegister(comm.handle(rank), buffer.data(), buffer.size(), &handles[rank.number()]));
  }
  verify_works_up_to_megabytes(comm, arena);
  worker.barrier();
  for (Rank& rank : worker.ranks()) {
    if (registers(rank.number()))
      MUST(ncclCommDeregister(comm.handle(rank), handles[rank.number()]));
  }
  verify(comm, {{.count = 300'000}}, &arena);
}

}  // namespace

// The second allocation is likely to get the first one's address, which peers may have mapped.
SCENARIO(LibraryMemory, kCore) {
  for (int allocation = 0; allocation < 2; ++allocation) {
    Arena arena(worker, library_memory(worker));
    arena.reserve(kRegisteredBytes);
    verify_works_up_to_megabytes(worker.everyone(), arena);
  }
}

SCENARIO(RegisteredLibraryMemory, kThreads2 | kProcesses2 | kProcesses4 | kMixed8) {
  verify_registered(worker, library_memory(worker), [](int) { return true; });
}

SCENARIO(RegisteredPlainMemory, kProcesses2) {
  verify_registered(worker, plain_memory(worker), [](int) { return true; });
}

// Registration is local, so ranks may differ in it, and in their allocators.
SCENARIO(OnlySomeRanksRegister, kProcesses2 | kProcesses4) {
  verify_registered(worker, library_memory(worker), [](int rank) { return rank % 2 == 0; });
  const Memory memory = worker.drives(1) ? plain_memory(worker) : library_memory(worker);
  verify_registered(worker, memory, [](int) { return true; });
}

SCENARIO(Windows, kThreads2 | kGrouped3 | kProcesses2 | kProcesses4) {
  Communicator& comm = worker.everyone();
  Arena arena(worker, library_memory(worker));
  arena.reserve(kRegisteredBytes);
  std::map<int, ncclWindow_t> windows;
  MUST(comm.for_each_grouped([&](Rank& rank, ncclComm_t handle) {
    return ncclCommWindowRegister(handle, arena.of(rank).data(), arena.of(rank).size(),
                                  &windows[rank.number()], NCCL_WIN_COLL_SYMMETRIC);
  }));
  verify_works_up_to_megabytes(comm, arena);
  worker.barrier();
  for (Rank& rank : worker.ranks()) {
    MUST(ncclCommWindowDeregister(comm.handle(rank), windows[rank.number()]));
  }
}

SCENARIO(PinnedManagedAndPoolMemory, kThreads2 | kGrouped3 | kProcesses2 | kGpuOnly) {
  for (const Memory memory : {Memory::Pool, Memory::Pinned, Memory::Managed}) {
    Arena arena(worker, memory);
    verify_works(worker.everyone(), 0.5, &arena);
  }
}

// Guard bytes show a write past the end, but only a missing page shows a read.
SCENARIO(ReadsNothingPastTheEnd, kThreads2 | kProcesses2 | kHostOnly) {
  const auto page = size_t(getpagesize());
  auto* start = static_cast<uint8_t*>(
      mmap(nullptr, kMiB + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_NE(start, MAP_FAILED);
  ASSERT_EQ(mprotect(start + kMiB, page, PROT_NONE), 0);
  ncclComm_t comm = worker.everyone().handle();
  for (const size_t bytes : {2, 6, 62, 4098, 70'002, 1'000'002}) {
    for (const ncclDataType_t type : {ncclUint8, ncclBfloat16, ncclFloat8e4m3}) {
      uint8_t* buffer = start + kMiB - bytes;
      const size_t count = bytes / format_of(type).width;
      std::memset(buffer, worker.drives(0) ? 0x11 : 0x22, bytes);
      MUST(ncclAllReduce(buffer, buffer, count, type, ncclMax, comm, nullptr));
      MUST(ncclBcast(buffer, count, type, 1, comm, nullptr));
      EXPECT_EQ(size_t(std::count(buffer, buffer + bytes, 0x22)), bytes);
    }
  }
  munmap(start, kMiB + page);
}

}  // namespace tutti::test

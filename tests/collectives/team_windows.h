// Windows on GPUs, for the tests of the device API and of one-sided calls.
#pragma once

#include <nccl_device.h>

#include <cstring>
#include <map>

#include "collectives/scenario.h"

namespace tutti::test {

inline ncclCommProperties properties_of(ncclComm_t comm) {
  ncclCommProperties properties = NCCL_COMM_PROPERTIES_INITIALIZER;
  MUST(ncclCommQueryProperties(comm, &properties));
  return properties;
}

// Where it has none, the test shows as skipped unless it fails.
inline bool has_device_api(const Communicator& comm) {
  const bool has_it = properties_of(comm.handle()).deviceApiSupport;
  if (!has_it) comm.worker().board().skip_reason = "These ranks form no LSA teams.";
  return has_it;
}

// A window on each of a worker's ranks. It begins `skipped(rank)` bytes into its allocation, and is
// made and destroyed together.
class TeamWindows {
 public:
  TeamWindows(
      Communicator& comm, size_t bytes, size_t (*skipped)(int rank) = [](int) { return size_t{0}; })
      : comm_(comm),
        arena_(comm.worker(), Memory::LibraryDevice),
        skipped_(skipped),
        bytes_(bytes) {
    size_t most_skipped = 0;
    for (const int rank : comm.members()) most_skipped = std::max(most_skipped, skipped(rank));
    arena_.reserve(most_skipped + bytes);
    MUST(comm.for_each_grouped([&](Rank& rank, ncclComm_t handle) {
      return ncclCommWindowRegister(handle, data(rank), bytes, &handles_[rank.number()],
                                    NCCL_WIN_COLL_SYMMETRIC);
    }));
  }
  TeamWindows(const TeamWindows&) = delete;
  ~TeamWindows() {
    for (const Rank& rank : comm_.worker().ranks()) {
      if (ncclComm_t own = comm_.handle(rank)) MUST(ncclCommWindowDeregister(own, handle(rank)));
    }
  }

  ncclWindow_t handle(const Rank& rank) { return handles_[rank.number()]; }
  std::byte* data(const Rank& rank) { return arena_.of(rank).data() + skipped_(rank.number()); }

  // Both wait for the rank's streams.
  void write(Rank& rank, const std::vector<uint8_t>& contents) {
    std::vector<std::byte> whole(skipped_(rank.number()) + bytes_);
    std::memcpy(&whole[skipped_(rank.number())], contents.data(), contents.size());
    arena_.of(rank).write(whole.data(), whole.size());
    rank.wait();
  }
  template <typename T = uint8_t>
  std::vector<T> read(Rank& rank) {
    arena_.of(rank).fetch(skipped_(rank.number()) + bytes_, Lane::Usual);
    rank.wait();
    std::vector<T> contents(bytes_ / sizeof(T));
    std::memcpy(contents.data(), arena_.of(rank).fetched() + skipped_(rank.number()), bytes_);
    return contents;
  }

 private:
  Communicator& comm_;
  Arena arena_;
  size_t (*skipped_)(int rank);
  size_t bytes_;
  std::map<int, ncclWindow_t> handles_;
};

#define EXPECT_REFUSED(call, code, words)                                \
  do {                                                                   \
    EXPECT_EQ((call), (code)) << ncclGetLastError(nullptr);              \
    EXPECT_THAT(ncclGetLastError(nullptr), ::testing::HasSubstr(words)); \
  } while (false)

}  // namespace tutti::test

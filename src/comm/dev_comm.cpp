#include "comm/dev_comm.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <optional>

#include "comm/dev_comm_layouts.h"
#include "comm/group.h"

namespace tutti::comm {
namespace {

constexpr size_t kHandleUnit = 128;
constexpr size_t kMostResourceBytes = kHandleUnit << 32;
constexpr size_t kMostAlignment = size_t{2} << 20;  // That of the window.
constexpr size_t kMostRequirements = 1 << 20;       // A longer list has a loop.

// What the program has asked for, copied, as a group may outlast its structures.
struct Wishes {
  unsigned version;
  ncclLsaBarrierHandle barriers = {}, hybrid_barriers = {};
  std::vector<std::pair<ncclDevResourceHandle*, ncclDevResourceHandle>> handles = {};
  size_t bytes = 0;
};

ncclDevResourceHandle place_buffer(const Communicator& comm, Wishes& wishes, size_t bytes,
                                   size_t alignment) {
  if (alignment > kMostAlignment || (alignment != 0 && !std::has_single_bit(alignment))) {
    comm.refuse(ncclInvalidArgument, "bufferAlign {} is no power of two up to 2 MiB", alignment);
  }
  const size_t offset = round_up(wishes.bytes, std::max(alignment, kHandleUnit));
  if (bytes >= kMostResourceBytes - offset || offset >= kMostResourceBytes) {
    comm.refuse(ncclInvalidArgument, "the buffers of reqs take {} GiB or more",
                kMostResourceBytes >> 30);
  }
  wishes.bytes = offset + bytes;
  return ncclDevResourceHandle(offset / kHandleUnit);
}

// NCCL 2.28.9's requirements lack the size, magic and version in front, and its ncclDevComm is that
// of 2.29.2. PyTorch 2.11 was built with it, and asks for a few LSA and rail barriers. Nothing else
// can be told from a later structure that was never initialized.
std::optional<ncclDevCommRequirements> read_unversioned(const ncclDevCommRequirements& theirs) {
  using Requirements = ncclDevCommRequirements;
  constexpr size_t kHead = offsetof(Requirements, resourceRequirementsList);
  constexpr size_t kCountsAt = offsetof(Requirements, lsaBarrierCount) - kHead;
  constexpr size_t kEnd = offsetof(Requirements, ginConnectionType) - kHead;
  constexpr unsigned kMostBarriers = 4096;  // A later structure has a pointer in their place.
  const auto* const bytes = reinterpret_cast<const char*>(&theirs);
  const auto is_zero = [&](size_t first, size_t end) {
    return std::all_of(bytes + first, bytes + end, std::logical_not());
  };
  std::array<unsigned, 2> counts{};
  if (!is_zero(0, kCountsAt) || !is_zero(kCountsAt + sizeof counts, kEnd)) return std::nullopt;
  std::memcpy(counts.data(), bytes + kCountsAt, sizeof counts);
  if (counts[0] == 0 || std::ranges::max(counts) > kMostBarriers) return std::nullopt;
  Requirements own{};
  own.version = NCCL_VERSION(2, 29, 2);
  own.lsaBarrierCount = int(counts[0]);
  own.railGinBarrierCount = int(counts[1]);
  return own;
}

ncclDevCommRequirements in_own_layout(const Communicator& comm,
                                      const ncclDevCommRequirements& theirs) {
  if (const auto own = read_unversioned(theirs)) return *own;
  if (theirs.magic != NCCL_API_MAGIC ||
      theirs.size < offsetof(ncclDevCommRequirements, ginConnectionType)) {
    comm.refuse(ncclInvalidUsage,
                "reqs is not initialized; start it from NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER, "
                "with the headers of NCCL 2.29.2 or later");
  }
  ncclDevCommRequirements own{};
  std::memcpy(&own, &theirs, std::min(theirs.size, sizeof own));
  if (own.useRuntimeVersion) own.version = NCCL_VERSION_CODE;
  if (!knows_dev_comm_of(own.version)) {
    comm.refuse(ncclInvalidUsage,
                "the program was built for version {} of the device API, and Tutti knows those of "
                "NCCL 2.29.2 to 2.32.3",
                own.version);
  }
  return own;
}

Wishes read_wishes(const Communicator& comm, const ncclDevCommRequirements& asked, int team_size) {
  const auto refuse_if = [&](bool is_asked, const char* feature) {
    if (!is_asked) return;
    comm.refuse(ncclInvalidArgument,
                "reqs asks for {}, which Tutti lacks, as ncclCommQueryProperties says", feature);
  };
  refuse_if(asked.ginForceEnable || asked.ginConnectionType != NCCL_GIN_CONNECTION_NONE ||
                asked.ginSignalCount > 0 || asked.ginCounterCount > 0 ||
                asked.worldGinBarrierCount > 0,
            "GIN");
  refuse_if(team_size < comm.size() && (asked.barrierCount > 0 || asked.railGinBarrierCount > 0),
            "barriers between teams, and so GIN");
  refuse_if(asked.lsaMultimem, "multimem");
  refuse_if(asked.cftCaps != 0 || asked.cftBarrierCount > 0, "CFT");
  size_t seen = 0;
  const auto count_one = [&] {
    if (++seen > kMostRequirements) comm.refuse(ncclInvalidArgument, "a list of reqs has no end");
  };
  for (auto* team = asked.teamRequirementsList; team != nullptr; team = team->next) {
    count_one();
    refuse_if(team->multimem, "multimem");
  }

  Wishes wishes{asked.version};
  const auto place_barriers = [&](int count) -> ncclLsaBarrierHandle {
    if (count < 0) comm.refuse(ncclInvalidArgument, "reqs asks for {} barriers", count);
    return {place_buffer(comm, wishes, bytes_of_barriers(count, team_size), 0), count};
  };
  const int shared = has_one_barrier_handle(asked.version) ? asked.barrierCount : 0;
  wishes.barriers =
      place_barriers(shared > 0 ? std::max(shared, asked.lsaBarrierCount) : asked.lsaBarrierCount);
  wishes.hybrid_barriers = place_barriers(asked.barrierCount);
  for (auto* buffer = asked.resourceRequirementsList; buffer != nullptr; buffer = buffer->next) {
    count_one();
    refuse_if(buffer->ginSignalCount > 0 || buffer->ginCounterCount > 0, "GIN");
    const auto handle = place_buffer(comm, wishes, buffer->bufferSize, buffer->bufferAlign);
    if (buffer->outBufferHandle != nullptr) {
      wishes.handles.emplace_back(buffer->outBufferHandle, handle);
    }
  }
  return wishes;
}

// Kernels divide by multiplying with this: 2^32 / divisor, rounded down and wrapped.
uint32_t reciprocal_of(int divisor) { return uint32_t((uint64_t{1} << 32) / uint64_t(divisor)); }

void fulfil(Communicator& comm, const Wishes& wishes, void* result) {
  comm.require_usable(Communicator::Suspended);
  SymmetricMemory& memory = *comm.executor().symmetric_memory();
  const SymmetricWindow window = memory.add_zeroed(std::max<size_t>(wishes.bytes, 1));
  if (window.handle == nullptr) comm.refuse(ncclUnhandledCudaError, "{}", window.obstacle);
  ncclDevComm made{};
  made.magic = NCCL_API_MAGIC;
  made.version = wishes.version;
  made.rank = comm.rank();
  made.nRanks = comm.size();
  made.nRanks_rcp32 = reciprocal_of(made.nRanks);
  made.lsaRank = window.contents.lsaRank;
  made.lsaSize = memory.team_size();
  made.lsaSize_rcp32 = reciprocal_of(made.lsaSize);
  made.windowTable = memory.window_table();
  made.resourceWindow = window.handle;
  made.resourceWindow_inlined.lsaFlatBase = window.contents.lsaFlatBase;
  made.resourceWindow_inlined.stride4G = window.contents.stride4G;
  made.lsaBarrier = wishes.barriers;
  made.hybridLsaBarrier = wishes.hybrid_barriers;
  made.abortFlag = memory.abort_flag();
  made.cftSize = made.cftMultimemSize = 1;
  comm.count_dev_comms(1);
  write_dev_comm(made, result);
  for (const auto& [place, handle] : wishes.handles) *place = handle;
}

}  // namespace

size_t bytes_of_barriers(int barriers, int ranks) noexcept {
  return sizeof(uint32_t) * size_t(barriers) * (3 + size_t(ranks));
}

ncclResult_t create_dev_comm(Communicator& comm, const ncclDevCommRequirements& requirements,
                             void* result) {
  const ncclDevCommRequirements asked = in_own_layout(comm, requirements);
  const SymmetricMemory* const memory = comm.executor().symmetric_memory();
  if (memory == nullptr) {
    comm.refuse(ncclInvalidUsage, "this communicator has no device API, as {}",
                comm.kind() == Kind::Host ? "its ranks are on the CPU" : kNoSymmetricMemory);
  }
  return schedule_job(with_peers(
      comm.handle(), [wishes = read_wishes(comm, asked, memory->team_size()), result](
                         Communicator& subject, Meeting&) { fulfil(subject, wishes, result); }));
}

void destroy_dev_comm(Communicator& comm, const void* dev_comm) {
  SymmetricMemory* const memory = comm.executor().symmetric_memory();
  ncclWindow_t window = resource_window_of(dev_comm);
  if (window == nullptr) return;  // Programs also destroy one that they have only zeroed.
  if (memory == nullptr || comm.registrations().find_window(window) || !memory->remove(window)) {
    comm.refuse(ncclInvalidArgument,
                "devComm is already destroyed, or did not come from this communicator");
  }
  comm.count_dev_comms(-1);
}

}  // namespace tutti::comm

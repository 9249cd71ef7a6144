#include "comm/dev_comm_layouts.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace tutti::comm {
namespace {

// Offsets in bytes. A field that a release lacks has 0.
struct DevCommLayout {
  unsigned since;
  size_t bytes;
  size_t rank;  // The fields from there to resourceWindow lie alike in all releases.
  size_t flat_base, stride, lsa_barrier, abort_flag, hybrid_barrier;
};

constexpr unsigned kFirstOwnLayout = NCCL_VERSION(2, 31, 0);
constexpr std::array<DevCommLayout, 3> kOlderLayouts{{
    {NCCL_VERSION(2, 30, 0), 240, 8, 56, 72, 128, 208, 216},
    {NCCL_VERSION(2, 29, 5), 224, 0, 48, 64, 120, 216, 0},
    {NCCL_VERSION(2, 29, 2), 200, 0, 48, 64, 120, 0, 0},
}};
constexpr size_t kRankAt = offsetof(ncclDevComm, rank);

const DevCommLayout& older_layout_of(unsigned version) noexcept {
  return *std::ranges::find_if(kOlderLayouts,
                               [&](const DevCommLayout& each) { return version >= each.since; });
}

}  // namespace

// Even a patch release may add a field that kernels follow.
bool knows_dev_comm_of(unsigned version) noexcept {
  return version >= kOlderLayouts.back().since && version <= NCCL_VERSION_CODE;
}

bool has_one_barrier_handle(unsigned version) noexcept {
  return version < kFirstOwnLayout && older_layout_of(version).hybrid_barrier == 0;
}

void write_dev_comm(const ncclDevComm& comm, void* target) noexcept {
  if (comm.version >= kFirstOwnLayout) {
    std::memcpy(target, &comm, sizeof comm);
    return;
  }
  const DevCommLayout& layout = older_layout_of(comm.version);
  auto* const bytes = static_cast<std::byte*>(std::memset(target, 0, layout.bytes));
  const size_t skipped = kRankAt - layout.rank;
  std::memcpy(bytes, reinterpret_cast<const std::byte*>(&comm) + skipped,
              offsetof(ncclDevComm, resourceWindow_inlined) - skipped);
  const auto put = [&](size_t offset, const auto& field) {
    if (offset != 0) std::memcpy(bytes + offset, &field, sizeof field);
  };
  put(layout.flat_base, comm.resourceWindow_inlined.lsaFlatBase);
  put(layout.stride, comm.resourceWindow_inlined.stride4G);
  put(layout.lsa_barrier, comm.lsaBarrier);
  put(layout.abort_flag, comm.abortFlag);
  put(layout.hybrid_barrier, comm.hybridLsaBarrier);
}

ncclWindow_t resource_window_of(const void* dev_comm) noexcept {
  unsigned magic = 0;
  std::memcpy(&magic, dev_comm, sizeof magic);
  const size_t offset =
      offsetof(ncclDevComm, resourceWindow) - (magic == NCCL_API_MAGIC ? 0 : kRankAt);
  void* window = nullptr;
  std::memcpy(&window, static_cast<const std::byte*>(dev_comm) + offset, sizeof window);
  return static_cast<ncclWindow_t>(window);
}

}  // namespace tutti::comm

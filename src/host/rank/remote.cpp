#include "host/rank/remote.h"

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "control/setup/open_network.h"
#include "host/thresholds.h"

namespace tutti::host {
namespace {

Mapping map_network_staging(int ranks) {
  const size_t bytes = std::max(kNetworkStagingBytes,
                                size_t(ranks) * kNetworkBuffersPerPeer * kMinNetworkSliceBytes);
  void* const base = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) fail_with_errno("mapping memory for network messages");
  return Mapping(static_cast<std::byte*>(base), Unmap{bytes});
}

}  // namespace

Connection connect_islands(Session& whole, const Layout& layout, const Settings& settings) {
  std::unique_ptr<Network> network = open_network(whole, layout, settings, {});
  const LinkCosts costs = measure_network(whole, *network, layout);
  return {std::move(network), costs};
}

Remote::Remote(Session& whole, const Layout& layout, const Settings& settings,
               const Connect& connect)
    : island_(whole, layout),
      pages_(map_network_staging(layout.ranks())),
      connection_(connect(whole, layout, settings)),
      network_(std::move(connection_.network)),
      memory_(network().register_memory(pages_.get(), pages_.get_deleter().bytes, MemoryPlace::Host,
                                        -1)),
      watch_(network()) {}

void Remote::release_staging() const {
  if (memory_ != NetworkMemory::Unregistered) return;
  if (madvise(pages_.get(), pages_.get_deleter().bytes, MADV_DONTNEED) != 0) {
    fail_with_errno("giving back the memory for network messages");
  }
}

}  // namespace tutti::host

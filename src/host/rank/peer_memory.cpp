#include "host/rank/peer_memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <thread>

#include "base/error.h"

namespace tutti::host {

int read_process_memory(int pid, uintptr_t address, std::byte* target, size_t bytes) noexcept {
  for (size_t done = 0; done < bytes;) {
    const iovec local{target + done, bytes - done};
    const iovec remote{reinterpret_cast<void*>(address + done), bytes - done};
    const ssize_t got = process_vm_readv(pid, &local, 1, &remote, 1, 0);
    if (got == 0) return EFAULT;
    if (got < 0 && errno != EINTR) return errno;
    if (got > 0) done += size_t(got);
  }
  return 0;
}

PeerMemory::PeerMemory(Context& context)
    : context_(context), own_windows_(context), peer_windows_(context.ranks) {
  for (int peer = 0; peer < context.ranks; ++peer) {
    is_one_process_ = is_one_process_ && context.shares_process_with(peer);
  }
}

Offer PeerMemory::offer(const void* buffer, size_t bytes, int reader, bool kernel_pays) {
  Offer offer;
  if (!context_.terms.single_copy) return offer;
  offer.address = reinterpret_cast<uintptr_t>(buffer);
  const bool is_local =
      reader == kEveryRank ? is_one_process_ : context_.shares_process_with(reader);
  if (!is_local) offer.mapped = own_windows_.show(buffer, bytes, reader);

  if (is_local || offer.mapped) {
    offer.reach = Reach::Direct;
  } else if (kernel_pays && context_.terms.kernel_reads &&
             probe_.kind_of(buffer) == driver::MemoryKind::Pageable) {
    offer.reach = Reach::Kernel;  // The kernel may not be able to pin a GPU driver's pages.
    offer.thread = gettid();
  }
  return offer;
}

void PeerMemory::withdraw() noexcept {
  context_.segment.common().withdrawn.store(true);
  for (int peer = 0; peer < context_.ranks; ++peer) {
    if (!context_.shares_process_with(peer)) continue;
    while (context_.segment.state(peer).reading.load()) std::this_thread::yield();
  }
}

const std::byte* PeerMemory::fetch(int peer, const Offer& offer, ByteRange range,
                                   std::byte* spare) const {
  const uintptr_t address = offer.address + range.offset;
  if (context_.shares_process_with(peer)) return reinterpret_cast<const std::byte*>(address);
  if (offer.mapped) return peer_windows_.address_of(peer, *offer.mapped) + range.offset;

  const int error = read_process_memory(offer.thread, address, spare, range.bytes);
  if (error == 0) return spare;
  // The control thread reports a death, with more to say about it.
  if (error == ESRCH || context_.segment.common().withdrawn.load()) return nullptr;
  fail(ncclSystemError,
       "rank {}: cannot copy from the buffer of rank {} with process_vm_readv: {}; check that both "
       "ranks' buffers are as long as the call says, or set TUTTI_SINGLE_COPY=0",
       context_.whole.rank(), context_.remote ? context_.remote->island().global(peer) : peer,
       std::generic_category().message(error));
}

}  // namespace tutti::host

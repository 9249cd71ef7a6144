#include "host/rank/peer_memory.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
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
             !context_.segment.common().kernel_refused.load() &&
             probe_.kind_of(buffer) == driver::MemoryKind::Pageable) {
    offer.reach = Reach::Kernel;  // The kernel may not be able to pin a GPU driver's pages.
    offer.thread = gettid();
    const std::lock_guard lock(kernel_offers_mutex_);
    kernel_offers_.push_back({offer.address, bytes});
  }
  return offer;
}

void PeerMemory::forget_kernel_offers() noexcept {
  const std::lock_guard lock(kernel_offers_mutex_);
  kernel_offers_.clear();
}

// A process that changes its user, hides from debuggers or enters a sandbox does so between calls,
// and the refusal shows only in the middle of the next. That one call goes this slow way.
bool PeerMemory::ask_for_copy(int peer, AddressRange range, std::byte* target) const {
  context_.segment.common().kernel_refused.store(true);
  const Fd copy = create_shared_memory("tutti-copy", range.bytes);
  if (context_.session.request(peer, std::as_bytes(std::span(&range, 1)), copy.get()) !=
      range.bytes)
    return false;
  if (pread(copy.get(), target, range.bytes, 0) != ssize_t(range.bytes)) {
    fail_with_errno(
        fmt::format("rank {}: reading a peer's copy of its buffer", context_.whole.rank()));
  }
  return true;
}

uint64_t PeerMemory::answer(int from, std::span<const std::byte> message, const Fd& file) {
  AddressRange wanted{};
  if (message.size() != sizeof wanted) return peer_windows_.map(from, message, file);
  std::memcpy(&wanted, message.data(), sizeof wanted);
  const std::lock_guard lock(kernel_offers_mutex_);
  const auto holds_it = [&](const AddressRange& offer) {
    return wanted.bytes <= offer.bytes &&
           wanted.address - offer.address <= offer.bytes - wanted.bytes;
  };
  if (std::ranges::none_of(kernel_offers_, holds_it)) return 0;
  if (!file) errno = EMFILE;  // The only reason for which the kernel drops one.
  if (!file || pwrite(file.get(), reinterpret_cast<const void*>(wanted.address), wanted.bytes, 0) !=
                   ssize_t(wanted.bytes)) {
    fail_with_errno(fmt::format("rank {}: copying its buffer for a peer", context_.whole.rank()));
  }
  return wanted.bytes;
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
  if (error != EFAULT) return ask_for_copy(peer, {address, range.bytes}, spare) ? spare : nullptr;
  fail(ncclSystemError,
       "rank {}: cannot copy from the buffer of rank {} with process_vm_readv: {}; check that both "
       "ranks' buffers are as long as the call says, or set TUTTI_SINGLE_COPY=0",
       context_.whole.rank(), context_.remote ? context_.remote->island().global(peer) : peer,
       std::generic_category().message(error));
}

}  // namespace tutti::host

// Reading other ranks' buffers where they lie. Nothing here writes to one: its owner may have
// failed, and freed it.
#pragma once

#include <mutex>
#include <vector>

#include "driver/probe.h"
#include "host/rank/context.h"
#include "host/rank/windows.h"

namespace tutti::host {

// How a buffer can be read, from worst to best.
enum class Reach : uint8_t {
  None,
  Kernel,  // With process_vm_readv.
  Direct,  // With loads: the reader is in the same process, or has it mapped.
};

// A rank's word to its readers about its input. It travels in a notice.
struct Offer {
  Reach reach = Reach::None;
  bool in_place = false;  // The rank's output is the same memory.
  int thread = 0;  // The kernel finds the memory by this. The process's first thread may be gone.
  uintptr_t address = 0;
  std::optional<WindowPlace> mapped;

  static Offer read_from(const std::byte* payload) noexcept {
    Offer offer;
    std::memcpy(&offer, payload, sizeof offer);
    return offer;
  }
  void write_to(std::byte* payload) const noexcept { std::memcpy(payload, this, sizeof *this); }
};
static_assert(sizeof(Offer) <= Notice::kInlineBytes && std::is_trivially_copyable_v<Offer>);

// Returns 0, or the errno.
int read_process_memory(int pid, uintptr_t address, std::byte* target, size_t bytes) noexcept;

class PeerMemory {
 public:
  explicit PeerMemory(Context& context);

  // `reader` is a rank or kEveryRank. The buffer must stay until the readers have finished, or
  // until withdraw() has returned.
  Offer offer(const void* buffer, size_t bytes, int reader, bool kernel_pays);
  // The session has failed. On return, no thread of this process reads this rank's buffers, and
  // what other processes read from now on is discarded.
  void withdraw() noexcept;

  // Runs `read`, which returns whether it could read. True if what it read can be trusted.
  template <typename Read>
  bool guarded(Read read) {
    const Reading reading(context_.segment.state(context_.rank).reading);
    if (context_.segment.common().withdrawn.load() || !read()) return false;
    full_fence();
    return !context_.segment.common().withdrawn.load() && !context_.session.failed();
  }

  // Only within guarded(). The peer's bytes, in place or else copied to `spare`. Null if the peer
  // has died or withdrawn.
  const std::byte* fetch(int peer, const Offer& offer, ByteRange range, std::byte* spare) const;

  bool is_one_process() const noexcept { return is_one_process_; }
  // Session::request, from a peer's PeerMemory.
  uint64_t answer(int from, std::span<const std::byte> message, const Fd& file);
  // The rank's group has ended, and with it all its offers.
  void end_offers() noexcept {
    if (!kernel_offers_.empty()) forget_kernel_offers();
  }

 private:
  // A reader sets its flag and then checks `withdrawn`; withdraw() does the opposite.
  class Reading {
   public:
    explicit Reading(std::atomic<bool>& flag) noexcept : flag_(flag) { flag_.store(true); }
    Reading(const Reading&) = delete;
    Reading& operator=(const Reading&) = delete;
    ~Reading() { flag_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool>& flag_;
  };

  // A request for a copy names its bytes so too.
  struct AddressRange {
    uintptr_t address;
    size_t bytes;
  };

  void forget_kernel_offers() noexcept;
  // False if the peer has not answered.
  bool ask_for_copy(int peer, AddressRange range, std::byte* target) const;

  Context& context_;
  bool is_one_process_ = true;
  driver::MemoryProbe probe_;
  OwnWindows own_windows_;
  PeerWindows peer_windows_;
  // All that a peer may ask a copy of. The rank's own thread reads it without the mutex.
  std::vector<AddressRange> kernel_offers_;
  std::mutex kernel_offers_mutex_;
};

}  // namespace tutti::host

// Lets other processes map this one's allocate_memory allocations, read-only.
//
// Each rank has a few numbered windows. The first large call on an allocation puts it in a free
// one, and asks the peers to map it. A window is free again once its allocation has been freed.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "host/rank/allocation.h"
#include "host/rank/context.h"

namespace tutti::host {

inline constexpr int kEveryRank = -1;

struct WindowPlace {
  size_t window;
  size_t offset;
};

// Belongs to the thread that runs the rank's calls.
class OwnWindows {
 public:
  explicit OwnWindows(Context& context);

  // Where `reader`, or kEveryRank, has the buffer mapped, if it does or can be made to.
  std::optional<WindowPlace> show(const void* buffer, size_t bytes, int reader);

 private:
  enum class Answer : uint8_t { NotAsked, Mapped, Refused };
  struct Window {
    uint64_t serial = 0;  // Its allocation's; 0 while it is free.
    uintptr_t address = 0;
    std::vector<Answer> answers;
  };

  const Allocation& range_at(uintptr_t address);
  std::optional<size_t> find_unused_window();
  std::optional<size_t> window_for(const Allocation& allocation);
  bool is_mapped_by(int peer, size_t window, const Allocation& allocation);

  Context& context_;
  std::vector<Window> windows_;
  // What allocation_at() has said since `version_`, by address. It spares a call that lock.
  std::map<uintptr_t, Allocation, std::greater<>> ranges_;
  uint64_t version_ = 0;
  uint64_t version_when_full_ = 0;  // When all windows last showed live allocations.
  uint64_t requests_ = 0;
};

class PeerWindows {
 public:
  explicit PeerWindows(int ranks);

  // Answers OwnWindows' request, on the session's thread.
  uint64_t map(int from, std::span<const std::byte> message, const Fd& file);

  const std::byte* address_of(int peer, WindowPlace place) const noexcept {
    // Pairs with map's release.
    return windows_[size_t(peer) * per_rank_ + place.window].base.load(std::memory_order_acquire) +
           place.offset;
  }

 private:
  struct Window {
    std::atomic<const std::byte*> base;
    Mapping mapping;
    uint64_t request = 0;
  };

  size_t per_rank_;
  std::vector<Window> windows_;
  std::mutex mutex_;  // Among requests only.
};

}  // namespace tutti::host

// What a rank's kernels use. It outlives the communicator while a graph or stream still holds them.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "cuda/faults/hold.h"
#include "cuda/memory/arena.h"
#include "cuda/memory/regions.h"
#include "cuda/rank/context.h"
#include "cuda/rank/stream_order.h"

namespace tutti::cuda {

struct Resources {
  Context& context;
  std::shared_ptr<Arena> arena;
  StreamOrder order;
  BorrowedRegions borrowed;
  // Slots for the network, where there is one.
  std::shared_ptr<PinnedMemory> network_on_host = {}, relay_slots = {};
  std::optional<driver::MappedMemory> network_on_gpu = {};
  std::optional<Hold> hold = {};  // Once the arena has its Board.
  // The rank's registered buffers, where an abort has not outwaited a kernel that may use them.
  std::vector<std::shared_ptr<const driver::MappedMemory>> registered = {};
  // Whether the context's side stream may still hold work on this memory. A failed init and an
  // abort do not wait for that stream, which a full GPU can hold up.
  std::atomic<bool> may_have_chores = true;
  bool retired = false;
};

// Retires them: they are freed as soon as no kernel can use them, which may be in a later call.
// While a graph is left, a thread watches for a replay, which fails and holds its stream.
struct Retire {
  void operator()(Resources* resources) const noexcept;
};
using ResourcesHandle = std::unique_ptr<Resources, Retire>;
ResourcesHandle make_resources(Context& context, std::shared_ptr<Arena> arena, bool orders_replays);

// Memory with any contents. Where an earlier communicator has left some of this size, it is that.
std::shared_ptr<PinnedMemory> take_pinned_memory(const Context& context, size_t bytes);

// Frees what earlier communicators have left, where that cannot hold up a running one. It may wait
// for the program's own kernels.
void free_leftovers() noexcept;

}  // namespace tutti::cuda

#include "cuda/memory/resources.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "base/log.h"
#include "base/thread.h"

namespace tutti::cuda {
namespace {

struct Pinned {
  Context& context;
  std::shared_ptr<PinnedMemory> memory;
  bool is_private = false;  // No other process has it mapped.
};

struct Ledger {
  std::mutex mutex;
  std::list<Resources*> resources;  // Live and retired.
  std::list<Pinned> pinned;         // Of arenas that have gone.
  bool is_watched = false;
};

Ledger& ledger() {
  static auto& all = *new Ledger;  // Never destroyed: at exit the driver may have gone first.
  return all;
}

bool is_busy(const Resources& resources) noexcept {
  return resources.order.query() == driver::kNotReady ||
         (resources.may_have_chores && !resources.context.finished());
}

template <typename Free>
void free_in(const Context& context, Free&& free) noexcept {
  try {
    const driver::ContextScope scope(context.handle());
    const driver::RelaxedCapture relaxed;
    free();
  } catch (const std::exception& error) {
    log::info(log::Subsystem::Alloc, "The context has gone before its memory: {}", error.what());
  }
}

// The ledger is locked. None of these frees waits for a kernel.
void free_retired(Ledger& all) noexcept {
  std::erase_if(all.resources, [&](Resources* resources) {
    if (!resources->retired || resources->order.used_by_graphs() || is_busy(*resources)) {
      return false;
    }
    free_in(resources->context, [&] {
      all.pinned.push_back({resources->context, resources->arena->host_memory()});
      for (const auto& slots : {resources->network_on_host, resources->relay_slots}) {
        if (slots) all.pinned.push_back({resources->context, slots, true});
      }
      delete resources;
    });
    return true;
  });
}

bool may_be_replayed(const Resources* resources) noexcept {
  return resources->retired && resources->hold && resources->order.used_by_graphs();
}

void watch_retired() noexcept {
  constexpr std::chrono::milliseconds kTick{100};
  for (Ledger& all = ledger();; std::this_thread::sleep_for(kTick)) {
    const std::lock_guard lock(all.mutex);
    all.is_watched = std::any_of(all.resources.begin(), all.resources.end(), may_be_replayed);
    if (!all.is_watched) return;
    for (Resources* resources : all.resources) {
      if (!may_be_replayed(resources) || !resources->hold->tick()) continue;
      resources->hold->trap("a CUDA graph was replayed after its communicator had been destroyed");
    }
  }
}

}  // namespace

ResourcesHandle make_resources(Context& context, std::shared_ptr<Arena> arena,
                               bool orders_replays) {
  ResourcesHandle resources(
      new Resources{context, std::move(arena), StreamOrder(orders_replays), {}});
  const std::lock_guard lock(ledger().mutex);
  ledger().resources.push_back(resources.get());
  return resources;
}

std::shared_ptr<PinnedMemory> take_pinned_memory(const Context& context, size_t bytes) {
  {
    const std::lock_guard lock(ledger().mutex);
    std::list<Pinned>& pinned = ledger().pinned;
    const auto found = std::find_if(pinned.begin(), pinned.end(), [&](const Pinned& left) {
      return left.is_private && &left.context == &context &&
             left.memory->mapping.get_deleter().bytes == bytes;
    });
    if (found != pinned.end()) {
      std::shared_ptr<PinnedMemory> memory = std::move(found->memory);
      pinned.erase(found);
      return memory;
    }
  }
  auto memory = std::make_shared<PinnedMemory>();
  memory->mapping = map_shared_memory(create_shared_memory("tutti-network", bytes), bytes);
  memory->pin = driver::pin(memory->mapping.get(), bytes);
  return memory;
}

void Retire::operator()(Resources* resources) const noexcept {
  const std::lock_guard lock(ledger().mutex);
  resources->retired = true;
  const bool needs_watching = may_be_replayed(resources);
  free_retired(ledger());
  if (!needs_watching || ledger().is_watched) return;
  try {
    start_thread(watch_retired).detach();
    ledger().is_watched = true;
  } catch (const std::exception& error) {
    log::alert("a replay of this communicator's graphs would hold its stream for good: {}",
               error.what());
  }
}

// Unpinning waits for every kernel on the GPU, and holds up all launches meanwhile. So it must not
// happen while a kernel runs, or may start, that waits for a launch by this process.
void free_leftovers() noexcept {
  std::list<Pinned> unused;
  {
    Ledger& all = ledger();
    const std::lock_guard lock(all.mutex);
    free_retired(all);
    if (std::any_of(all.resources.begin(), all.resources.end(), [](const Resources* resources) {
          return resources->arena->has_several_ranks() || is_busy(*resources);
        })) {
      return;
    }
    unused.swap(all.pinned);
  }
  for (Pinned& pinned : unused) free_in(pinned.context, [&] { pinned.memory.reset(); });
}

}  // namespace tutti::cuda

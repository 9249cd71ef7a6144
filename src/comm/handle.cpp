#include "comm/handle.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <memory>

#include "base/error.h"
#include "base/thread.h"
#include "comm/communicator.h"
#include "host/host.h"

namespace tutti::comm {

// A user marks itself and then reads `handle`; a closer clears `handle` and then reads the marks.
// All four are sequentially consistent, so at least one side sees the other.
struct alignas(64) Slot {
  std::atomic<ncclComm_t> handle{nullptr};
  std::atomic<int> visitors{0};
  std::atomic<bool> busy{false};
  std::atomic<bool> taken{false};
  uint32_t generation = 0;
  Communicator* comm = nullptr;
};

namespace {

// A handle has the look of an aligned user-space address, for programs that store it as one.
constexpr uintptr_t kHandleTag = uintptr_t{5} << 44;
constexpr int kSlotShift = 4;
constexpr int kGenerationShift = 20;
constexpr uint32_t kGenerationMask = (1U << 24) - 1;

constexpr std::chrono::microseconds kHandlePause{50};
constexpr std::chrono::milliseconds kClosePatience{400};

constinit Slot slots[kMaxCommunicators];

// A forked child shares the ranks' memory, so its calls would pass for its parent's.
void disown_in_child() noexcept {
  for (Slot& slot : slots) {
    if (slot.generation == 0 && !slot.taken.load()) return;  // Slots are first used in order.
    slot.busy.store(false);  // The thread that had the turn was left behind.
    if (slot.handle.load() != nullptr) slot.comm->set(Communicator::Inherited);
  }
}

Slot& slot_of(ncclComm_t handle) noexcept {
  return slots[(reinterpret_cast<uintptr_t>(handle) >> kSlotShift) % kMaxCommunicators];
}

[[noreturn]] void refuse_handle(ncclComm_t handle) {
  if (handle == nullptr) fail(ncclInvalidArgument, "comm is NULL");
  fail(ncclInvalidArgument, "comm {} was destroyed or aborted, or never was a communicator",
       static_cast<void*>(handle));
}

Slot& open_slot(ncclComm_t handle) {
  Slot& slot = slot_of(handle);
  if (handle == nullptr || slot.handle.load() != handle) refuse_handle(handle);
  return slot;
}

bool in_use(const Slot& slot) noexcept { return slot.visitors.load() > 0 || slot.busy.load(); }

[[gnu::noinline]] void wait_for_turn(ncclComm_t handle) {
  std::this_thread::sleep_for(kHandlePause);
  const Visit comm(handle);
  if (!comm->is(Communicator::Starting) && comm->kind() == Kind::Host) {
    host::refuse_to_wait_for_blocked_thread(comm->executor());
  }
}

void free_when_unused(Slot& slot) noexcept {
  while (in_use(slot)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  delete std::exchange(slot.comm, nullptr);
  slot.taken.store(false);
}

}  // namespace

ncclComm_t open_handle(Setup setup) {
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, disown_in_child);
  auto comm = std::make_unique<Communicator>(std::move(setup));
  for (uintptr_t index = 0; index < kMaxCommunicators; ++index) {
    Slot& slot = slots[index];
    if (slot.taken.load() || slot.taken.exchange(true)) continue;
    const uintptr_t generation = ++slot.generation & kGenerationMask;
    auto* handle = reinterpret_cast<ncclComm_t>(kHandleTag | generation << kGenerationShift |
                                                index << kSlotShift);
    comm->set_handle(handle);
    slot.comm = comm.release();
    slot.handle.store(handle);
    return handle;
  }
  fail(ncclSystemError, "this process holds {} communicators, which is the limit; destroy some",
       kMaxCommunicators);
}

bool close_handle(ncclComm_t handle) noexcept {
  Slot& slot = slot_of(handle);
  if (!slot.handle.compare_exchange_strong(handle, nullptr)) return false;
  const auto deadline = std::chrono::steady_clock::now() + kClosePatience;
  while (in_use(slot) && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kHandlePause);
  }
  if (!in_use(slot)) {
    free_when_unused(slot);
    return true;
  }
  // A thread in a group can be held up by another communicator's peers, and Abort must not be.
  try {
    start_thread([&slot] { free_when_unused(slot); }).detach();
  } catch (...) {
    free_when_unused(slot);
  }
  return true;
}

Visit::Visit(ncclComm_t handle) : slot_(&open_slot(handle)) {
  slot_->visitors.fetch_add(1);
  if (slot_->handle.load() != handle) {
    slot_->visitors.fetch_sub(1);
    refuse_handle(handle);
  }
  comm_ = slot_->comm;
}

Visit::Visit(const Visit& other) noexcept : slot_(other.slot_), comm_(other.comm_) {
  slot_->visitors.fetch_add(1);
}

Visit::~Visit() {
  if (slot_ != nullptr) slot_->visitors.fetch_sub(1);
}

Turn::Turn(ncclComm_t handle) : slot_(&open_slot(handle)) {
  while (slot_->busy.exchange(true)) [[unlikely]] {
      wait_for_turn(handle);
    }
  if (slot_->handle.load() != handle) [[unlikely]] {
    slot_->busy.store(false);
    refuse_handle(handle);
  }
  comm_ = slot_->comm;
}

Turn::~Turn() {
  // Pairs with the next turn's exchange and the closer's load: both see this turn's work.
  if (slot_ != nullptr) slot_->busy.store(false, std::memory_order_release);
}

}  // namespace tutti::comm

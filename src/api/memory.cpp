// Entry points for allocating, registering and suspending memory.
#include "api/boundary.h"
#include "base/log.h"
#include "base/standard_descriptors.h"
#include "comm/communicator.h"
#include "comm/ending.h"
#include "comm/handle.h"
#include "comm/windows.h"
#include "host/host.h"

namespace tutti::api {
namespace {

constexpr int kWindowFlags =
    NCCL_WIN_COLL_SYMMETRIC | NCCL_WIN_STRICT_ORDERING | NCCL_WIN_GIN_ONLY | NCCL_WIN_CFT_COUNTED;

ncclResult_t allocate(const char* call, void** result, size_t bytes, int wanted) noexcept {
  return at_c_boundary(call, Role::Query, [&] {
    required(result, "ptr") = nullptr;
    const comm::Kind kind = comm::choose_kind(comm::checked_kind(wanted), comm::current_settings());
    if (bytes == 0) return;
    if (bytes > PTRDIFF_MAX) fail(ncclInvalidArgument, "size {} is beyond any memory", bytes);
    const StandardDescriptorGuard guard;
    *result =
        kind == comm::Kind::Host ? host::allocate_memory(bytes) : cuda::allocate_memory(bytes);
    log::info(log::Subsystem::Alloc, "{}: {} bytes of {} memory at {}", call, bytes, name_of(kind),
              *result);
  });
}

void check_registrable(const comm::Communicator& owner, void* buffer, size_t bytes) {
  owner.require_own();
  const auto address = reinterpret_cast<uintptr_t>(buffer);
  if (buffer == nullptr || bytes == 0 || address + bytes < address) {
    owner.refuse(ncclInvalidArgument, "buff {} of {} bytes is no buffer", buffer, bytes);
  }
  owner.executor().check_buffer(buffer, bytes, "buff", nullptr);
  log::info(log::Subsystem::Reg, "comm {} registers {} bytes at {}",
            static_cast<void*>(owner.handle()), bytes, buffer);
}

[[noreturn]] void refuse_registration(const comm::Communicator& owner, const void* registration) {
  owner.refuse(ncclInvalidArgument, "handle {} is not registered with this communicator",
               registration);
}

ncclResult_t deregister(const char* call, ncclComm_t handle, const void* registration) noexcept {
  return at_c_boundary(call, Role::Query, [&] {
    const comm::Visit owner(handle);
    if (registration == nullptr || owner->is(comm::Communicator::Inherited)) return;
    owner->require_started();
    bool found = true;
    try {
      found = owner->registrations().remove(owner->executor(), registration);
    } catch (const Error&) {
      // PyTorch deregisters on its way to Abort, and gives up there unless that succeeds.
      if (!owner->session().failed()) throw;
    }
    if (!found) refuse_registration(*owner, registration);
  });
}

uint64_t memory_statistic(const comm::Communicator& owner, int statistic) {
  const MemoryUse use = owner.executor().memory_use();
  switch (statistic) {
    case ncclStatGpuMemSuspend:
      return use.suspendable_bytes;
    case ncclStatGpuMemSuspended:
      return owner.is(comm::Communicator::Suspended) ? 1 : 0;
    case ncclStatGpuMemPersist:
      return use.persistent_bytes;
    case ncclStatGpuMemTotal:
      return use.persistent_bytes + use.suspendable_bytes;
    default:
      owner.refuse(ncclInvalidArgument, "stat {} is outside 0 to {}", statistic,
                   int(ncclStatGpuMemTotal));
  }
}

}  // namespace

extern "C" {

TUTTI_WITH_TWIN(ncclMemAlloc)
ncclResult_t ncclMemAlloc(void** result, size_t bytes) {
  TUTTI_HAND_BACK(ncclMemAlloc, result, bytes);
  return allocate(__func__, result, bytes, tuttiKindDefault);
}

ncclResult_t tuttiMemAlloc(void** result, size_t bytes, tuttiKind_t kind) {
  return allocate(__func__, result, bytes, kind);
}

TUTTI_WITH_TWIN(ncclMemFree)
ncclResult_t ncclMemFree(void* memory) {
  TUTTI_HAND_BACK(ncclMemFree, memory);
  return at_c_boundary(__func__, Role::Query, [&] {
    if (memory == nullptr || host::free_memory(memory) || cuda::free_memory(memory)) return;
    fail(ncclInvalidArgument, "ptr {} is already freed, or did not come from ncclMemAlloc", memory);
  });
}

TUTTI_WITH_TWIN(ncclCommRegister)
ncclResult_t ncclCommRegister(ncclComm_t handle, void* buffer, size_t bytes, void** registration) {
  TUTTI_HAND_BACK(ncclCommRegister, handle, buffer, bytes, registration);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit owner(handle);
    required(registration, "handle") = nullptr;
    owner->require_started();
    if (bytes == 0) return;
    check_registrable(*owner, buffer, bytes);
    *registration = owner->registrations().add(owner->executor(), buffer, bytes);
  });
}

TUTTI_WITH_TWIN(ncclCommDeregister)
ncclResult_t ncclCommDeregister(ncclComm_t handle, void* registration) {
  TUTTI_HAND_BACK(ncclCommDeregister, handle, registration);
  return deregister(__func__, handle, registration);
}

TUTTI_WITH_TWIN(ncclCommWindowRegister)
ncclResult_t ncclCommWindowRegister(ncclComm_t handle, void* buffer, size_t bytes,
                                    ncclWindow_t* window, int flags) {
  TUTTI_HAND_BACK(ncclCommWindowRegister, handle, buffer, bytes, window, flags);
  return at_c_boundary(__func__, Role::Work, [&] {
    const comm::Visit owner(handle);
    required(window, "win") = nullptr;
    owner->require_started();
    if ((flags & ~kWindowFlags) != 0) {
      owner->refuse(ncclInvalidArgument, "winFlags {:#x} has bits that are no NCCL_WIN_ flag",
                    flags);
    }
    check_registrable(*owner, buffer, bytes);
    return comm::register_window(*owner, buffer, bytes, flags, window);
  });
}

TUTTI_WITH_TWIN(ncclCommWindowDeregister)
ncclResult_t ncclCommWindowDeregister(ncclComm_t handle, ncclWindow_t window) {
  TUTTI_HAND_BACK(ncclCommWindowDeregister, handle, window);
  return deregister(__func__, handle, window);
}

TUTTI_WITH_TWIN(ncclWinGetUserPtr)
ncclResult_t ncclWinGetUserPtr(ncclComm_t handle, ncclWindow_t window, void** result) {
  TUTTI_HAND_BACK(ncclWinGetUserPtr, handle, window, result);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit owner(handle);
    required(result, "outUserPtr");
    owner->require_started();
    owner->require_own();
    const std::optional<void*> buffer = owner->registrations().buffer_of(window);
    if (!buffer) refuse_registration(*owner, window);
    *result = *buffer;
  });
}

TUTTI_WITH_TWIN(ncclCommSuspend)
ncclResult_t ncclCommSuspend(ncclComm_t handle, int flags) {
  TUTTI_HAND_BACK(ncclCommSuspend, handle, flags);
  return at_c_boundary(__func__, Role::Work, [&] {
    if (flags == NCCL_SUSPEND_MEM) return comm::suspend(handle);
    comm::Visit(handle)->require_settled();
    if (flags != 0) fail(ncclInvalidArgument, "flags is {}; give NCCL_SUSPEND_MEM", flags);
    return ncclSuccess;
  });
}

TUTTI_WITH_TWIN(ncclCommResume)
ncclResult_t ncclCommResume(ncclComm_t handle) {
  TUTTI_HAND_BACK(ncclCommResume, handle);
  return at_c_boundary(__func__, Role::Work, [&] { return comm::resume(handle); });
}

TUTTI_WITH_TWIN(ncclCommMemStats)
ncclResult_t ncclCommMemStats(ncclComm_t handle, ncclCommMemStat_t statistic, uint64_t* value) {
  TUTTI_HAND_BACK(ncclCommMemStats, handle, statistic, value);
  return at_c_boundary(__func__, Role::Query, [&] {
    const comm::Visit owner(handle);
    required(value, "value");
    owner->require_settled();
    *value = memory_statistic(*owner, statistic);
  });
}

}  // extern "C"
}  // namespace tutti::api

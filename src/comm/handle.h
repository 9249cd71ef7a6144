// The table behind ncclComm_t. A handle is a slot's number and generation, never an address, so a
// stale or garbage one is refused without being followed, and any thread may close one that others
// are using.
#pragma once

#include <nccl.h>

#include <utility>

namespace tutti::comm {

class Communicator;
struct Setup;
struct Slot;

inline constexpr int kMaxCommunicators = 1 << 16;

ncclComm_t open_handle(Setup setup);
// Refuses new users, and frees the communicator once the present ones have left. False if another
// thread closed it first.
bool close_handle(ncclComm_t handle) noexcept;

// Writes to the program's variable, which another of its threads may be watching.
inline void store_handle(ncclComm_t* destination, ncclComm_t handle) noexcept {
  __atomic_store_n(destination, handle, __ATOMIC_RELEASE);
}

// Keeps a communicator alive, beside any number of other users. Both classes throw
// ncclInvalidArgument for a handle that is not open.
class Visit {
 public:
  explicit Visit(ncclComm_t handle);
  Visit(const Visit& other) noexcept;  // Works even once the handle is closed.
  Visit(Visit&& other) noexcept : slot_(std::exchange(other.slot_, nullptr)), comm_(other.comm_) {}
  ~Visit();

  Communicator& operator*() const noexcept { return *comm_; }
  Communicator* operator->() const noexcept { return comm_; }

 private:
  Slot* slot_;
  Communicator* comm_;
};

// Keeps a communicator alive, and makes this thread the only one that issues work to it. It costs
// one atomic exchange.
class Turn {
 public:
  explicit Turn(ncclComm_t handle);
  Turn(Turn&& other) noexcept : slot_(std::exchange(other.slot_, nullptr)), comm_(other.comm_) {}
  ~Turn();

  Communicator& operator*() const noexcept { return *comm_; }
  Communicator* operator->() const noexcept { return comm_; }

 private:
  Slot* slot_;
  Communicator* comm_;
};

}  // namespace tutti::comm

// One rank's membership in a communicator: who the others are, a slow channel to them for setup,
// and the communicator's first fault. A control thread keeps watch while the session lives.
#pragma once

#include <nccl.h>

#include <chrono>
#include <cstring>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "base/fd.h"
#include "protocol/stamp.h"

namespace tutti {

// What a rank sent before it left may still be on its way, but not after this much silence.
inline constexpr std::chrono::seconds kSilenceAfterDeparture{3};

struct Member {
  uint64_t host_key;     // Equal for ranks that can share memory.
  uint64_t process_key;  // Equal for ranks of one process.
  int pid;               // As that process sees itself.
  std::string host_name;
};

struct Fault {
  ncclResult_t code;
  int culprit;  // -1 where no one rank is at fault.
  std::string message;
  bool is_own_wish = false;  // This rank aborted or revoked the communicator. It never travels.
};

// Two ranks disagree about a call.
struct Mismatch {
  uint64_t call_number;  // From 1; per directed pair for Send and Recv, where rank is the sender.
  int rank;
  Stamp stamp;
  int other_rank;
  Stamp other_stamp;
};

struct Note {
  int from;
  std::vector<std::byte> body;  // Empty if that rank has left.
};

enum class WaitKind : uint8_t {
  Call,
  Message,         // Its waiter learns from take_frames() that a rank has left.
  LimitedMessage,  // The program also keeps its own time limit, and handles its own signals.
};

// What a rank that has waited long is waiting for.
struct Wait {
  Collective kind;
  uint64_t call_number;
  Stamp stamp;
  std::chrono::steady_clock::time_point since;
  std::span<const int> absent_ranks;
  const char* advice = nullptr;  // Added to a stall report.
  WaitKind manner = WaitKind::Call;
};

// An executor's view of the control thread.
class SessionObserver {
 public:
  virtual ~SessionObserver() = default;
  // The fault is already visible in the session: release every wait. Any thread may call this,
  // more than once.
  virtual void on_fault() noexcept = 0;
  // About every 50 ms, on the control thread. It must not block.
  virtual void on_tick() noexcept {}
  // Answers Session::request, on a thread that may block. A thrown Error reaches the asker.
  virtual uint64_t on_request(int /*from*/, std::span<const std::byte> /*message*/, Fd /*fd*/) {
    return 0;
  }
};

class Session {
 public:
  virtual ~Session() = default;

  virtual int rank() const noexcept = 0;
  virtual int size() const noexcept = 0;
  virtual uint64_t id() const noexcept = 0;  // Equal on all ranks, and safe to log.
  virtual const Member& member(int rank) const noexcept = 0;

  // Setup. All ranks call these in one order; they block, and throw the fault if there is one.
  virtual std::vector<std::byte> all_gather_bytes(std::span<const std::byte> mine) = 0;
  // Among the ranks of this host alone. A session that can span hosts overrides it.
  virtual std::vector<std::byte> all_gather_on_host(std::span<const std::byte> mine) {
    return all_gather_bytes(mine);
  }
  // Gives every rank, the root too, its own copy of the root's descriptor. Others pass -1.
  virtual Fd broadcast_descriptor(int root, int fd) = 0;
  void barrier() { all_gather(char{}); }
  template <typename T>
  requires std::is_trivially_copyable_v<T> std::vector<T> all_gather(const T& mine) {
    const auto bytes = all_gather_bytes(std::as_bytes(std::span(&mine, 1)));
    std::vector<T> all(bytes.size() / sizeof(T));
    std::memcpy(all.data(), bytes.data(), bytes.size());
    return all;
  }

  // Asks a peer's observer, with no call needed from the peer's program. `fd` may be -1. Gives
  // nothing if the peer has left, has no observer, or does not answer within two seconds.
  virtual std::optional<uint64_t> request(int peer, std::span<const std::byte> message, int fd) = 0;

  // Once set_observer(nullptr) returns, no callback is running or will run.
  virtual void set_observer(SessionObserver* observer) noexcept = 0;

  // The first fault sticks. Every rank of this host can see it before raise() returns.
  virtual void raise(const Fault& fault) noexcept = 0;
  virtual void raise(const Mismatch& mismatch) noexcept = 0;
  // Whether the rank has called Abort or Revoke. If so, it raises that as the fault.
  virtual bool raise_if_stopped(int /*rank*/) noexcept { return false; }
  // Whether the two calls agree. If not, it raises the mismatch.
  bool agree_or_raise(const Mismatch& calls) noexcept {
    if (stamps_agree(calls.stamp, calls.other_stamp)) return true;
    raise(calls);
    return false;
  }
  virtual std::optional<Fault> fault() const = 0;
  virtual void throw_if_failed() const = 0;
  virtual bool failed() const noexcept = 0;

  // Notes a call for other ranks' stall reports. One thread at a time may do so.
  virtual void record_call(Collective kind, Stamp stamp, int peer) noexcept = 0;
  // The same for a tagged message, from any thread.
  virtual void record_message(Collective /*kind*/, uint64_t /*number*/, Stamp /*stamp*/,
                              int /*peer*/) noexcept {}
  // Before the first call, on all ranks, where they do not all see each other's stamps. Each
  // collective must then be recorded once for each time that it runs, and differences are a fault.
  virtual void compare_journals() noexcept {}

  // Frames of tagged messages travel as notes do, in a queue of their own. None of these waits.
  virtual void post_frame(int /*peer*/, std::span<const std::byte> /*header*/,
                          std::span<const std::byte> /*payload*/) {}
  virtual std::vector<Note> take_frames() { return {}; }
  // The control thread calls it when a frame has come. It must not block, and may be empty.
  virtual void watch_frames(const std::function<void()>& /*on_frame*/) noexcept {}

  // Call about every 50 ms during a wait, having just looked again at who is absent. This reports
  // stalls, and raises the fault for a timeout or for an absent rank that has left.
  virtual void still_waiting(const Wait& wait) noexcept = 0;
};

}  // namespace tutti

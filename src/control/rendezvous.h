// How ranks meet, derive new communicators from an old one, and part. Every function that throws
// throws Error.
#pragma once

#include <nccl.h>

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/settings.h"
#include "control/session.h"

namespace tutti {

class Executor;
class Statistics;

inline constexpr int kMaxRanks = 1 << 17;
inline constexpr size_t kMaxNoteBytes = 128 << 10;

// Lets another thread end a blocking call below, which then throws ncclInvalidUsage within 50 ms.
// Ranks that were meeting the cancelled one fail with ncclRemoteError.
class Cancellation {
 public:
  void cancel() noexcept { cancelled_.store(true, std::memory_order_release); }
  bool cancelled() const noexcept { return cancelled_.load(std::memory_order_acquire); }

 private:
  std::atomic<bool> cancelled_{false};
};

// A session as its owner sees it. Destroying it is the clean way to leave: that needs no peer,
// and fails only a peer that still waits for this rank.
class Membership : public Session {
 public:
  // Both fail the session, and every rank of this host sees that before they return. This rank
  // gets ncclInvalidUsage and prints nothing. After abort() peers get ncclRemoteError, and count
  // this rank as failed. After revoke() they get ncclRemoteError too, and it stays a survivor.
  // Any thread may call these at any time; they also end this rank's wait in a setup collective.
  //
  // Pass the executor where there is one. If it is idle, no peer can be using this rank's buffers,
  // so peers may finish their calls, and fail only once they wait for this rank.
  virtual void abort(Executor* executor) noexcept = 0;
  virtual void revoke(Executor* executor) noexcept = 0;
  void abort() noexcept { abort(nullptr); }
  void revoke() noexcept { revoke(nullptr); }

  // If the process exits while this executor is busy, peers do not wait for bytes that may never
  // have been sent. Its idle() must neither lock nor wait. Pass null before destroying it.
  virtual void ask_at_exit(Executor* executor) noexcept = 0;
  // Shows them to `tutti status`, until this is called with null.
  virtual void show_statistics(Statistics* statistics) noexcept = 0;

  // This rank has finished its last call, so peers that wait for another fail.
  virtual void finalize() noexcept = 0;
  // Gives the ranks that compare journals with this one half a second at most to confirm its calls,
  // so that a rank which never had to wait learns of a mismatch before it leaves.
  virtual void settle() noexcept = 0;
  // Does both, and waits for peers that have yet to make room for this rank's notes and data, which
  // could otherwise be lost. That is a wait like any other, and throws a fault that cuts it short.
  virtual void wind_up() = 0;

  // The three below block like join(), and work on a failed or revoked session as long as the
  // ranks that take part live. This session is unchanged, and may be destroyed before the new one.

  // All ranks call this. NCCL_SPLIT_NOCOLOR gives null. The order is by key, then by old rank.
  virtual std::unique_ptr<Membership> split(int color, int key, const Settings& settings,
                                            const Cancellation& cancellation) = 0;
  // Only the ranks that remain call this, all with the same ranks, in any order, repeats allowed.
  virtual std::unique_ptr<Membership> shrink(std::span<const int> excluded,
                                             const Settings& settings,
                                             const Cancellation& cancellation) = 0;
  // All ranks call this, at least one of them with the id; the others may pass null. They keep
  // their numbers. Each new rank calls join() with that id and `new_size`.
  virtual std::unique_ptr<Membership> grow(const ncclUniqueId* id, int new_size,
                                           const Settings& settings,
                                           const Cancellation& cancellation) = 0;

  // The ranks that have died or become unreachable, or whose abort or departure caused the fault,
  // in order. It needs no call from other ranks. The first answer that names a rank is final, so
  // all survivors get the same one; a Shrink that fails opens the question again.
  virtual std::vector<int> failed_ranks() = 0;
  // For a Shrink that fails only after shrink() has returned.
  virtual void note_failed_shrink() noexcept = 0;

  // As tutti.h describes them. Any thread may call these.
  virtual void set_name(std::string_view name) noexcept = 0;
  virtual void set_timeout(double seconds) noexcept = 0;
  virtual void set_interrupt_check(int (*check)()) noexcept = 0;
  // For a wait that is no executor's: runs the interrupt check, and aborts if that says so.
  virtual void check_for_interrupt() noexcept = 0;
  virtual void post_note(int peer, std::span<const std::byte> body) = 0;
  virtual std::optional<Note> take_note(std::chrono::milliseconds limit) = 0;
};

// Starts listening in this process, for one communicator. With NCCL_COMM_ID it only encodes that
// address and TUTTI_SECRET, and rank 0 listens when it joins.
ncclUniqueId make_unique_id(const Settings& settings);

// Blocks until all `size` ranks have called it. Any thread may call it. With several ids
// (InitRankScalable) every rank passes the same ones in the same order.
std::unique_ptr<Membership> join(std::span<const ncclUniqueId> ids, int rank, int size,
                                 const Settings& settings, const Cancellation& cancellation);

// Tells those who wait in join() that this rank will not come, as `error` ended its `purpose`.
// After a mistake in the call, the id still works if the rank comes again before it has kept
// another waiting for half a second. This takes a second or two at most.
void decline_invitation(const ncclUniqueId& id, int rank, int size, const Settings& settings,
                        const Error& error, std::string_view purpose) noexcept;

inline std::unique_ptr<Membership> join(const ncclUniqueId& id, int rank, int size,
                                        const Settings& settings = {},
                                        const Cancellation& cancellation = {}) {
  return join(std::span(&id, 1), rank, size, settings, cancellation);
}

}  // namespace tutti

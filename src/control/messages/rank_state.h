// What ranks know of each other.
#pragma once

#include "protocol/stamp.h"

namespace tutti {

enum class Presence : uint8_t {
  Present,
  Revoked,    // It makes no more calls, but can take part in a new communicator.
  Gone,       // It no longer answers calls, and no neighbour has said why.
  Finalized,  // It makes no more calls, and still answers requests.
  Vanished,   // Its process has ended, and nobody knows yet how.
  // The rest are final.
  Destroyed,
  Exited,  // With status 0.
  Quit,    // It left after the communicator had failed.
  Aborted,
  Died,
  Unreachable,
};

struct Standing {
  Presence presence = Presence::Present;
  uint16_t wait_status = 0;  // For Died, as waitpid() gives it.

  bool operator==(const Standing&) const = default;
  bool gone() const noexcept { return presence >= Presence::Gone; }
  bool may_answer() const noexcept { return !gone() || presence == Presence::Finalized; }
  bool dead() const noexcept {
    return presence == Presence::Vanished || presence == Presence::Died;
  }
  // Any other departure fails only those who wait for the rank.
  bool fails_all() const noexcept { return dead() || presence == Presence::Unreachable; }
  // Gone in a way that counts as a failure of the rank.
  bool casualty() const noexcept { return dead() || presence >= Presence::Aborted; }
};

// Stands in for a call's number while a rank waits in a setup collective.
inline constexpr uint64_t kSetupCallNumber = (uint64_t{1} << 40) - 1;

struct CallRecord {
  uint64_t number = 0;  // From 1, and per directed pair for Send and Recv; 0 for no call.
  Collective kind = Collective::Barrier;
  int peer = 0;  // In a wait, the first absent rank.
  Stamp stamp{};

  bool is_collective() const noexcept {
    return !is_point_to_point(kind) && number != kSetupCallNumber;
  }
};

// How far a rank has come.
struct Tally {
  static constexpr uint64_t mark_of(int rank) noexcept { return uint64_t{1} << (rank & 63); }

  uint64_t calls = 0;
  uint64_t collectives = 0;
  uint64_t receivers = 0;  // The marks of the ranks that it has ever sent to.
  CallRecord last_call;
};

}  // namespace tutti

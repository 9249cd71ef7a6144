// What all parts of one rank's executor work with.
#pragma once

#include "base/settings.h"
#include "control/session.h"
#include "host/machine.h"
#include "host/rank/remote.h"
#include "host/segment.h"
#include "host/wait/bells.h"
#include "host/wait/cores.h"
#include "reduce/reducer.h"

namespace tutti::host {

// What the ranks settle at init. It is the same throughout an island.
struct Terms {
  Geometry geometry;
  Patience patience;
  int ranks_on_machine;   // Those that share this rank's cores and caches, in any island.
  double worst_crowding;  // Ranks per core, over all machines.
  bool single_copy;       // Ranks may read each other's buffers.
  bool kernel_reads;      // Every rank can use process_vm_readv on every other process.
};

struct Context {
  // All ranks construct theirs together.
  Context(Session& membership, const Settings& settings, const Connect& connect);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  bool shares_process_with(int peer) const noexcept {
    return session.member(peer).process_key == session.member(rank).process_key;
  }

  // Ranks outnumber the cores, or the quota, so a wait does not spin.
  bool is_crowded() const noexcept { return terms.patience.spins == 0; }

  // Whether `look` holds, or soon does where ranks have a core each.
  template <typename Look>
  bool shortly(Look look) const noexcept {
    for (int looks = is_crowded() ? 1 : kLooksPerSpin; !look(); relax_cpu()) {
      if (--looks == 0) return false;
    }
    return true;
  }

  // The number here of a rank of the whole communicator, or -1.
  int in_island(int whole_rank) const noexcept {
    return remote ? remote->island().local(whole_rank) : whole_rank;
  }

  // Makes the exception that is being handled the session's fault.
  void raise_current_exception() const noexcept;

  Session& whole;
  const int all_ranks;
  const Layout layout;
  const std::unique_ptr<Remote> remote;  // Null where all ranks are one island.

  // These and all that follows cover this rank's island.
  Session& session;
  const int rank;
  const int ranks;
  const Terms terms;
  const size_t bypass_cache_bytes;  // An output of this size would only flush the cache.
  const reduce::Reducer reducer;
  const Segment segment;
  Bells bells;
  YieldRecord yields;
};

}  // namespace tutti::host

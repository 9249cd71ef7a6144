// Jobs whose ranks are threads on different hosts, and share the stand-in's cards.
#pragma once

#include "network/peer.h"
#include "rdma/fake/controls.h"

namespace tutti::test {

inline constexpr Route kToFirst{0, 0};
inline constexpr Route kToSecond{1, 0};

using Tuning = std::function<void(fake_verbs::Controls&)>;

// Gives what the ranks wrote to stderr.
inline std::string run_on_fake_verbs(Layout layout, const Tuning& tune,
                                     const std::function<void(Actor&)>& body) {
  layout.prepare = [&] {
    if (tune) tune(fake_verbs::controls());
    return true;
  };
  return run_job(layout, [&](Actor& actor) {
    actor.settings.ibverbs_library = FAKE_VERBS_LIBRARY;
    body(actor);
  });
}

inline std::string run_pair(const Tuning& tune, const std::function<void(Actor&)>& body) {
  return run_on_fake_verbs({1, 2, 2}, tune, body);
}

// Rank 0 sends rank 1 a message, and both wait until that is over.
inline void pass_message(Actor& actor, const Peer& peer, uint64_t call, size_t bytes) {
  if (actor.rank == 0) {
    EXPECT_TRUE(peer.send(kToSecond, label_of(call), seeded_bytes(bytes, call))) << peer.fault();
  } else {
    EXPECT_TRUE(peer.receive(kToFirst, label_of(call), bytes) == seeded_bytes(bytes, call))
        << peer.fault();
  }
  actor.barrier();
}

}  // namespace tutti::test

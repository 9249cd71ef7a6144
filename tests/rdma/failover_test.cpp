#include <random>

#include "rdma/rig.h"

namespace tutti::test {
namespace {

using fake_verbs::Controls;
using testing::AllOf;
using testing::HasSubstr;

constexpr size_t kBulk = size_t{1} << 20;

uint64_t bytes_on(int card) { return fake_verbs::counts().bytes_by_card[card]; }

int seeds_to_try(int usual) {
  const char* const text = std::getenv("TUTTI_TEST_RDMA_SEEDS");
  return text != nullptr ? std::atoi(text) : usual;
}

// Both ranks stream messages through a few buffers, which each overwrites as soon as it may. So a
// message that arrives twice, late or from a buffer that has been given back is noticed.
class ReusedBuffers {
 public:
  ReusedBuffers(const Peer& peer, uint64_t seed) : peer_(peer), seed_(seed) {
    memory_ = peer.network->register_memory(arena_->data(), arena_->size(), MemoryPlace::Host, -1);
    peer.network->keep(arena_);
  }

  void stream(uint64_t messages) {
    Network& network = *peer_.network;
    uint64_t sends = 0, receives = 0, checked = 0;
    ASSERT_TRUE(peer_.drive([&] {
      for (; checked < network.received(route_); ++checked) check(checked);
      for (; receives < std::min(messages, checked + kDepth); ++receives) {
        network.receive(route_, label_of(receives + 1), payload(false, receives));
      }
      for (; sends < std::min(messages, network.sent(route_) + kDepth); ++sends) {
        const Payload next = payload(true, sends);
        std::memcpy(next.data, &pattern_[sends], next.bytes);
        network.send(route_, label_of(sends + 1), next);
      }
      return checked == messages && network.sent(route_) == messages;
    })) << peer_.fault()
        << ", seed " << seed_;
    const auto inputs = std::span(*arena_).first(kDepth * kSlotBytes);
    EXPECT_TRUE(Bytes(inputs.begin(), inputs.end()) == Bytes(inputs.size())) << "seed " << seed_;
  }

 private:
  static constexpr uint64_t kDepth = 6;
  static constexpr size_t kSlotBytes = 300'000;

  Payload payload(bool sends, uint64_t message) {
    const int sender = sends ? 1 - route_.peer : route_.peer;
    std::minstd_rand random(uint32_t(seed_ * 100'000 + message * 2 + uint64_t(sender) + 1));
    random.discard(2);
    const size_t bytes = random() % (random() % 3 == 0 ? kSlotBytes : 9000);
    const bool is_registered = (random() >> (sends ? 3 : 4) & 1) != 0;
    return {&(*arena_)[((sends ? kDepth : 0) + message % kDepth) * kSlotBytes], bytes,
            is_registered ? memory_ : NetworkMemory::Unregistered};
  }

  void check(uint64_t message) {
    const Payload arrived = payload(false, message);
    EXPECT_EQ(std::memcmp(arrived.data, &pattern_[message], arrived.bytes), 0)
        << "message " << message << ", seed " << seed_;
    std::memset(arrived.data, 0, arrived.bytes);
  }

  const Peer& peer_;
  const uint64_t seed_;
  const Route route_{1 - peer_.session->rank(), int(seed_ % 3)};
  const Bytes pattern_ = seeded_bytes(kSlotBytes + 1000, seed_);
  const std::shared_ptr<Bytes> arena_ = std::make_shared<Bytes>(2 * kDepth * kSlotBytes);
  NetworkMemory memory_;
};

Tuning with_faults(int seed, int every) {
  return [=](Controls& controls) {
    controls.seed = uint64_t(seed);
    controls.cards = 1 + seed % 8;
    controls.is_infiniband = seed % 5 == 0;
    controls.has_delays = seed % 4 != 0;
    controls.fault_every = every;
    controls.retry_milliseconds = seed % 3;
  };
}

TEST(Failover, DeliversEveryMessageExactlyOnce) {
  int moves_to_tcp = 0, moves_to_rails = 0;
  for (int seed = 0; seed < seeds_to_try(32); ++seed) {
    const std::string log = run_pair(with_faults(seed, 10 + seed % 7 * 15), [&](Actor& actor) {
      actor.settings.ib_queue_pairs = 1 + seed % 2;
      const Peer peer(actor);
      ReusedBuffers(peer, uint64_t(seed)).stream(120);
    });
    moves_to_tcp += count_occurrences(log, "goes on over TCP");
    moves_to_rails += count_occurrences(log, "goes on over fake");
  }
  EXPECT_GT(moves_to_tcp, 0);
  EXPECT_GT(moves_to_rails, 0);
}

TEST(Failover, KeepsManyLanesAndPeersApart) {
  for (int seed = 1; seed < seeds_to_try(32) / 8 + 1; ++seed) {
    run_on_fake_verbs({seed % 5 == 0 ? 1 : 3, seed % 5 == 0 ? 3 : 1, 3}, with_faults(seed, 150),
                      [&](Actor& actor) { exchange_at_random(Peer(actor), uint64_t(seed)); });
  }
}

// The receiver has all that it wants, and so is in no call, or has even left.
TEST(Failover, NeedsNoHelpFromThePeersProgram) {
  for (int seed = 0; seed < 12; ++seed) {
    run_pair(with_faults(seed, 0), [&](Actor& actor) {
      Peer peer(actor);
      pass_message(actor, peer, 1, kBulk);
      fake_verbs::controls().fault_every = 1;
      if (actor.rank == 0) {
        EXPECT_TRUE(peer.send(kToSecond, label_of(2), seeded_bytes(100, 2))) << peer.fault();
      } else {
        EXPECT_EQ(peer.receive(kToFirst, label_of(2), 100), seeded_bytes(100, 2));
        if (seed % 2 == 0) peer.network.reset();
      }
      actor.barrier();
    });
  }
}

void never_time_out(Controls& controls) { controls.retry_milliseconds = 1'000'000; }

// Passes a message, and says whether a card carried its share of it.
auto card_probe(Actor& actor, const Peer& peer) {
  return [&actor, &peer, call = uint64_t{0}](int card) mutable {
    const uint64_t before = bytes_on(card);
    actor.barrier();
    pass_message(actor, peer, ++call, kBulk);
    const bool has_used = bytes_on(card) - before >= kBulk / 4;
    actor.barrier();
    return has_used;
  };
}

TEST(Failover, LeavesACardThatDiesWithoutAWord) {
  const std::string log = run_pair(never_time_out, [](Actor& actor) {
    const Peer peer(actor);
    auto uses = card_probe(actor, peer);
    EXPECT_TRUE(uses(0));
    if (actor.rank == 0) fake_verbs::kill_card(0);
    uses(0);
    EXPECT_TRUE(!uses(0) && uses(1));
  });
  EXPECT_THAT(log, HasSubstr("fake0:1: its card has failed; traffic goes on over fake1:1"));
}

TEST(Failover, OutlastsAFewLookupsThatTimeOut) {
  const auto tune = [](Controls& controls) { controls.slow_lookups = 3; };
  const std::string log = run_pair(tune, [](Actor& actor) {
    const Peer peer(actor);
    auto uses = card_probe(actor, peer);
    EXPECT_TRUE(uses(0) && uses(1));
  });
  EXPECT_EQ(log, "");
}

TEST(Failover, ReturnsToAPortWhoseAddressComesBackLate) {
  run_pair(never_time_out, [](Actor& actor) {
    actor.settings.ib_hca = actor.rank == 0 ? "fake0" : "fake1";
    const Peer peer(actor);
    auto uses = card_probe(actor, peer);
    EXPECT_TRUE(uses(0));
    if (actor.rank == 0) fake_verbs::set_port(0, false);
    uses(0);
    if (actor.rank == 0) {
      fake_verbs::set_address(0, false);
      fake_verbs::set_port(0, true);
    }
    sleep_seconds(1.5);
    EXPECT_FALSE(uses(0));
    if (actor.rank == 0) fake_verbs::set_address(0, true);
    for (int tries = 0; tries < 300 && !uses(0); ++tries) sleep_seconds(0.1);
    EXPECT_TRUE(uses(0));
  });
}

TEST(Failover, LeavesAPortThatGoesDownAndReturnsToIt) {
  const std::string log = run_pair(never_time_out, [](Actor& actor) {
    const Peer peer(actor);
    auto uses = card_probe(actor, peer);
    const auto set_port = [&](int card, bool is_up) {
      if (actor.rank == 0) fake_verbs::set_port(card, is_up);
      uses(card);
    };
    EXPECT_TRUE(uses(0) && uses(1));
    set_port(0, false);
    EXPECT_TRUE(!uses(0) && uses(1));
    set_port(1, false);
    EXPECT_TRUE(!uses(0) && !uses(1));
    set_port(0, true);
    for (int tries = 0; tries < 300 && !uses(0); ++tries) sleep_seconds(0.1);
    EXPECT_TRUE(uses(0) && !uses(1));
  });
  EXPECT_THAT(log, AllOf(HasSubstr("RDMA from port fake0:1 (GID ::ffff:10."),
                         HasSubstr("to port fake0:1 (GID ::ffff:10."), HasSubstr("of rank "),
                         HasSubstr("fake0:1: it is down; traffic goes on over fake1:1"),
                         HasSubstr("fake1:1: it is down; traffic goes on over TCP")));
}

TEST(Failover, FindsOutSoonThatARailHasNeverWorked) {
  const auto tune = [](Controls& controls) {
    controls.rails_are_apart = true;
    controls.retry_milliseconds = 1'000'000;
  };
  const std::string log = run_pair(tune, [](Actor& actor) {
    actor.settings.ib_hca = actor.rank == 0 ? "fake0" : "fake1";
    actor.settings.unreachable_seconds = 0.4;
    Peer peer(actor);
    pass_message(actor, peer, 1, kBulk);
  });
  EXPECT_THAT(log, AllOf(HasSubstr("nothing gets through"), HasSubstr("goes on over TCP")));
}

TEST(Failover, NamesAPeerThatHasDied) {
  run_on_fake_verbs({2, 1, 2}, nullptr, [](Actor& actor) {
    const Peer peer(actor);
    pass_message(actor, peer, 1, kBulk);
    if (actor.rank == 1) actor.die();
    EXPECT_FALSE(peer.send(kToSecond, label_of(2), Bytes(kBulk)));
    EXPECT_THAT(peer.fault(), is_error(ncclRemoteError, "rank 1"));
  });
}

}  // namespace
}  // namespace tutti::test

#include <sys/resource.h>

#include "base/log.h"
#include "rdma/rig.h"

namespace tutti::test {
namespace {

using fake_verbs::Controls;
using testing::AllOf;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr size_t kLarge = size_t{1} << 20;

TEST(Verbs, CarryRandomMessagesBetweenProcesses) {
  EXPECT_THAT(run_on_fake_verbs({3, 1, 3}, nullptr,
                                [](Actor& actor) {
                                  const Peer peer(actor);
                                  EXPECT_STREQ(peer.network->name(), "IB");
                                  exchange_at_random(peer, 1);
                                  EXPECT_GT(fake_verbs::counts().bytes_by_card[0], kLarge);
                                  EXPECT_GT(fake_verbs::counts().bytes_by_card[1], kLarge);
                                }),
              IsEmpty());
}

TEST(Verbs, CarryRandomMessagesOnAnyCardsWithAnySettings) {
  for (int seed = 0; seed < 8; ++seed) {
    const auto tune = [&](Controls& controls) {
      controls.seed = uint64_t(seed);
      controls.has_delays = true;
      controls.cards = 1 + seed % 5;
      controls.is_infiniband = seed % 2 == 1;
      controls.inline_bytes = seed % 3 == 0 ? 0 : 100;
    };
    const std::string log = run_pair(tune, [&](Actor& actor) {
      actor.settings.ib_queue_pairs = 1 + (seed + actor.rank) % 4;
      actor.settings.ib_split_data = (seed + actor.rank) % 3 == 0;
      exchange_at_random(Peer(actor), uint64_t(seed));
      actor.barrier();
      EXPECT_EQ(fake_verbs::counts().live_objects, 0U);
    });
    EXPECT_THAT(log, IsEmpty()) << "seed " << seed;
  }
}

TEST(Verbs, LetASmallSendEndBeforeItsReceiverShowsUp) {
  run_pair(nullptr, [](Actor& actor) {
    const Peer peer(actor);
    // The first round is before there are queue pairs.
    for (const uint64_t call : {1, 11}) {
      for (uint64_t i = 0; i < 5 && actor.rank == 0; ++i) {
        EXPECT_TRUE(peer.send(kToSecond, label_of(call + i), seeded_bytes(4000, i)));
      }
      actor.barrier();
      for (uint64_t i = 0; i < 5 && actor.rank == 1; ++i) {
        EXPECT_EQ(peer.receive(kToFirst, label_of(call + i), 4000), seeded_bytes(4000, i));
      }
      pass_message(actor, peer, call + 5, kLarge);
    }
  });
}

TEST(Verbs, DeliverWhatWasSentBeforeTheSenderLeft) {
  for (const bool is_connected : {false, true}) {
    run_pair(nullptr, [&](Actor& actor) {
      Peer peer(actor);
      if (is_connected) pass_message(actor, peer, 1, kLarge);
      if (actor.rank == 0) {
        EXPECT_TRUE(peer.send(kToSecond, label_of(2), seeded_bytes(100, 2)));
        peer.network.reset();
        peer.session.reset();
      }
      actor.barrier();
      if (actor.rank == 0) return actor.barrier();
      sleep_seconds(0.3);
      EXPECT_EQ(peer.receive(kToFirst, label_of(2), 100), seeded_bytes(100, 2));
      EXPECT_EQ(peer.fault(), "none");
      EXPECT_FALSE(peer.receive(kToFirst, label_of(3), 100));
      EXPECT_THAT(peer.fault(), is_error(ncclRemoteError, "rank 0"));
      actor.barrier();
    });
  }
}

TEST(Verbs, WakeASenderThatSleepsUntilItsReceiverComes) {
  run_pair(nullptr, [](Actor& actor) {
    const Peer peer(actor);
    pass_message(actor, peer, 1, kLarge);
    // The first needs grants, and the second credit.
    for (const size_t bytes : {kLarge, size_t{8000}}) {
      Bytes data(bytes);
      uint64_t last = 0;
      for (int i = 0; i < 20; ++i) {
        if (actor.rank == 1 && i % 10 == 0) sleep_seconds(0.03);
        if (actor.rank == 1) {
          EXPECT_TRUE(peer.receive(kToFirst, label_of(2), bytes));
        }
        if (actor.rank == 0) last = peer.network->send(kToSecond, label_of(2), payload_of(data));
      }
      const Moment start = ControlClock::now();
      int sleeps = 0;
      for (; actor.rank == 0 && peer.network->sent(kToSecond) < last && sleeps < 5000;) {
        if (peer.network->progress()) continue;
        peer.network->sleep(std::chrono::seconds(30));
        ++sleeps;
      }
      EXPECT_LT(sleeps, 5000);
      EXPECT_LT(seconds_since(start), 30);
    }
  });
}

TEST(Verbs, ReportAMismatchOfAnySizesAndDeliverNothing) {
  const struct {
    size_t sent, expected;
    uint64_t call;
  } cases[] = {{100, 101, 2},           {100, kLarge, 2}, {kLarge, 100, 2},
               {kLarge, 2 * kLarge, 2}, {100, 100, 3},    {kLarge, kLarge, 3}};
  for (const auto& each : cases) {
    run_pair(nullptr, [&](Actor& actor) {
      const Peer peer(actor);
      pass_message(actor, peer, 1, kLarge);
      Bytes bytes(actor.rank == 0 ? each.sent : each.expected, std::byte(actor.rank));
      if (actor.rank == 0) {
        peer.network->send(kToSecond, label_of(2, 300), payload_of(bytes));
      } else {
        const NetworkMemory memory =
            peer.network->register_memory(bytes.data(), bytes.size(), MemoryPlace::Host, -1);
        peer.network->receive(kToFirst, label_of(2, each.call == 2 ? 300 : 200),
                              {bytes.data(), bytes.size(), memory});
      }
      peer.drive([] { return false; });
      EXPECT_THAT(peer.fault(), is_error(ncclInvalidUsage, "mismatch in call 2"));
      EXPECT_TRUE(bytes == Bytes(bytes.size(), std::byte(actor.rank)));
    });
  }
}

TEST(Verbs, TouchNoPayloadAfterStop) {
  run_pair(nullptr, [](Actor& actor) {
    const Peer peer(actor);
    pass_message(actor, peer, 1, kLarge);
    Bytes bytes(kLarge, std::byte(actor.rank));
    if (actor.rank == 1) {
      const NetworkMemory memory =
          peer.network->register_memory(bytes.data(), kLarge, MemoryPlace::Host, -1);
      peer.network->receive(kToFirst, label_of(2), {bytes.data(), kLarge, memory});
      peer.network->stop();
    }
    actor.barrier();
    if (actor.rank == 0) {
      peer.network->send(kToSecond, label_of(2), payload_of(bytes));
      EXPECT_FALSE(peer.drive([&] { return peer.network->sent(kToSecond) == 2; }, 0.3));
      peer.network->stop();
    }
    actor.barrier();
    EXPECT_TRUE(bytes == Bytes(kLarge, std::byte(actor.rank)));
  });
}

TEST(Verbs, PassTheSettingsToTheCard) {
  for (const bool is_infiniband : {false, true}) {
    const auto tune = [&](Controls& controls) { controls.is_infiniband = is_infiniband; };
    run_pair(tune, [&](Actor& actor) {
      Settings& settings = actor.settings;
      settings.traffic_class = 5;
      settings.ib_timeout = 22;
      settings.ib_retries = 3;
      settings.ib_pkey_index = 1;
      settings.ib_queue_pairs = 3;
      settings.ib_hca = "^fake0";
      settings.ib_relaxed_ordering = is_infiniband;
      if (!is_infiniband) settings.ib_traffic_class = 106;
      const Peer peer(actor);
      pass_message(actor, peer, 1, kLarge);
      const fake_verbs::Counts seen = fake_verbs::counts();
      EXPECT_EQ(seen.traffic_class, is_infiniband ? 0 : 106);
      EXPECT_EQ(seen.service_level, is_infiniband ? 5 : 0);
      EXPECT_EQ(seen.gid_index, is_infiniband ? 0 : 2);
      EXPECT_EQ(std::tuple(seen.timeout, seen.retries, seen.pkey_index), std::tuple(22, 3, 1));
      EXPECT_EQ(seen.queue_pairs, 6U);
      EXPECT_EQ(seen.bytes_by_card[0], 0U);
      EXPECT_EQ(seen.relaxed_registrations != 0, is_infiniband);
    });
  }
}

TEST(Verbs, GiveWayToTcpOnAllRanksWhereOneHasNoPort) {
  const std::string log = run_on_fake_verbs({3, 1, 3}, nullptr, [](Actor& actor) {
    if (actor.rank == 1) fake_verbs::controls().cards = 0;
    const Peer peer(actor);
    EXPECT_STREQ(peer.network->name(), "Socket");
    exchange_at_random(peer, 1);
  });
  EXPECT_EQ(count_occurrences(log, "has RDMA devices but uses TCP"), 2) << log;
  EXPECT_THAT(log, AllOf(HasSubstr("rank 1"), HasSubstr("uses no RDMA port")));
}

TEST(Verbs, AreLeftOutOrInsistedOnAsTheSettingsSay) {
  run_pair(nullptr, [](Actor& actor) {
    actor.settings.net = "socket";
    EXPECT_STREQ(Peer(actor).network->name(), "Socket");
    actor.settings.net = "";
    actor.settings.ib_disable = true;
    EXPECT_STREQ(Peer(actor).network->name(), "Socket");
    EXPECT_STREQ(log::last_error(), "");
    actor.settings.ib_disable = false;
    actor.settings.net_plugin = "none";
    EXPECT_STREQ(Peer(actor).network->name(), "IB");
    actor.settings.encrypt = true;
    EXPECT_STREQ(Peer(actor).network->name(), "Socket");
    actor.settings.net = "ib";
    EXPECT_STREQ(Peer(actor).network->name(), "IB");
    if (actor.rank == 1) actor.settings.ib_gid_index = 5;
    EXPECT_THAT(
        error_of([&] { const Peer peer(actor); }),
        is_error(ncclInvalidUsage, "rank 1", "fake0:1: NCCL_IB_GID_INDEX=5 names an empty"));
  });
}

TEST(Verbs, NameTheLimitOnLockedMemory) {
  const auto limit_to = [](uint64_t bytes) {
    return [bytes](Controls& controls) {
      controls.lockable_bytes = bytes;
      rlimit limit{};
      getrlimit(RLIMIT_MEMLOCK, &limit);
      limit.rlim_cur = std::min<rlim_t>(limit.rlim_max, bytes);
      setrlimit(RLIMIT_MEMLOCK, &limit);
    };
  };
  run_pair(limit_to(64 << 10), [](Actor& actor) {
    EXPECT_STREQ(Peer(actor).network->name(), "Socket");
    actor.settings.net = "IB";
    EXPECT_THAT(error_of([&] { const Peer peer(actor); }),
                is_error(ncclInvalidUsage, "RLIMIT_MEMLOCK", "64 KiB", "ulimit -l"));
  });
  // Enough to start with, but not for all that follows.
  const std::string log = run_on_fake_verbs({2, 1, 2}, limit_to(3 << 20), [](Actor& actor) {
    const Peer peer(actor);
    EXPECT_STREQ(peer.network->name(), "IB");
    exchange_at_random(peer, 1);
  });
  EXPECT_THAT(log, HasSubstr("RLIMIT_MEMLOCK"));
}

}  // namespace
}  // namespace tutti::test

#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include <csignal>

#include "control/messages/secret.h"
#include "network/peer.h"

namespace tutti::test {
namespace {

constexpr size_t kMoreThanBuffersHold = size_t{32} << 20;

bool interrupt_every_millisecond() {
  struct sigaction action {};
  action.sa_handler = [](int) {};
  const itimerval timer{{0, 1000}, {0, 1000}};
  return sigaction(SIGALRM, &action, nullptr) == 0 && setitimer(ITIMER_REAL, &timer, nullptr) == 0;
}

TEST(Islands, SetUpAloneAndSpeakInTheNumbersOfTheWhole) {
  run_job({5, 1, 2}, [](Actor& actor) {
    const auto session = actor.join();
    Island island(*session, islands_of(*session, actor.settings, false));
    const bool even = actor.rank % 2 == 0;
    EXPECT_EQ(island.all_gather(actor.rank), even ? std::vector({0, 2, 4}) : std::vector({1, 3}));
    if (even) island.barrier();
    EXPECT_EQ(island.local(3), even ? -1 : 1);
    const std::vector<uint64_t> ids = session->all_gather(island.id());
    EXPECT_TRUE(ids[0] == ids[2] && ids[0] != ids[1]);

    actor.settings.shm_disable = true;
    EXPECT_EQ(islands_of(*session, actor.settings, true).host_of_rank,
              std::vector({0, 1, 0, 1, 0}));
    Island lone(*session, islands_of(*session, actor.settings, false));
    EXPECT_EQ(lone.all_gather(actor.rank), std::vector{actor.rank});

    actor.barrier();
    if (actor.rank == 1) island.raise(Mismatch{1, 0, all_reduce_stamp(7), 1, all_reduce_stamp(9)});
    EXPECT_TRUE(eventually([&] { return island.failed(); }));
    EXPECT_THAT(fault_of(island), is_error(ncclInvalidUsage, "7 on rank 1", "9 on rank 3"));
  });
}

TEST(Sockets, DeliverEveryMessageInOrderDespiteSignals) {
  // Ranks 0 and 2 share a host, and so a Unix socket.
  const auto log = run_job({3, 1, 2, interrupt_every_millisecond}, [](Actor& actor) {
    const Peer peer(actor);
    for (const uint64_t seed : {1, 2}) exchange_at_random(peer, seed);
  });
  EXPECT_EQ(log, "");
}

TEST(Sockets, EncryptDataUnderAPreSharedKey) {
  const auto log = run_job({2, 1, 2}, [](Actor& actor) {
    set_pre_shared_key("sesame");
    const Peer peer(actor);
    exchange_at_random(peer, 3);
    actor.barrier();
    // What rank 1's kernel holds of a message that it has yet to receive. The lane is in use
    // already, as reading the greeting of a new one can take the message along.
    if (actor.rank == 0) {
      EXPECT_TRUE(peer.send({1, 0}, label_of(1), Bytes(1000, std::byte{'a'})));
    }
    std::string seen;
    const auto peek = [&] {
      for (int fd = 0; fd < 100 && seen.size() < 1000; ++fd) {
        seen.resize(2000);
        // Not recv(), which ThreadSanitizer takes for a use of the control thread's descriptor.
        const long bytes = syscall(SYS_recvfrom, fd, seen.data(), seen.size(),
                                   MSG_PEEK | MSG_DONTWAIT, nullptr, nullptr);
        seen.resize(size_t(std::max(0L, bytes)));
      }
      return seen.size() >= 1000;
    };
    if (actor.rank == 1) {
      EXPECT_TRUE(eventually(peek));
      EXPECT_THAT(seen, testing::Not(testing::HasSubstr("aaaaaaaa")));
      EXPECT_EQ(peer.receive({0, 0}, label_of(1), 1000), Bytes(1000, std::byte{'a'}));
    }
    actor.barrier();
  });
  EXPECT_EQ(log, "");
}

TEST(Sockets, KeepOneConnectionWhenBothEndsCallAndLeakNone) {
  run_job({2, 1, 2}, [](Actor& actor) {
    const auto keeps_the_control_thread = actor.join();
    actor.barrier();
    int before = 0;
    for (int round = 0; round < 5; ++round) {
      const Peer peer(actor);
      if (round == 0) before = count_entries("/proc/self/fd");
      actor.barrier();
      Bytes word(8);
      for (int lane = 0; lane < kCollectiveLanes; ++lane) {
        peer.network->send({1 - actor.rank, lane}, label_of(1), payload_of(word));
      }
      for (int lane = 0; lane < kCollectiveLanes; ++lane) {
        const Route route{1 - actor.rank, lane};
        EXPECT_TRUE(peer.receive(route, label_of(1), 8));
        EXPECT_TRUE(peer.drive([&] { return peer.network->sent(route) == 1; }));
      }
      EXPECT_TRUE(
          eventually([&] { return count_entries("/proc/self/fd") <= before + kCollectiveLanes; }));
      actor.barrier();
    }
  });
}

TEST(Sockets, DeliverWhatASenderThatHasGoneHadSent) {
  run_job({3, 1, 3}, [](Actor& actor) {
    std::optional<Peer> peer(actor);
    const Bytes small = seeded_bytes(1000, 1);
    if (actor.rank != 1) {
      EXPECT_TRUE(peer->send({1, 0}, label_of(1), small));
      peer.reset();
    }
    actor.barrier();
    if (actor.rank != 1) return;
    for (const int from : {0, 2}) EXPECT_TRUE(peer->receive({from, 0}, label_of(1), 1000) == small);
    EXPECT_FALSE(peer->receive({2, 0}, label_of(2), 1000));
    EXPECT_THAT(peer->fault(), is_error(ncclRemoteError, "rank 2", "destroyed", "call 2"));
  });
}

TEST(Sockets, OutlastAReaderThatIsLongerAwayThanAHostMayBe) {
  run_job({2, 1, 2}, [](Actor& actor) {
    actor.settings.unreachable_seconds = 1;
    const Peer peer(actor);
    const Bytes large = seeded_bytes(kMoreThanBuffersHold, 2);
    if (actor.rank == 0) {
      EXPECT_TRUE(peer.send({1, 0}, label_of(1), large));
      return;
    }
    // Rank 0 leaves with this unread, which must not reset the connection.
    EXPECT_TRUE(peer.send({0, 0}, label_of(1), Bytes(8)));
    sleep_seconds(1.6);
    const auto arrived = peer.receive({0, 0}, label_of(1), large.size());
    ASSERT_TRUE(arrived) << peer.fault();
    EXPECT_EQ(std::memcmp(arrived->data(), large.data(), large.size()), 0);
  });
}

TEST(Sockets, CountAMessageAsSentThoughTheNextIsNotRead) {
  for (const bool encrypts : {false, true}) {
    run_job({2, 1, 2}, [&](Actor& actor) {
      actor.settings.encrypt = encrypts;
      Bytes bytes(kMoreThanBuffersHold);
      const Peer peer(actor);
      for (int lane = 0; lane < 4; ++lane) {
        const size_t size = (size_t{2} << 20) * size_t(lane) + 100'001;
        const Route route{1 - actor.rank, lane};
        if (actor.rank == 1) {
          EXPECT_TRUE(peer.receive(route, label_of(1), size));
          continue;
        }
        peer.network->send(route, label_of(1), {bytes.data(), size});
        peer.network->send(route, label_of(2), payload_of(bytes));
        EXPECT_TRUE(peer.drive([&] { return peer.network->sent(route) == 1; }));
      }
      actor.barrier();
      peer.network->stop();
    });
  }
}

TEST(Sockets, BlameTheDeadAndNotThoseWhoLeaveOverIt) {
  run_job({3, 1, 3}, [](Actor& actor) {
    const Peer peer(actor);
    const Route next{(actor.rank + 1) % 3, 0};
    const Route previous{(actor.rank + 2) % 3, 0};
    EXPECT_TRUE(peer.send(next, label_of(1), Bytes(8)));
    EXPECT_TRUE(peer.receive(previous, label_of(1), 8));
    actor.barrier();
    if (actor.rank == 2) actor.die();
    EXPECT_FALSE(peer.send(next, label_of(2), Bytes(kMoreThanBuffersHold)));
    EXPECT_THAT(peer.fault(), is_error(ncclRemoteError, "rank 2 (host node2", "died"));
  });
}

TEST(Sockets, NameTheDescriptorLimitAtEitherEnd) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "UndefinedBehaviorSanitizer needs a free descriptor to check an exception.";
#endif
  for (const int short_rank : {0, 1}) {
    run_job({2, 1, 2}, [&](Actor& actor) {
      const Peer peer(actor);
      if (actor.rank == short_rank) limit_descriptors(count_entries("/proc/self/fd") + 2)();
      actor.barrier();
      for (int lane = 0; lane < kCollectiveLanes; ++lane) {
        if (actor.rank == 0) peer.send({1, lane}, label_of(1), {});
        if (actor.rank == 1) peer.receive({0, lane}, label_of(1), 0);
      }
      EXPECT_THAT(peer.fault(), is_error(ncclSystemError, "RLIMIT_NOFILE"));
    });
  }
}

TEST(Sockets, AreLeftAloneByAForkedChild) {
  run_job({2, 1, 2}, [](Actor& actor) {
    std::optional<Peer> peer(actor);
    const Route route{1 - actor.rank, 0};
    for (uint64_t call = 1; call <= 2; ++call) {
      EXPECT_TRUE(peer->send(route, label_of(call), Bytes(8)));
      EXPECT_TRUE(peer->receive(route, label_of(call), 8));
      const pid_t child = fork();
      if (child == 0) {
        peer.reset();
        _exit(0);
      }
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    }
  });
}

TEST(Sockets, DeliverNoByteOfAMessageWithAnotherLabel) {
  const struct {
    Label label;
    size_t bytes;
    const char* complaint;
  } cases[] = {{label_of(1, 199), 64, "the count is 199 on rank 0 but 200 on rank 1"},
               {label_of(2), 100'000, "sent 100000 bytes for its call 2"}};
  for (const auto& each : cases) {
    run_job({2, 1, 2}, [&](Actor& actor) {
      const Peer peer(actor);
      Bytes bytes = actor.rank == 0 ? seeded_bytes(each.bytes, 3) : Bytes(each.bytes);
      if (actor.rank == 0) peer.network->send({1, 0}, each.label, payload_of(bytes));
      if (actor.rank == 1) peer.network->receive({0, 0}, label_of(1), payload_of(bytes));
      peer.drive([] { return false; });
      EXPECT_THAT(peer.fault(), is_error(ncclInvalidUsage, each.complaint));
      EXPECT_EQ(bytes == Bytes(each.bytes), actor.rank == 1);
    });
  }
}

TEST(Sockets, AreMeasuredAlikeOnAllRanks) {
  run_job({5, 1, 4}, [](Actor& actor) {
    const Peer peer(actor);
    const LinkCosts costs = measure_network(*peer.session, *peer.network, peer.layout);
    EXPECT_TRUE(costs.latency > 1e-7 && costs.gap > 0 && costs.bandwidth > 1e4 &&
                costs.bandwidth < 1e12 && costs.burst_speedup >= 1 &&
                costs.socket_bandwidth > costs.bandwidth && costs.socket_bandwidth < 1e14);
    for (const LinkCosts& other : peer.session->all_gather(costs)) {
      EXPECT_TRUE(other.latency == costs.latency && other.gap == costs.gap &&
                  other.bandwidth == costs.bandwidth &&
                  other.burst_speedup == costs.burst_speedup &&
                  other.socket_bandwidth == costs.socket_bandwidth);
    }
  });
}

}  // namespace
}  // namespace tutti::test

#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>

#include "control/job.h"
#include "control/messages/wire.h"
#include "transport/socket.h"

namespace tutti::test {
namespace {

bool switch_loopback(bool up) {
  const Fd socket(::socket(AF_INET, SOCK_DGRAM, 0));
  ifreq request{};
  std::strcpy(request.ifr_name, "lo");
  request.ifr_flags = up ? IFF_UP : 0;
  return ioctl(socket.get(), SIOCSIFFLAGS, &request) == 0;
}

bool enter_own_network() {
  return (unshare(CLONE_NEWNET) == 0 || unshare(CLONE_NEWUSER | CLONE_NEWNET) == 0) &&
         switch_loopback(true);
}

TEST(Network, AShortOutageOnlyDelays) {
  const auto log = try_job({1, 2, 2, enter_own_network}, [](Actor& actor) {
    const auto session = actor.join();
    actor.barrier();
    if (actor.rank == 0) switch_loopback(false);
    actor.barrier();
    if (actor.rank == 0) {
      wait_for_ranks(*session, {1}, kBeyondGraceSeconds);
      switch_loopback(true);
    }
    EXPECT_THAT(session->all_gather(actor.rank), testing::ElementsAre(0, 1));
  });
  if (!log) GTEST_SKIP() << "this user may not make a network namespace";
  EXPECT_EQ(*log, "");
}

TEST(Network, ALastingOutageLeavesEachHostToGoOnAlone) {
  const auto log = try_job({1, 4, 2, enter_own_network}, [](Actor& actor) {
    actor.settings.unreachable_seconds = 1;
    const auto session = actor.join();
    actor.barrier();
    if (actor.rank == 0) switch_loopback(false);
    EXPECT_TRUE(eventually([&] { return session->failed(); }));
    EXPECT_THAT(fault_of(*session), is_error(ncclRemoteError, "unreachable", "127.0.0.1",
                                             actor.rank % 2 == 0 ? "ranks 1, 3" : "ranks 0, 2"));
    const std::vector<int> failed = session->failed_ranks();
    EXPECT_THAT(failed, testing::ElementsAre(1 - actor.rank % 2, 3 - actor.rank % 2));
    session->revoke();
    EXPECT_THAT(session->shrink(failed, actor.settings, {})->all_gather(actor.rank),
                testing::ElementsAre(actor.rank % 2, 2 + actor.rank % 2));
    actor.barrier();
  });
  if (!log) GTEST_SKIP() << "this user may not make a network namespace";
}

TEST(Tcp, MeetsAtCommIdWhoeverComesFirst) {
  const auto address = Socket::listen_on({false, {127, 0, 0, 1}, 0}).own_address();
  run_job({3, 1, 2}, [&](Actor& actor) {
    actor.settings.comm_id = to_string(address.value());
    actor.settings.secret = "sesame";
    if (actor.rank == 0) sleep_seconds(0.1);
    if (actor.rank == 1) {
      Settings wrong = actor.settings;
      wrong.secret = "barley";
      EXPECT_THAT(error_of([&] { join(make_unique_id(wrong), 1, 3, wrong); }),
                  is_error(ncclInvalidUsage, "TUTTI_SECRET"));
    }
    for (int round = 0; round < 10; ++round) {
      const auto session = join(make_unique_id(actor.settings), actor.rank, 3, actor.settings);
      EXPECT_THAT(session->all_gather(actor.rank), testing::ElementsAre(0, 1, 2));
    }
  });
}

// Gives what the listener sent before it closed the connection.
std::string answer_to(const SocketAddress& address, std::span<const std::byte> greeting) {
  const Socket socket = Socket::connect_to(address);
  EXPECT_TRUE(eventually([&] { return socket.send(greeting).bytes == greeting.size(); }));
  std::string answer;
  EXPECT_TRUE(eventually([&] {
    std::byte byte{};
    const Transfer step = socket.receive({&byte, 1});
    answer.append(step.bytes, char(byte));
    return step.error != 0;
  }));
  return answer;
}

TEST(Tcp, GivesStrangersNothing) {
  const std::string log = run_job({3, 1, 3}, [](Actor& actor) {
    if (actor.rank == 0) limit_descriptors(64)();
    const ncclUniqueId id = actor.next_id();
    std::vector<Socket> silent;
    if (actor.rank == 2) {
      const Endpoint listener = wire::parse_unique_id(id).endpoint;
      const SocketAddress& address = listener.addresses.front();
      const std::string_view request = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
      const wire::Hello hello{.name = ~listener.token[0]};
      EXPECT_EQ(answer_to(address, std::as_bytes(std::span(request))), "");
      EXPECT_EQ(answer_to(address, std::as_bytes(std::span(&hello, 1))), "");
      Socket::connect_to(address);
      for (int i = 0; i < 60; ++i) silent.push_back(Socket::connect_to(address));
      silent.back().send(std::as_bytes(std::span(request)).first(3));
    }
    EXPECT_THAT(join(id, actor.rank, 3, actor.settings)->all_gather(actor.rank),
                testing::ElementsAre(0, 1, 2));
  });
  EXPECT_EQ(log, "");
}

TEST(Tcp, NamesAnIncompatibleListener) {
  run_job({}, [](Actor& actor) {
    const Socket listener = Socket::listen_on({false, {127, 0, 0, 1}, 0});
    std::thread newer_version([&] {
      Socket caller;
      EXPECT_TRUE(eventually([&] { return bool(caller = listener.accept()); }));
      const wire::Welcome welcome{.version = 99};
      caller.send(std::as_bytes(std::span(&welcome, 1)));
      std::byte byte{};
      EXPECT_TRUE(eventually([&] { return caller.receive({&byte, 1}).error != 0; }));
    });
    const ncclUniqueId id = wire::to_unique_id({{1, 2, {}, {listener.own_address().value()}}, 1});
    EXPECT_THAT(error_of([&] { join(id, 1, 2, actor.settings); }),
                is_error(ncclInvalidUsage, "incompatible Tutti version", "99"));
    newer_version.join();
  });
}

TEST(Tcp, PassesOverAddressesThatAreSilentOrClosed) {
  run_job({2, 1, 2}, [](Actor& actor) {
    wire::Invitation invitation = wire::parse_unique_id(actor.next_id());
    const Socket silent = Socket::listen_on({false, {127, 0, 0, 1}, 0});
    const auto closed = Socket::listen_on({false, {127, 0, 0, 1}, 0}).own_address();
    auto& addresses = invitation.endpoint.addresses;
    addresses.insert(addresses.begin(), {silent.own_address().value(), closed.value()});
    EXPECT_EQ(join(wire::to_unique_id(invitation), actor.rank, 2, actor.settings)->size(), 2);
  });
}

}  // namespace
}  // namespace tutti::test

// Jobs in which some rank runs NCCL, or another version of Tutti.
#include <netinet/in.h>

#include "control/job.h"
#include "control/messages/wire.h"
#include "transport/socket.h"

namespace tutti::test {
namespace {

// How NCCL reads and writes the start of a unique id.
struct NcclHandle {
  uint64_t magic;
  sockaddr_in6 address;
  int ranks;
};
constexpr uint64_t kNcclMagicOfCommId = 0x0280028002800280;
constexpr size_t kVersionInId = 44;

SocketAddress free_address() {
  return Socket::listen_on({false, {127, 0, 0, 1}, 0}).own_address().value();
}

// Returns once the listener has hung up.
void greet(const SocketAddress& address, std::span<const std::byte> greeting) {
  EXPECT_TRUE(eventually([&] {
    const Socket socket = Socket::connect_to(address);
    Transfer step;
    while (step.bytes == 0 && step.error == 0) step = socket.send(greeting);
    std::byte byte{};
    return step.error == 0 && eventually([&] { return socket.receive({&byte, 1}).error != 0; });
  }));
}

void greet_as_nccl(const SocketAddress& address, uint64_t magic) {
  const std::array<uint32_t, 3> greeting{uint32_t(magic), uint32_t(magic >> 32), 1};
  greet(address, std::as_bytes(std::span(greeting)));
}

TEST(MixedJob, AnIdOfNcclsIsNamed) {
  NcclHandle handle{0x1234567812345678, {}, 0};
  sockaddr_storage storage{};
  std::memcpy(&handle.address, &storage, to_sockaddr({false, {127, 0, 0, 1}, 4711}, storage));
  ncclUniqueId id{};
  std::memcpy(&id, &handle, sizeof handle);
  EXPECT_THAT(error_of([&] { join(id, 1, 2); }),
              is_error(ncclInvalidArgument, "NVIDIA's NCCL", "127.0.0.1:4711"));
}

TEST(MixedJob, ARankOfNcclsFailsTheOthersOnlyWithTheirId) {
  for (const bool has_id : {true, false}) {
    run_job({3, 1, 2}, [&](Actor& actor) {
      const ncclUniqueId id = actor.next_id();
      NcclHandle handle{};
      std::memcpy(&handle, &id, sizeof handle);
      const auto address = from_sockaddr(reinterpret_cast<sockaddr*>(&handle.address)).value();
      if (actor.rank == 2) greet_as_nccl(address, has_id ? handle.magic : handle.magic + 1);
      if (actor.rank == 2) greet_as_nccl(address, kNcclMagicOfCommId);
      if (actor.rank == 1) sleep_seconds(0.1);  // So that it usually comes after the failure.
      if (!has_id) {
        EXPECT_EQ(join(id, actor.rank, 3, actor.settings)->size(), 3);
      } else if (actor.rank != 2) {
        EXPECT_THAT(error_of([&] { join(id, actor.rank, 3, actor.settings); }),
                    is_error(ncclInvalidUsage, "a rank at 127.0.0.1 runs NVIDIA's NCCL"));
      }
      actor.barrier();
    });
  }
}

TEST(MixedJob, ARankOfNcclsAtCommIdFailsTheOthersUnlessTheyHaveASecret) {
  for (const bool has_secret : {false, true}) {
    const SocketAddress address = free_address();
    const std::string log = run_job({2}, [&](Actor& actor) {
      actor.settings.comm_id = to_string(address);
      actor.settings.secret = has_secret ? "sesame" : "none";
      if (actor.rank == 1) greet_as_nccl(address, kNcclMagicOfCommId);
      if (actor.rank == 1 && !has_secret) return;
      const std::string error =
          error_of([&] { join(make_unique_id(actor.settings), actor.rank, 2, actor.settings); });
      EXPECT_THAT(error, testing::HasSubstr(has_secret ? "none" : "runs NVIDIA's NCCL"));
    });
    EXPECT_EQ(count_occurrences(log, "runs NVIDIA's NCCL"), 1);
  }
}

TEST(MixedJob, ARootOfNcclsAtCommIdIsNamed) {
  run_job({}, [](Actor& actor) {
    const Socket listener = Socket::listen_on({false, {127, 0, 0, 1}, 0});
    std::atomic<bool> is_over = false;
    std::thread root([&] {  // It reads a magic number, and drops the caller.
      for (; !is_over; sleep_seconds(0.002)) {
        const Fd caller(accept(listener.fd(), nullptr, nullptr));
        uint64_t magic = 0;
        if (caller) recv(caller.get(), &magic, sizeof magic, MSG_WAITALL);
      }
    });
    actor.settings.comm_id = to_string(listener.own_address().value());
    EXPECT_THAT(error_of([&] { join(make_unique_id(actor.settings), 1, 2, actor.settings); }),
                is_error(ncclInvalidUsage, "rank 0", "runs NVIDIA's NCCL"));
    is_over = true;
    root.join();
  });
}

TEST(MixedJob, ARankOfAnotherVersionFailsTheOthers) {
  run_job({2}, [](Actor& actor) {
    const ncclUniqueId id = actor.next_id();
    const Endpoint maker = wire::parse_unique_id(id).endpoint;
    const wire::Hello hello{.version = 99, .name = maker.token[1]};
    if (actor.rank == 1) return greet(maker.addresses[0], std::as_bytes(std::span(&hello, 1)));
    EXPECT_THAT(error_of([&] { join(id, 0, 2, actor.settings); }),
                is_error(ncclInvalidUsage, "incompatible Tutti version, with protocol 99"));
  });
}

TEST(MixedJob, AnIdOfAnotherVersionIsRefusedAndItsMakerIsTold) {
  run_job({}, [](Actor& actor) {
    const Socket maker = Socket::listen_on({false, {127, 0, 0, 1}, 0});
    ncclUniqueId id = wire::to_unique_id({{1, 2, {3, 4}, {maker.own_address().value()}}, 1});
    id.internal[kVersionInId] = 99;
    EXPECT_THAT(error_of([&] { join(id, 1, 2, actor.settings); }),
                is_error(ncclInvalidArgument, "incompatible Tutti version, with protocol 99"));
    wire::Hello hello{0, 0};
    maker.accept().receive(std::as_writable_bytes(std::span(&hello, 1)));
    EXPECT_EQ(hello.version, wire::kVersion);
    EXPECT_EQ(hello.name, 4U);
  });
}

}  // namespace
}  // namespace tutti::test

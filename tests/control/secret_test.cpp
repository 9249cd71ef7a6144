// Who may join, and what crosses the wire meanwhile.
#include "control/messages/secret.h"

#include <sys/stat.h>

#include <filesystem>
#include <fstream>

#include "control/job.h"
#include "control/messages/wire.h"
#include "control/rpc/handshake.h"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using Outcome = Handshake::Outcome;

constexpr Token kSharedToken{1, 0x1122334455667788, 0x99aabbccddeeff00};

// The two ends of a handshake, with the test between them.
struct Tap {
  explicit Tap(const Token& of_caller)
      : caller(Handshake::as_caller(connect(0), of_caller)),
        listener(Handshake::as_listener(connect(1), {})) {}

  Socket connect(size_t side) {
    const uint64_t name = random_key();
    const Socket door = Socket::listen_locally(name);
    Socket socket = Socket::connect_locally(name);
    taps[side] = door.accept();
    return socket;
  }

  // Passes on what that side has sent, with the byte at `altered` of all that it sends changed.
  void pass_on(size_t side, size_t altered) {
    for (std::byte byte{}; taps[side].receive({&byte, 1}).bytes == 1;) {
      said[side].push_back(byte);
      if (said[side].size() - 1 == altered) byte ^= std::byte{1};
      taps[1 - side].send({&byte, 1});
    }
  }

  Outcome hear() {
    return listener.advance([](uint64_t /*name*/) { return kSharedToken; });
  }

  // True if the listener lets the caller in.
  bool run(std::array<size_t, 2> altered = {SIZE_MAX, SIZE_MAX}) {
    Outcome outcome = Outcome::Pending;
    for (int turn = 0; turn < 2 && outcome == Outcome::Pending; ++turn) {
      if (caller.advance() == Outcome::Failed) return false;
      pass_on(0, altered[0]);
      outcome = hear();
      pass_on(1, altered[1]);
    }
    return outcome == Outcome::Proved;
  }

  std::array<Socket, 2> taps;
  std::array<ByteString, 2> said;
  Handshake caller;
  Handshake listener;
};

TEST(Handshakes, AgreeOnANewKeyAndKeepTheSecretOffTheWire) {
  Tap tap(kSharedToken);
  ASSERT_TRUE(tap.run());
  ASSERT_EQ(tap.caller.advance(), Outcome::Proved);
  const Key key = tap.caller.take_connection().key;
  EXPECT_EQ(key, tap.listener.take_connection().key);
  for (const ByteString& said : tap.said) {
    for (const auto secret :
         {std::as_bytes(std::span(&kSharedToken[1], 1)),
          std::as_bytes(std::span(&kSharedToken[2], 1)), std::span(key).first(8)}) {
      EXPECT_TRUE(std::ranges::search(said, secret).empty());
    }
  }
  Tap second(kSharedToken);
  ASSERT_TRUE(second.run());
  EXPECT_NE(second.listener.take_connection().key, key);
}

TEST(Handshakes, TellAStrangerNothing) {
  Tap tap({kSharedToken[0], kSharedToken[1], 0});
  EXPECT_FALSE(tap.run());
  EXPECT_THAT(tap.said[1], testing::IsEmpty());
}

TEST(Handshakes, CannotBeReplayed) {
  Tap recorded(kSharedToken);
  ASSERT_TRUE(recorded.run());
  Tap replay(kSharedToken);
  replay.taps[1].send(recorded.said[0]);
  EXPECT_EQ(replay.hear(), Outcome::Failed);
  replay.taps[0].send(recorded.said[1]);
  EXPECT_EQ(replay.caller.advance(), Outcome::Failed);
}

TEST(Handshakes, FailIfAnyByteIsAltered) {
  for (size_t place = 0; place < sizeof(wire::Hello) + sizeof(Key); ++place) {
    EXPECT_FALSE(Tap(kSharedToken).run({place, SIZE_MAX})) << place;
  }
  for (size_t place = 0; place < sizeof(wire::Welcome); ++place) {
    EXPECT_FALSE(Tap(kSharedToken).run({SIZE_MAX, place})) << place;
  }
}

class UsersKey : public testing::Test {
 protected:
  UsersKey() { fs::create_directories(homes_); }
  ~UsersKey() override { fs::remove_all(homes_); }

  void move_into(const char* home) const {
    unsetenv("XDG_CONFIG_HOME");
    setenv("HOME", (homes_ / home).c_str(), 1);
  }
  fs::path key_in(const char* home) const { return homes_ / home / ".config/tutti/key"; }

  const fs::path homes_ = fs::temp_directory_path() / ("tutti-homes-" + random_secret());
  const std::string comm_id_ =
      to_string(Socket::listen_on({false, {127, 0, 0, 1}, 0}).own_address().value());
};

TEST_F(UsersKey, IsMadeOnceAndKeepsOthersOut) {
  const std::string log = run_job({6, 1, 3}, [&](Actor& actor) {
    actor.settings.comm_id = comm_id_;
    if (actor.rank == 5) {
      move_into("stranger");
      EXPECT_THAT(error_of([&] { join(make_unique_id(actor.settings), 5, 6, actor.settings); }),
                  is_error(ncclInvalidUsage, "set TUTTI_SECRET", "every host"));
    }
    move_into("shared");
    EXPECT_EQ(join(make_unique_id(actor.settings), actor.rank, 6, actor.settings)->size(), 6);
  });
  EXPECT_EQ(count_occurrences(log, "has another secret"), 1) << log;
  EXPECT_EQ(fs::status(key_in("shared")).permissions(), fs::perms(0600));
  EXPECT_EQ(std::distance(fs::directory_iterator(key_in("shared").parent_path()), {}), 1);
}

TEST_F(UsersKey, IsTheSecretThatItsFileHolds) {
  run_job({}, [&](Actor& actor) {
    move_into("user");
    fs::create_directories(key_in("user").parent_path());
    Settings with_secret = actor.settings;
    with_secret.secret = "open sesame";
    const auto token = [&] { return token_of_secret("test", actor.settings); };
    for (const char* text : {"open sesame", "open sesame\r\n\n"}) {
      std::ofstream(key_in("user")) << text;
      chmod(key_in("user").c_str(), 0600);
      EXPECT_EQ(token(), token_of_secret("test", with_secret));
    }
    chmod(key_in("user").c_str(), 0644);
    EXPECT_THAT(error_of(token), is_error(ncclInvalidUsage, "other users", "tutti/key"));
    std::ofstream(key_in("user")) << "\n";
    chmod(key_in("user").c_str(), 0600);
    EXPECT_THAT(error_of(token), is_error(ncclInvalidUsage, "is empty"));
  });
}

TEST(PreSharedKey, IsNeededBesideTheId) {
  run_job({3, 1, 3}, [](Actor& actor) {
    const std::string key(32, 'k');
    set_pre_shared_key(key);
    const ncclUniqueId id = actor.next_id();
    for (const char* other : {"", "another"}) {
      if (actor.rank != 2) break;
      set_pre_shared_key(other);
      EXPECT_THAT(error_of([&] { join(id, 2, 3, actor.settings); }),
                  testing::HasSubstr("ncclSetEncryption"));
    }
    set_pre_shared_key(key);
    EXPECT_TRUE(encrypts_data(actor.settings));
    EXPECT_EQ(join(id, actor.rank, 3, actor.settings)->size(), 3);
  });
}

}  // namespace
}  // namespace tutti::test

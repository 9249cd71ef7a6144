#include <random>

#include "control/job.h"
#include "control/wire_laws.h"

namespace tutti::test {
namespace {

Endpoint sample_endpoint() {
  return {1, 2, {3, 4}, std::vector(4, SocketAddress{true, {0xfd, 1, 2}, 4711})};
}

std::vector<wire::Message> sample_messages() {
  const Fault fault{ncclRemoteError, 2, "rank 2 died"};
  const ByteString bytes{std::byte{1}, std::byte{0}, std::byte{255}};
  const CallRecord call{4, Collective::Recv, 1, Stamp{99}};
  const std::vector<wire::Change> changes{{3, {Presence::Died, 9}, {5, 4, 2, call}}};
  const wire::Verdict verdict{1, {0, 5}};
  const wire::Node node{sample_endpoint(), {7, Occasion::Relay, 1}, 2, 3, "rank 3", 8};
  const RankReport rank{
      1, {1, 2, 3, "node"}, {}, {}, true, 8, {call}, {{call, 9, 1, {2}}}, {{"Split", {6}}}};
  const CallFigures figures{Collective::AllReduce, 8, 2, 16, 30, 40, Algorithm::Ring};
  const RankActivity activity{7, 1, {figures}, {}, {{2, 3, 4, 5}}, {false, 1, {{}}}};
  return {wire::Attend{{7, Occasion::Split, 8},
                       1,
                       4,
                       1,
                       {1, 2, 3, "node"},
                       "init",
                       true,
                       false,
                       {{1, bytes}},
                       fault,
                       {node},
                       node,
                       {{sample_endpoint(), 9}},
                       true},
          wire::Gathered{9, true, bytes},
          wire::AskAbsent{},
          wire::Absent{0, -1, 2, {1, 3}, node},
          wire::Failure{fault},
          wire::Watch{{1, 2}, 3},
          wire::News{fault, changes, {verdict}, 6, 1},
          wire::AskHost{{1, 2}},
          CommunicatorReport{7, 4, true, fault, {rank}},
          wire::AskVerdict{{1, 2}, 0, changes},
          verdict,
          wire::Request{{1, 2}, 0, 1, bytes},
          wire::Answer{42},
          wire::Note{{1, 2}, 0, 1, bytes},
          wire::Pulse{wire::Pulse::Purpose::Evidence, 3, changes, {1, 2, {3, 4}}},
          wire::AskStatus{5, true},
          wire::Status{{{1, 2, 3, "node"}, 4, {}, {{5, 6, "init", 0, 2, 7, 1, {1}, ""}}},
                       {{{}, 4, sample_endpoint()}},
                       {activity},
                       11},
          wire::Referral{{node}},
          wire::Stranded{{7, Occasion::Init, 0}, 1, {2, 3}},
          wire::NodeLost{node, 1, "refused"}};
}

ByteString body_of(const wire::Message& message) {
  const ByteString frame = wire::to_frame(message);
  return {frame.begin() + wire::kLengthBytes, frame.end()};
}

TEST(Wire, KeepsItsLayout) {
  const ByteString frame = wire::to_frame(wire::Verdict{1, {258}});
  const std::array<uint8_t, 17> expected{13, 0, 0, 0, 10, 1, 0, 0, 0, 1, 0, 0, 0, 2, 1, 0, 0};
  ASSERT_EQ(frame.size(), expected.size());
  EXPECT_EQ(std::memcmp(frame.data(), expected.data(), frame.size()), 0);
}

TEST(Wire, ReadsEveryMessageBackAndNoPrefixOfOne) {
  const auto messages = sample_messages();
  ASSERT_EQ(messages.size(), std::variant_size_v<wire::Message>);
  for (const wire::Message& message : messages) {
    ByteString body = body_of(message);
    EXPECT_EQ(wire::parse_body(body).value().index(), message.index());
    EXPECT_TRUE(parsers_are_faithful(body));
    for (size_t bytes = 0; bytes < body.size(); ++bytes) {
      EXPECT_FALSE(wire::parse_body(std::span(body).first(bytes)));
    }
    body.emplace_back();
    EXPECT_FALSE(wire::parse_body(body));
  }
}

TEST(Wire, RefusesImpossibleLengths) {
  for (const uint32_t length : {0U, uint32_t(wire::kMaxBodyBytes + 1), ~0U}) {
    EXPECT_FALSE(wire::parse_length(std::as_bytes(std::span<const uint32_t, 1>(&length, 1))));
  }
}

TEST(Wire, SurvivesMutations) {
  const ncclUniqueId id = wire::to_unique_id({sample_endpoint(), 5, false});
  const auto id_bytes = std::as_bytes(std::span(id.internal));
  std::vector<ByteString> seeds{{id_bytes.begin(), id_bytes.end()},
                                wire::to_bytes({{1, 2, 3, "node"}, 4, sample_endpoint()})};
  for (const wire::Message& message : sample_messages()) seeds.push_back(body_of(message));
  std::mt19937 random(1);
  for (int round = 0; round < 10000; ++round) {
    ByteString bytes = seeds[random() % seeds.size()];
    for (unsigned edits = 1 + random() % 3; edits > 0; --edits) {
      bytes[random() % bytes.size()] = std::byte(random() % 2 == 0 ? random() : random() % 3 - 1);
      if (random() % 8 == 0) bytes.resize(1 + random() % (2 * bytes.size()));
    }
    ASSERT_TRUE(parsers_are_faithful(bytes)) << "round " << round;
  }
}

TEST(UniqueId, HoldsThreeIpv6AddressesOrFourWithTwoOfIpv4) {
  Endpoint endpoint = sample_endpoint();
  EXPECT_EQ(wire::parse_unique_id(wire::to_unique_id({endpoint})).endpoint.addresses.size(), 3);
  endpoint.addresses[1] = endpoint.addresses[2] = {false, {10, 0, 0, 1}, 80};
  const auto read = wire::parse_unique_id(wire::to_unique_id({endpoint, 5, true}));
  EXPECT_EQ(read.endpoint.addresses, endpoint.addresses);
  EXPECT_EQ(read.endpoint.token, sample_endpoint().token);
  EXPECT_EQ(read.pid, 5);
  EXPECT_TRUE(read.rank_zero_listens);
}

TEST(UniqueId, SaysWhatIsWrongWithIt) {
  const auto error_with_flip = [](size_t byte) {
    ncclUniqueId id = wire::to_unique_id({sample_endpoint(), 5, false});
    id.internal[byte] ^= 2;
    return error_of([&] { wire::parse_unique_id(id); });
  };
  EXPECT_THAT(error_of([] { join(ncclUniqueId{}, 0, 2); }),
              is_error(ncclInvalidArgument, "not made by Tutti"));
  for (size_t byte = 0; byte < sizeof(ncclUniqueId); ++byte) {
    EXPECT_THAT(error_with_flip(byte),
                is_error(ncclInvalidArgument, byte / 4 == 11 ? "incompatible Tutti" : "damaged"));
  }
}

}  // namespace
}  // namespace tutti::test

#include "cuda/submit/plans.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <random>
#include <tuple>
#include <vector>

#include "cuda/machines.h"
#include "cuda/rank/geometry.h"
#include "protocol/gpu_plan.h"

namespace tutti::cuda {
namespace {

template <typename Entry>
Entry entry_at(std::span<const std::byte> code, size_t index) {
  Entry entry{};
  if ((index + 1) * kPlanEntryBytes > code.size()) {
    ADD_FAILURE() << "entry " << index << " is past the end of the code";
    return entry;
  }
  std::memcpy(&entry, &code[index * kPlanEntryBytes], sizeof entry);
  return entry;
}

// A place, and the segment or the peers that it names.
using Named = std::pair<Place, std::vector<int>>;

Named named_by(const Source& source) {
  using enum Source::From;
  if (source.from == Network) return {Place::FromNetwork, {source.peer}};
  if (source.from == Link) return {Place::FromPeer, {source.peer}};
  return {source.from == Input ? Place::Input : Place::Output, {source.segment}};
}

std::vector<Named> targets_named_by(const PlanStep& step) {
  std::vector<Named> targets;
  if (step.output_segment) targets.emplace_back(Place::Output, std::vector{*step.output_segment});
  for (const int peer : step.receivers) targets.emplace_back(Place::ToPeer, std::vector{peer});
  if (!step.remote_receivers.empty()) {
    std::ranges::sort(targets.emplace_back(Place::ToNetwork, step.remote_receivers).second);
  }
  std::ranges::sort(targets);
  return targets;
}

// Reads a code the way the kernel does, and compares it with the plan that it came from.
class PlanReader {
 public:
  PlanReader(const Plan& plan, std::span<const std::byte> code, const Placement& placement)
      : plan_(plan),
        code_(code),
        placement_(placement),
        messages_(plan),
        seen_(messages_.links.size()) {}

  void expect_same_steps() {
    const size_t end = entry_at<PlanHead>(code_, 0).end;
    ASSERT_EQ(end * kPlanEntryBytes, code_.size());
    while (move_at_ < end && !testing::Test::HasFailure()) {
      const auto move = entry_at<MoveCode>(code_, move_at_);
      expect_move(move);
      move_at_ += 1 + size_t{move.operands};
    }
    EXPECT_EQ(move_at_, end);
    EXPECT_EQ(steps_, plan_.steps.size());
    for (const auto& [link, counts] : peer_messages_) EXPECT_EQ(counts.first, counts.second);
    for (size_t link = 0; link < seen_.size(); ++link) {
      EXPECT_EQ(seen_[link], messages_.links[link].messages);
    }
  }

 private:
  OperandCode operand(size_t index) const {
    return entry_at<OperandCode>(code_, move_at_ + 1 + index);
  }

  void expect_move(const MoveCode& move) {
    ASSERT_GE(move.sources, 1);
    EXPECT_LE(move.sources, move.combines ? most_sources(placement_) : int(kTilesInFlight));
    EXPECT_LE(move.operands, most_operands(placement_));
    const size_t steps = move.combines ? 1 : move.sources;
    EXPECT_LE(steps * lay_out_memory(placement_).slot_bytes, kMostPieceBytes);
    size_t targets = 0;
    for (size_t number = 0; number < steps; ++number) {
      ASSERT_LT(steps_, plan_.steps.size());
      const PlanStep& step = plan_.steps[steps_++];
      ASSERT_EQ(step.sources.size(), move.combines ? size_t{move.sources} : 1U);
      EXPECT_EQ(move.combines, step.sources.size() > 1);
      EXPECT_EQ(move.completes, step.completes);
      EXPECT_FALSE(number > 0 && step.opens_phase) << "a move spans two phases";
      EXPECT_EQ(operand(number).place, operand(0).place);
      EXPECT_EQ(operand(number).first_target, move.sources + targets);
      expect_step(step, number);
      targets += operand(number).targets;
    }
    EXPECT_EQ(move.sources + targets, move.operands);
  }

  void expect_step(const PlanStep& step, size_t number) {
    int terms = 0;
    for (const Source& source : step.sources) terms += source.terms;
    for (size_t index = 0; index < step.sources.size(); ++index) {
      const OperandCode source = operand(number + index);
      EXPECT_EQ(decode(source, step, number), named_by(step.sources[index]));
      EXPECT_EQ(source.halvings + average_shift(step.sources[index].terms), average_shift(terms));
    }
    const OperandCode first = operand(number);
    std::vector<Named> targets;
    for (size_t index = 0; index < first.targets; ++index) {
      targets.push_back(decode(operand(first.first_target + index), step, number));
    }
    std::ranges::sort(targets);
    EXPECT_EQ(targets, targets_named_by(step));
  }

  Named decode(const OperandCode& code, const PlanStep& step, size_t number) {
    EXPECT_EQ(code.part, step.part);
    EXPECT_EQ(code.step, number);
    if (code.place != Place::FromNetwork && code.place != Place::ToNetwork) {
      if (code.place == Place::FromPeer || code.place == Place::ToPeer) count_peer_message(code);
      return {code.place, {code.index}};
    }
    const NetworkLink& link = messages_.links.at(code.index);
    EXPECT_EQ(code.message, seen_[code.index]++);
    EXPECT_EQ(code.messages, link.messages);
    Named named{code.place, link.peers};
    std::ranges::sort(named.second);
    return named;
  }

  void count_peer_message(const OperandCode& code) {
    auto& [seen, announced] = peer_messages_[{code.place, code.index}];
    EXPECT_EQ(code.message, seen++);
    announced = code.messages;
  }

  const Plan& plan_;
  std::span<const std::byte> code_;
  const Placement& placement_;
  NetworkMessages messages_;
  std::vector<int> seen_;  // The messages of each link so far.
  std::map<std::pair<Place, int>, std::pair<int, int>> peer_messages_;
  size_t move_at_ = 1, steps_ = 0;
};

// Ranks with a GPU each, dealt to hosts of these sizes in order or at random.
class Job {
 public:
  Job(const std::vector<int>& sizes, std::mt19937& random) {
    std::vector<std::vector<PeerInfo>> hosts;
    for (const int size : sizes) {
      const auto host = int(hosts.size());
      hosts.push_back(machine(size, 1, size, host));
      layout_.host_of_rank.insert(layout_.host_of_rank.end(), size_t(size), host);
    }
    placements_ = place_hosts(hosts, switched);
    if (random() % 2 == 0) std::ranges::shuffle(layout_.host_of_rank, random);
    std::vector<int> counts(sizes.size());
    for (const int host : layout_.host_of_rank) local_ranks_.push_back(counts[host]++);
  }

  // As where a setting makes every rank use the network, so that each counts as a host.
  void put_on_real_hosts(int ranks_per_host) {
    std::vector<std::vector<PeerInfo>> islands;
    for (int rank = 0; rank < layout_.ranks(); ++rank) {
      layout_.real_host_of_rank.push_back(rank / ranks_per_host);
      islands.emplace_back(machine(1, 1, 1, rank))[0].host_key = uint64_t(rank / ranks_per_host);
    }
    placements_ = place_hosts(islands, switched);
  }

  void expect_every_plan_to_hold(std::mt19937& random) const {
    SCOPED_TRACE("hosts " + testing::PrintToString(layout_.host_of_rank));
    for (int index = 0; index < kScheduledCollectiveCount; ++index) {
      const auto kind = Collective(index);
      const bool has_root = pattern_of(kind).root_gives || pattern_of(kind).root_gets;
      for (const Algorithm algorithm : kAllAlgorithms) {
        if (testing::Test::HasFailure()) return;
        if (!may_run(kind, algorithm)) continue;
        const int root = has_root ? int(random() % unsigned(layout_.ranks())) : 0;
        expect_plans_to_hold({kind, algorithm, root}, int(random() % kMostChannels));
      }
    }
  }

 private:
  // The tuner's choice is replaced where it might combine more sources than a warp can.
  bool may_run(Collective kind, Algorithm algorithm) const {
    if (!implements(algorithm, kind)) return false;
    return !pattern_of(kind).reduces || keeps_order(algorithm, shape_of(layout_)) ||
           traits_of(algorithm).follows_rings ||
           most_remote_peers(algorithm, kind, layout_) + placements_[0].largest_island <=
               most_sources(placements_[0]);
  }

  void expect_plans_to_hold(PlanKey key, int channel) const {
    SCOPED_TRACE(testing::Message() << name_of(key.algorithm) << " " << name_of(key.kind)
                                    << ", root " << key.root << ", channel " << channel);
    // The parts that go from one rank to another, in order, as each end's proxy has them.
    std::map<std::pair<int, int>, std::vector<int>> sent;
    std::map<std::pair<int, int>, std::vector<int>> received;
    for (int rank = 0; rank < layout_.ranks() && !testing::Test::HasFailure(); ++rank) {
      SCOPED_TRACE(rank);
      const int host = layout_.host_of_rank[rank];
      const PlanSite site{layout_, rank, [&](int peer) {
                            return layout_.host_of_rank[peer] == host ? local_ranks_[peer] : -1;
                          }};
      const Plan plan = site.lower(key, channel);
      const NetworkMessages messages(plan);
      const int links = site.links(key);
      ASSERT_LE(messages.links.size(), size_t(links));

      const std::vector<std::byte> code = encode_plan(plan, key, links, placements_[host]);
      const auto head = entry_at<PlanHead>(code, 0);
      EXPECT_EQ(std::tuple(int(head.parts), int(head.links), int(head.root), int(head.algorithm)),
                std::tuple(plan.parts, links, key.root, int(key.algorithm)));
      PlanReader(plan, code, placements_[host]).expect_same_steps();

      for (const NetworkMessage& message : messages.departures) {
        for (const int peer : messages.links[message.link].peers) {
          sent[{rank, peer}].push_back(message.part);
        }
      }
      for (const NetworkMessage& message : messages.arrivals) {
        ASSERT_EQ(messages.links[message.link].peers.size(), 1U);
        received[{messages.links[message.link].peers[0], rank}].push_back(message.part);
      }
    }
    EXPECT_EQ(sent, received);
    EXPECT_EQ(sent.empty(), placements_.size() == 1);
  }

  Layout layout_;
  std::vector<Placement> placements_;  // For each host.
  std::vector<int> local_ranks_;
};

TEST(Plans, SurviveEncodingAndPairUpTheirMessagesOnRandomHosts) {
  std::mt19937 random(11);
  for (int trial = 0; trial < 24; ++trial) {
    std::vector<int> sizes(1 + random() % 5);
    for (int& size : sizes) size = 1 + int(random() % (trial % 4 == 0 ? 8 : 3));
    if (sizes.size() == 1) ++sizes[0];
    Job(sizes, random).expect_every_plan_to_hold(random);
  }
}

TEST(Plans, FitAWarpOnTheFullestHostAndAmongManyHosts) {
  std::mt19937 random(12);
  for (const std::vector<int>& sizes : {std::vector{kMaxRanks}, std::vector{kMaxRanks, 1},
                                        std::vector<int>(35, 1), std::vector<int>(11, 3)}) {
    Job(sizes, random).expect_every_plan_to_hold(random);
  }
}

TEST(Plans, FitAWarpWhereTheRanksOfAHostUseTheNetwork) {
  std::mt19937 random(13);
  for (const auto& [ranks, ranks_per_host] :
       {std::pair{4, 4}, {7, 3}, {16, 8}, {32, 32}, {40, 40}, {kMaxRanks, kMaxRanks}}) {
    Job job(std::vector<int>(size_t(ranks), 1), random);
    job.put_on_real_hosts(ranks_per_host);
    job.expect_every_plan_to_hold(random);
  }
}

}  // namespace
}  // namespace tutti::cuda

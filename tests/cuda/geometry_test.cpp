#include "cuda/rank/geometry.h"

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "cuda/machines.h"
#include "protocol/gpu_network.h"

namespace tutti::cuda {
namespace {

struct Area {
  const char* name;
  size_t at, bytes;
};

// The areas are listed from the lowest address up.
void expect_apart(std::initializer_list<Area> areas, size_t total) {
  size_t end = 0;
  for (const Area& area : areas) {
    if (area.bytes == 0) continue;
    EXPECT_LE(end, area.at) << area.name;
    EXPECT_EQ(area.at % 128, 0U) << area.name;
    end = area.at + area.bytes;
    EXPECT_LE(end, total) << area.name;
  }
}

void expect_mailbox_fits(const Geometry& g, const Placement& placement) {
  const auto ranks = size_t(g.ranks);
  const size_t pairs = g.blocks * ranks;
  expect_apart({{"loans", kLoansAt, std::max(g.blocks, g.pipe_lanes) * ranks * sizeof(uint32_t)},
                {"finished", g.finished_at, pairs * sizeof(uint64_t)},
                {"queues", g.queues_at, g.warps() * ranks * sizeof(Queue)},
                {"pipes", g.pipes_at, g.pipe_lanes * ranks * sizeof(Pipe)},
                {"headers", g.headers_at, kCallRing * ranks * sizeof(Header)},
                {"stamps", g.stamps_at, kCallRing * ranks * sizeof(Line)},
                {"lines", g.lines_at, ranks * g.ring_lines * sizeof(Line)}},
               g.mailbox_bytes);
  EXPECT_TRUE(placement.gated || placement.spans_hosts() || g.ring_lines >= 8 * kCallRing);
}

void expect_staging_fits(const Geometry& g, const Placement& placement) {
  EXPECT_GT(g.slot_bytes, 0U);
  EXPECT_LE(g.slot_bytes, kMostPieceBytes);
  EXPECT_EQ(g.slot_bytes % kTileBytes, 0U);
  const auto others = size_t(g.ranks - 1);
  const size_t per_warp = placement.walks_plans() ? 2 * others : 0;
  const size_t per_lane = others * g.pipe_depth;
  const bool has_rounds = others > 0 && !placement.walks_plans();
  expect_apart({{"rounds", 0, has_rounds ? 2 * kRoundBytes + kCallRing * kSharedRoundSlotBytes : 0},
                {"slots", 0, g.warps() * per_warp * g.slot_bytes},
                {"LL slots", g.low_slots_at, g.warps_for(Protocol::LL) * per_warp * kTileBytes},
                {"pipe slots", g.pipe_slots_at, g.pipe_lanes * per_lane * kMostPieceBytes},
                {"LL pipe slots", g.low_pipe_slots_at,
                 placement.gated ? 0 : g.low_pipe_lanes() * per_lane * kTileBytes}},
               g.staging_bytes);
}

void expect_state_fits(const Geometry& g, const Placement& placement) {
  const int warps = transfer_blocks(placement) * g.threads / kWarpThreads;
  expect_apart({{"state", 0, sizeof(State)},
                {"scratch", sizeof(State), size_t(warps) * kMostPieceBytes},
                {"mirrors", g.mirrors_at, NetworkArea(placement).slots * sizeof(SlotMirror)}},
               g.plans_at);
  EXPECT_GE(g.blocks, 1);
  EXPECT_LE(g.blocks, kMaxBlocks);
  EXPECT_LE(g.blocks * g.ranks, kMaxBlockPeers);
  EXPECT_LE(g.warps(), kMaxWarps);
  EXPECT_TRUE(!placement.walks_plans() || g.warps() * g.ranks <= kMaxWarpPeers);
  EXPECT_GE(g.pipe_lanes, 1);
  EXPECT_LE(g.pipe_lanes, warps);
  EXPECT_LE(g.pipe_lanes * g.ranks, kMaxPipes);
  EXPECT_LE(g.pipe_depth, kMaxPipeDepth);
}

void expect_shared_memory_fits(const Geometry& g, const Placement& placement) {
  EXPECT_GE(g.warp_shared_bytes, kWarpHeadBytes + most_operands(placement) * kOperandEntryBytes +
                                     g.ranks * kQueueEntryBytes);
  EXPECT_LE(g.threads / kWarpThreads * g.warp_shared_bytes, kMostSharedBytes);
}

std::vector<std::vector<PeerInfo>> draw_hosts(std::mt19937& random, bool asks_for_blocks) {
  const auto up_to = [&](int most) { return 1 + int(random() % unsigned(most)); };
  const int count = up_to(2) == 1 ? 1 : up_to(4);
  const int most_ranks = up_to(2) == 1 ? 8 : kMaxRanks;
  const int sharing = up_to(3);
  const int multiprocessors = up_to(2) == 1 ? kMultiprocessors : 31 + up_to(200);
  const int min_blocks = asks_for_blocks ? up_to(300) : 1;
  std::vector<std::vector<PeerInfo>> hosts;
  for (int host = 0; host < count; ++host) {
    const int ranks = up_to(most_ranks);
    const int per_process = sharing == 1 ? ranks : up_to(ranks);
    const int gpus = sharing == 2 ? ranks : up_to(ranks);
    for (PeerInfo& peer : hosts.emplace_back(machine(ranks, per_process, gpus, host))) {
      peer.multiprocessors = multiprocessors;
      peer.free_threads = multiprocessors * kMostBlockThreads;
      peer.min_blocks = min_blocks;
    }
  }
  return hosts;
}

TEST(Geometry, EveryAreaFitsAndTheTotalStaysInBounds) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 600 && !HasFailure(); ++trial) {
    const bool asks_for_blocks = trial % 2 == 0;
    const std::vector<Placement> placements =
        place_hosts(draw_hosts(random, asks_for_blocks), trial % 3 == 0 ? in_fours : switched);
    const Geometry first = lay_out_memory(placements[0]);
    for (const Placement& placement : placements) {
      const Geometry g = lay_out_memory(placement);
      SCOPED_TRACE(testing::Message()
                   << "trial " << trial << ": " << g.ranks << " of " << placement.whole_ranks
                   << " ranks, " << g.blocks << " x " << g.threads << " threads");
      expect_mailbox_fits(g, placement);
      expect_staging_fits(g, placement);
      expect_state_fits(g, placement);
      expect_shared_memory_fits(g, placement);
      // Every host must cut a message into the same pieces.
      EXPECT_EQ(g.blocks, first.blocks);
      EXPECT_EQ(g.threads, first.threads);
      EXPECT_EQ(g.slot_bytes, first.slot_bytes);

      const size_t mebibytes = !placement.walks_plans() ? 160 : asks_for_blocks ? 80 : 50;
      EXPECT_LE(size_t{g.plans_at} + g.mailbox_bytes + g.staging_bytes, mebibytes << 20);
    }
  }
}

TEST(Geometry, ABlocksSharedMemoryFitsOnHostsOfEverySize) {
  for (int ranks = 1; ranks <= kMaxRanks; ++ranks) {
    SCOPED_TRACE(ranks);
    std::vector<Placement> placements =
        place_hosts({machine(ranks, 1, ranks), machine(1, 1, 1, 1)}, switched);
    placements.push_back(place(machine(ranks, 1, ranks), switched));
    for (const Placement& placement : placements) {
      expect_shared_memory_fits(lay_out_memory(placement), placement);
    }
  }
}

TEST(Geometry, TheNetworkHasTwoSlotsForEveryLinkOfTheLargestJob) {
  Placement placement = place(machine(8, 1, 8), switched);
  EXPECT_EQ(NetworkArea(placement).slots, 0U);
  for (const int ranks : {9, 1024, kMaxWholeRanks}) {
    placement.whole_ranks = ranks;
    const NetworkArea area(placement);
    EXPECT_GE(area.slots, 2 * size_t(most_links(ranks - 8)));
    EXPECT_GE(area.bytes, area.slots * kTileBytes);
  }
}

}  // namespace
}  // namespace tutti::cuda
